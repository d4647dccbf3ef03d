"""Finds, checks and reads the goldens and results that are to be judged."""
