from __future__ import annotations

import textwrap
from pathlib import Path
from typing import Any

import click

from opdsl import EmittedPackage, EmittedProject, describe_kernel, emit_package, emit_spec
from opdsl.cli.options import counted, optional_output_folder, selecting
from opdsl.cli.progress import progress_bar

_PACKAGES = ("torch", "cann-bench")
_STYLES = ("direct", "registered", *_PACKAGES)


@click.command("emit")
@click.argument("specs", metavar="SPEC...", nargs=-1, required=True)
@optional_output_folder()
@selecting
@click.option(
    "--arch",
    default="2201",
    show_default=True,
    help="An architecture or a SoC name. A registered project takes several, with commas.",
)
@click.option("--style", default="direct", metavar="|".join(_STYLES), show_default=True)
@click.option("--namespace", metavar="NAME", help="Of a torch package.  [default: opdsl_ops]")
@click.option(
    "--most-variants",
    type=int,
    metavar="N",
    help="The most combinations of choices that a package compiles ahead.  [default: 64]",
)
@click.option("--jobs", "-j", type=int, metavar="N", help="The cores that compile a package.")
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
@click.option("--schedule", metavar="FILE", help="Pin schedules, as --show schedule prints them.")
@click.option(
    "--show", metavar="loops|schedule|tiles", help="Print the kernel at that level; write nothing."
)
@click.option("--check", is_flag=True, help="Type-check the project against CANN's headers.")
@click.option("--cann-home", metavar="DIR", help="A CANN or asc-devkit; else ASCEND_HOME_PATH.")
@click.option("--force", is_flag=True, help="Replace edited files if need be, keeping *.orig.")
@click.option("--flat", is_flag=True, expose_value=False, help="No effect: there is one project.")
def emit_command(
    specs: tuple[str, ...], out: Path | None, show: str | None, **arguments: Any
) -> None:
    """Write an Ascend C project: kernel, host tiling and build files.

    The styles torch and cann-bench write a Python package, of one or more specs or folders.
    """
    if show is None and out is None:
        raise click.UsageError("Missing option '-o' / '--out'.")
    own = {x: arguments.pop(x) for x in ("namespace", "most_variants", "jobs")}
    own = {name: value for name, value in own.items() if value is not None}
    if out and show is None and arguments["style"] in _PACKAGES:
        return _write_package(specs, out, arguments | own)
    spec, *others = specs
    if others or own:
        what = "more than one SPEC" if others else f"--{min(own).replace('_', '-')}"
        raise click.UsageError(f"{what} is only for writing a package, with --style torch")
    if show is None:
        assert out
        _write(spec, out, arguments)
    elif arguments["check"]:
        raise click.UsageError("--show writes no project for --check to read")
    else:
        shaping = {
            x: arguments[x] for x in ("settings", "cases", "arch", "tier", "options", "schedule")
        }
        click.echo(describe_kernel(spec, show, **shaping))


def _write_package(specs: tuple[str, ...], out: Path, arguments: dict[str, Any]) -> None:
    if any([arguments.pop(x) for x in ("options", "schedule", "check", "cann_home")]):  # noqa: C419
        raise click.UsageError(
            "--option, --schedule, --check and --cann-home are for projects, not packages"
        )
    with progress_bar("emit") as progress:
        package = emit_package(specs, out, progress=progress, **arguments)
    for each in package.operators:
        click.echo(f"torch.ops.{package.namespace}.{each.name}{each.schema}")
        click.echo(f"  {counted(len(each.variants), 'variant')}")
        for variant in (x for x in each.variants if x.tier == "skeleton"):
            click.echo(f"  {variant.name} is a skeleton, to be filled in ({variant.reason})")
        if each.open_settings:
            names = ", ".join(each.open_settings)
            click.echo(f"  any other values or lengths of {names} are compiled on first use")
        for reason in each.left_out:
            click.echo(f"  no kernel for {reason}")
    _say_files(package)


def _say_files(emitted: EmittedProject | EmittedPackage) -> None:
    for name in emitted.kept:
        advice = "; the steps in its comment have changed, so check your code against them"
        click.echo(f"kept {name}, which has been edited{advice * (name in emitted.written)}")
    for name in emitted.written:
        if name.endswith(".orig"):
            click.echo(f"kept the earlier file as {name}")
    folder = click.format_filename(emitted.folder)
    click.echo(f"wrote {counted(len(emitted.written), 'file')} to {folder}")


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
    _say_files(project)
    for source in project.checked:
        if source.errors:
            click.echo(source.errors, err=True)
        click.echo(f"{source.file} {'has errors' if source.errors else 'type-checks'}")
    if any(source.errors for source in project.checked):
        raise click.exceptions.Exit(1)
