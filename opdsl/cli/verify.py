from __future__ import annotations

import re
from typing import Any

import click

from opdsl import verify_results
from opdsl.cli.options import named_path

MISMATCH = 1


def _shape(_: click.Context, __: click.Parameter, given: str | None) -> list[int] | None:
    if given is not None and not re.fullmatch(r"\[?[0-9]{1,18}(\s*[,x]\s*[0-9]{1,18})*\]?", given):
        raise click.BadParameter(f"{given!r} is not a list of sizes, such as 16,64")
    return None if given is None else [int(size) for size in re.findall("[0-9]+", given)]


@click.command("verify")
@click.argument("golden", callback=named_path)
@click.argument("actual", required=False, callback=named_path)
@click.option("--dtype", metavar="T", help="The dtype of a golden that no manifest lists.")
@click.option("--shape", metavar="M,K", callback=_shape, help="Its logical shape.")
@click.option("--layout", metavar="STEPS", help="Its layout, as after `as` in a spec: NZ(16).")
@click.option("--rtol", type=float, metavar="R", help="Allow this share of each golden value.")
@click.option("--atol", type=float, metavar="A", help="Allow this error besides.")
@click.option(
    "--standard",
    "standards",
    multiple=True,
    metavar="NAME",
    help="Pass or fail by cann-bench, examples, examples-strict, pto or msopst.",
)
@click.option("--padding", is_flag=True, help="Compare a layout's padding too.")
@click.option("--json", "as_json", is_flag=True, help="Print the verdict as JSON.")
@click.option("--report", metavar="FILE", callback=named_path, help="Write an HTML report too.")
@click.pass_context
def verify_command(context: click.Context, /, as_json: bool, **arguments: Any) -> None:
    """Compare a kernel's results with the goldens.

    Give a folder of cases as the harness left it, two folders, or two files.
    """
    if as_json:
        click.echo((verdict := verify_results(**arguments)).to_json())
    else:
        verdict = verify_results(**arguments, echo=click.echo)
    context.exit(0 if verdict.passed else MISMATCH)
