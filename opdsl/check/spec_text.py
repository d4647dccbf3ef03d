"""A spec given as text, for a script that has to work with no file beside it."""


class SpecText(str):
    """The source of a spec, in place of its path. Its imports start from the current folder."""
