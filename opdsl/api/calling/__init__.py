"""A spec as a function of arrays."""
