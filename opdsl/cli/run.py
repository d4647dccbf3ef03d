from __future__ import annotations

from pathlib import Path
from typing import Any

import click

from opdsl import run_spec
from opdsl.cli.emit import emit_command
from opdsl.cli.eval import eval_command, warn_of_weak_goldens


def _options_of(command: click.Command, *names: str) -> list[click.Parameter]:
    return [option for option in command.params if option.name in names]


@click.command(
    "run",
    params=[
        *_options_of(eval_command, "out", "settings", "cases", "flat", "seed", "jobs", "shard"),
        *_options_of(eval_command, "input_files", "inputs", "force"),
        *_options_of(emit_command, "arch", "tier", "options", "schedule"),
    ],
)
@click.argument("spec")
@click.option("--cores", type=int, metavar="N", help="Give the chip this many vector cores.")
@click.option("--ub-bytes", type=int, metavar="N", help="Give it this much unified buffer.")
@click.option("--lenient", is_flag=True, help="Only warn of what a chip may tolerate.")
@click.option("--profile", is_flag=True, help="Estimate each case's time, and write its trace.")
@click.option(
    "--no-arithmetic",
    "arithmetic",
    flag_value=False,
    default=True,
    help="With --profile: only time the kernel, which is quick for large shapes.",
)
@click.option(
    "--timeout",
    type=float,
    metavar="SECONDS",
    default=(run_spec.__kwdefaults__ or {})["timeout"],
    show_default=True,
    help="Fail a case whose kernel runs longer; inf for no limit.",
)
def run_command(spec: str, out: Path, **options: Any) -> None:
    """Run the kernel on a CPU model, and verify its results."""
    report = run_spec(spec, out, echo=click.echo, **options)
    warn_of_weak_goldens([run.case for run in report.cases])
    if not report.passed:
        raise click.exceptions.Exit(1)
