"""Tables in Markdown, for the manual."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

Rows = Iterator[Sequence[object]]  # the first has the headings


def print_table(rows: Rows) -> None:
    """Each row as soon as it is there."""
    for at, cells in enumerate(rows):
        print(f"| {' | '.join(map(str, cells))} |", flush=True)
        if not at:
            print("|---" * len(cells) + "|")
    print()
