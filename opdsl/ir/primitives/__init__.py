"""The core operations. Each has its type rule, its evaluation and its block rule in one place."""
