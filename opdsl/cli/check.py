from __future__ import annotations

from typing import Any

import click

from opdsl import OpdslError, check_spec
from opdsl.cli.options import counted, selecting
from opdsl.support.errors import Diagnostic


@click.command("check")
@click.argument("specs", metavar="SPEC...", nargs=-1, required=True)
@selecting
@click.option("--ir", is_flag=True, help="Print the typed IR of each setting of the params.")
@click.option("--expand", is_flag=True, help="Print the IR with library calls opened up.")
def check_command(specs: tuple[str, ...], ir: bool, expand: bool, **selection: Any) -> None:
    """Parse and type-check every case."""
    found: list[Diagnostic] = []
    for spec in specs:
        try:
            checked = check_spec(spec, expand=expand, **selection)
        except OpdslError as failure:
            found += failure.diagnostics
            continue
        if ir or expand:
            click.echo("\n\n".join(checked.ir))
        else:
            cases = counted(len(checked.cases) or 1, "case")
            click.echo(f"{spec}: ok, {cases}, {counted(len(checked.ir), 'variant')}")
    if found:
        raise OpdslError(*found)
