"""The meaning of the tile IR: a kernel run in NumPy, which stops at anything that is unsafe."""
