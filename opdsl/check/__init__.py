"""Names, dtypes, shapes and cases: from a syntax tree to the IR."""
