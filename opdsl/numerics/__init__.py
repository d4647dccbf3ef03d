"""Dtypes, rounding and random bits."""
