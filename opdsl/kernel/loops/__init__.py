"""The loop IR, and how a graph of tensors becomes it."""
