"""Kernels that call the vendor's high-level APIs."""
