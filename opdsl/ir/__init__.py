"""The typed IR: nodes, primitives and analyses."""
