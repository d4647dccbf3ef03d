"""Why a part of the compiler gives up. The driver turns each into another attempt."""

from __future__ import annotations

from opdsl.ir.nodes import Node


class Unsupported(Exception):
    """The chip cannot do a step. The message tells the user why."""

    def __init__(self, reason: str, step: Node | None = None) -> None:
        super().__init__(reason)
        self.step = step


class Unfusable(Exception):
    """These tensors must be computed by an earlier stage, and read from memory."""

    def __init__(self, *nodes: Node) -> None:
        super().__init__()
        self.nodes = nodes
