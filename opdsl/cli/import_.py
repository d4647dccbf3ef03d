from __future__ import annotations

from typing import Any

import click

from opdsl import import_prototype


@click.command("import")
@click.argument("prototype", metavar="JSON")
@click.option(
    "-o", "--out", default=".", metavar="PATH", help="The spec to write, or a folder for it."
)
@click.option("--op", metavar="NAME", help="The operator to take, where the file has several.")
@click.option("--force", is_flag=True, help="Overwrite an existing spec.")
def import_command(prototype: str, **options: Any) -> None:
    """Start a spec from an msopgen prototype."""
    imported = import_prototype(prototype, **options)
    for warning in imported.warnings:
        click.echo(f"warning: {warning}", err=True)
    click.echo(f"wrote {click.format_filename(imported.path)}; fill in each TODO")
