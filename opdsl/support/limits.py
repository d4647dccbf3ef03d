"""Every limit on what opdsl reads. A test compares them, in this order, with `docs/limits.md`."""

# Specs

MOST_SPEC_BYTES = 65_536  # with its imports
MOST_IMPORTS = 100
MOST_IMPORT_DEPTH = 16
MOST_NESTING = 128  # a level takes up to 4 of Python's 1,000 frames
MOST_CALL_DEPTH = 32
MOST_STEPS = 250_000
MOST_OPERATIONS = 10_000
STEPS_A_MEMBER = 1_000  # more, for each tensor of a declared list
OPERATIONS_A_MEMBER = 100
MOST_TURNS = 10_000_000
MOST_SETTINGS = 256
MOST_CASES = 100_000
MOST_FILES = 4096
MOST_PATH_BYTES = 512
MOST_SCHEDULE_BYTES = 1 << 20

# Values

MOST_INTEGER_BITS = 1024
MOST_STRING_LENGTH = 4096
MOST_LIST_ITEMS = 65_536
MOST_SIZE_SYMBOLS = 2_000
MOST_SIZE_FACTORS = 200  # each is below 2^64, so Python will still print a size's value
MOST_SIZE_DEPTH = 16
MOST_AXES = 32  # as in NumPy 1
MOST_ELEMENTS = 2**63 - 1

# JSON files

MOST_JSON_BYTES = 4 << 20
MOST_JSON_DEPTH = 32
MOST_JSON_DIGITS = 4300  # the most that Python converts
MOST_PROTOTYPE_MEMBERS = 128
MOST_SIGNATURES = 4096
MOST_NAME_LENGTH = 100
