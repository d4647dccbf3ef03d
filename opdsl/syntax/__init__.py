"""Source text to a tree with spans."""
