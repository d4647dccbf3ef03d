from __future__ import annotations

import textwrap
from typing import Any

import click

from opdsl import estimate_spec
from opdsl.cli.options import selecting


@click.command("estimate")
@click.argument("spec")
@selecting
@click.option("--arch", default="2201", show_default=True, help="An architecture or a SoC name.")
@click.option(
    "--tier", default="library", metavar="library|fused", help="The most that it may use."
)
@click.option("--option", "options", multiple=True, metavar="NAME[=VALUE]", help="As for emit.")
@click.option("--schedule", metavar="FILE", help="As for emit.")
@click.option("--stages", is_flag=True, help="Also give each stage's tiles and time.")
def estimate_command(spec: str, stages: bool, **arguments: Any) -> None:
    """Estimate how long the emitted kernel takes, from the shapes alone."""
    for each in estimate_spec(spec, **arguments):
        name = f"{each.op}/{each.case}" if each.case else each.op
        first, _, rest = "\n".join([str(each), *each.stages * stages]).partition("\n")
        click.echo(f"{name}: {first}\n{textwrap.indent(rest, '      ')}")
