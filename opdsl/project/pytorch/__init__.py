"""Specs as a Python package of PyTorch operators."""
