"""Runs of a plan's steps as loops in machine code, which give the bits that NumPy does."""
