"""Inputs, goldens and manifests, on disk."""
