"""Every limit on what opdsl reads. `docs/limits.md` states each, and a test compares the two."""

# Specs

MOST_CASES = 100_000
MOST_AXES = 32  # as in NumPy 1
MOST_LIST_ITEMS = 65_536
MOST_INTEGER_BITS = 1024
