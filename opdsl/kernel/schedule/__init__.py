"""Which axes a tile spans, how the cores share the work, and what that costs."""
