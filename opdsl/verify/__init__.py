"""Judges a kernel's results against the goldens, and explains a failure."""
