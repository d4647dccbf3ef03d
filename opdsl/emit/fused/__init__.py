"""The fused tier: elementwise work and row reductions, in any composition, as one kernel."""
