"""Ascend C projects. Python decides, in a typed plan; the templates spell it out."""
