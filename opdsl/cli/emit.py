from __future__ import annotations

from pathlib import Path
from typing import Any

import click

from opdsl import emit_spec
from opdsl.cli.options import counted, output_folder, selecting


@click.command("emit")
@click.argument("spec")
@output_folder
@selecting
@click.option("--arch", default="2201", show_default=True, help="An architecture or a SoC name.")
@click.option("--style", default="direct", metavar="direct|registered", show_default=True)
@click.option("--cann", type=int, default=9, metavar="8|9", help="Whose build files to write.")
@click.option(
    "--tier", default="library", metavar="library|fused|skeleton", help="The first tier to try."
)
@click.option("--force", is_flag=True, help="Overwrite edited files whose text has changed.")
@click.option("--flat", is_flag=True, expose_value=False, help="No effect: there is one project.")
def emit_command(spec: str, out: Path, **options: Any) -> None:
    """Write an Ascend C project: kernel, host tiling and build files."""
    project = emit_spec(spec, out, **options)
    by_tier: dict[str, list[str]] = {}
    for variant in project.variants:
        by_tier.setdefault(f"{variant.tier} ({variant.reason})", []).append(variant.name)
    for tier, names in by_tier.items():
        click.echo(f"{project.op}: {counted(len(names), 'variant')} as {tier}")
    for name in project.kept:
        click.echo(f"kept {name}, which has been edited")
    click.echo(f"wrote {counted(len(project.written), 'file')} to {click.format_filename(out)}")
