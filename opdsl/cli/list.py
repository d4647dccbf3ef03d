from __future__ import annotations

import click

from opdsl import describe_spec, list_specs


@click.command("list")
@click.argument("spec", required=False)
def list_command(spec: str | None) -> None:
    """List the stock specs, or one spec's settings, tensors and cases."""
    if spec is not None:
        click.echo(describe_spec(spec))
        return
    stock = list_specs()
    width = max(map(len, stock))
    for name, summary in stock.items():
        click.echo(f"{name:{width}}  {summary}")
