"""The tier for any op: complete tiling and copies around a compute step that is left open."""
