"""What every stage needs and none owns: errors, limits, the cache, and the handling of files."""
