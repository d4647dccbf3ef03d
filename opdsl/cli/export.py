from __future__ import annotations

from pathlib import Path
from typing import Any

import click

from opdsl import export_spec
from opdsl.cli.options import counted, output_folder, selecting


@click.command("export")
@click.argument("spec")
@output_folder
@selecting
@click.option("--arch", default="2201", show_default=True, help="As given to emit.")
@click.option("--tier", default="library", show_default=True, help="As given to emit.")
@click.option("--seed", type=int, default=0, metavar="N", help="Draw other inputs. [default: 0]")
@click.option("--force", is_flag=True, help="Replace files that would change, keeping *.orig.")
def export_command(spec: str, out: Path, **options: Any) -> None:
    """Write an msopgen prototype and msopst cases."""
    exported = export_spec(spec, out, **options)
    for warning in exported.warnings:
        click.echo(f"warning: {warning}", err=True)
    cases, folder = counted(len(exported.cases), "case"), click.format_filename(out)
    click.echo(f"wrote the prototype of {exported.op_type} and {cases} to {folder}")
