from __future__ import annotations

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click

from opdsl import WeakGolden, WrittenCase, eval_spec
from opdsl.cli.options import assignments, counted, named_path, output_folder, selecting
from opdsl.cli.progress import progress_bar


def _shard(_: click.Context, __: click.Parameter, given: str) -> tuple[int, int]:
    if not (match := re.fullmatch(r"([0-9]{1,9})/([0-9]{1,9})", given)):
        raise click.BadParameter(f"{given!r} is not I/N, such as 1/4")
    return int(match[1]), int(match[2])


def warn_of_weak_goldens(written: Sequence[WrittenCase]) -> None:
    """One line for each kind of weakness, with its worst example."""
    by_kind: dict[str, list[tuple[WeakGolden, WrittenCase]]] = {}
    for case in written:
        for weak in case.warnings:
            by_kind.setdefault(weak.kind, []).append((weak, case))
    for found in by_kind.values():
        weak, case = max(found, key=lambda pair: pair[0].share)
        where = f"{case.op} case {case.name}" if case.name else case.op
        others = f"; {len(found)} goldens in all" if len(found) > 1 else ""
        click.echo(f"warning: `{weak.tensor}` of {where} is {weak.finding}{others}", err=True)
        click.echo(f"  hint: {weak.advice}", err=True)


@click.command("eval")
@click.argument("specs", metavar="SPEC...", nargs=-1, required=True)
@output_folder
@selecting
@click.option("--flat", is_flag=True, help="Drop one level of folders.")
@click.option("--seed", type=int, default=0, metavar="N", help="Draw other inputs. [default: 0]")
@click.option("--jobs", type=int, metavar="N", help="Cores to use. [default: all]")
@click.option(
    "--shard", default="1/1", metavar="I/N", callback=_shard, help="Take one of N shares, from 1."
)
@click.option(
    "--input",
    "input_files",
    multiple=True,
    metavar="NAME=FILE",
    callback=assignments,
    help="Read this input from a raw, .npy, .npz, .safetensors or .pt file, or from FILE:TENSOR.",
)
@click.option(
    "--inputs", metavar="DIR", callback=named_path, help="Read every input from its path under DIR."
)
@click.option("--text", is_flag=True, help="Add a text dump beside each file.")
@click.option("--zeros", is_flag=True, help="Write sparse all-zero inputs and no goldens.")
@click.option("--force", is_flag=True, help="Replace your own files if need be, keeping *.orig.")
def eval_command(specs: tuple[str, ...], out: Path, **options: Any) -> None:
    """Write inputs, goldens and manifests."""
    notes: list[str] = []
    with progress_bar("eval") as progress:
        written = eval_spec(specs, out, progress=progress, echo=notes.append, **options)
    for note in notes:
        click.echo(f"note: {click.format_filename(note)}", err=True)
    warn_of_weak_goldens(written)
    skipped = sum(case.skipped for case in written)
    summary = f"wrote {counted(len(written) - skipped, 'case')} to {click.format_filename(out)}"
    click.echo(summary + (f"; skipped {skipped} up to date" if skipped else ""))
