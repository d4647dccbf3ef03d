from __future__ import annotations

import textwrap
from pathlib import Path
from typing import Any

import click

from opdsl import describe_kernel, emit_spec
from opdsl.cli.options import counted, optional_output_folder, selecting


@click.command("emit")
@click.argument("spec")
@optional_output_folder()
@selecting
@click.option("--arch", default="2201", show_default=True, help="An architecture or a SoC name.")
@click.option("--style", default="direct", metavar="direct|registered", show_default=True)
@click.option("--cann", type=int, default=9, metavar="8|9", help="Whose build files to write.")
@click.option(
    "--tier", default="library", metavar="library|fused|skeleton", help="The most that it may use."
)
@click.option(
    "--option",
    "options",
    multiple=True,
    metavar="NAME[=VALUE]",
    help="A form of the library call: basic_block, reuse_source, tmp=stack or config=ROWSxCOLUMNS.",
)
@click.option(
    "--show", metavar="loops|schedule|tiles", help="Print the kernel at that level; write nothing."
)
@click.option("--check", is_flag=True, help="Type-check the project against an installed CANN.")
@click.option("--cann-home", metavar="DIR", help="That CANN, by default ASCEND_HOME_PATH.")
@click.option("--force", is_flag=True, help="Replace edited files if need be, keeping *.orig.")
@click.option("--flat", is_flag=True, expose_value=False, help="No effect: there is one project.")
def emit_command(spec: str, out: Path | None, show: str | None, **arguments: Any) -> None:
    """Write an Ascend C project: kernel, host tiling and build files."""
    if show is None:
        if out is None:
            raise click.UsageError("Missing option '-o' / '--out'.")
        _write(spec, out, arguments)
    elif arguments["check"]:
        raise click.UsageError("--show writes no project for --check to read")
    else:
        shaping = {x: arguments[x] for x in ("settings", "cases", "arch", "tier", "options")}
        click.echo(describe_kernel(spec, show, **shaping))


def _write(spec: str, out: Path, arguments: dict[str, Any]) -> None:
    project = emit_spec(spec, out, **arguments)
    by_tier: dict[str, list[str]] = {}
    for variant in project.variants:
        by_tier.setdefault(f"{variant.tier} ({variant.reason})", []).append(variant.name)
    for tier, names in by_tier.items():
        click.echo(f"{project.op}: {counted(len(names), 'variant')} as {tier}")
        if len(by_tier) > 1:
            click.echo(
                textwrap.fill(", ".join(names), 100, initial_indent="  ", subsequent_indent="  ")
            )
    for name in project.kept:
        advice = "; the steps in its comment have changed, so check your code against them"
        click.echo(f"kept {name}, which has been edited{advice * (name in project.written)}")
    for name in project.written:
        if name.endswith(".orig"):
            click.echo(f"kept the earlier file as {name}")
    click.echo(f"wrote {counted(len(project.written), 'file')} to {click.format_filename(out)}")
    for source in project.checked:
        if source.errors:
            click.echo(source.errors, err=True)
        click.echo(f"{source.file} {'has errors' if source.errors else 'type-checks'}")
    if any(source.errors for source in project.checked):
        raise click.exceptions.Exit(1)
