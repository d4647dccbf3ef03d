"""The functions that lower straight to primitives. Importing a module registers those in it."""

from opdsl.check.builtins import arithmetic, indexing, lists, movement, sources
from opdsl.check.builtins.registry import BUILTINS

__all__ = ["BUILTINS", "arithmetic", "indexing", "lists", "movement", "sources"]
