"""Ascend C projects, from the IR."""
