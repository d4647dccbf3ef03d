from __future__ import annotations

from typing import Any

import click

from opdsl import import_prototype
from opdsl.cli.options import named_path


@click.command("import")
@click.argument("prototype", metavar="FILE|SCHEMA")
@click.option(
    "-o",
    "--out",
    default=".",
    metavar="PATH",
    callback=named_path,
    help="The .op file to write, or a folder for it.",
)
@click.option("--op", metavar="NAME", help="The operator to take, where the file has several.")
@click.option("--force", is_flag=True, help="Replace an existing spec, keeping *.orig.")
def import_command(prototype: str, **options: Any) -> None:
    """Start a spec from a description of an operator.

    That is an msopgen prototype, a cann-bench task's proto.yaml, or a PyTorch schema such as
    'scale(Tensor x, float by=2.) -> Tensor'.
    """
    if not prototype:
        raise click.BadParameter("the name is empty", param_hint="FILE|SCHEMA")
    imported = import_prototype(prototype, **options)
    for warning in imported.warnings:
        click.echo(f"warning: {warning}", err=True)
    click.echo(f"wrote {click.format_filename(imported.path)}; fill in each TODO")
