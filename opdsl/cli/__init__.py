"""The command line: one thin module a command, over the functions of `opdsl`."""

from __future__ import annotations

import importlib
import keyword
from typing import Any

import click

from opdsl import OpdslError, __version__

BAD_INPUT = 2
INTERRUPTED = 130
_COMMANDS = (
    "check",
    "list",
    "eval",
    "verify",
    "emit",
    "estimate",
    "run",
    "import",
    "export",
    "lsp",
)


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        """Imports only the command that runs. For a misspelt one, click needs all to suggest."""
        for name in [cmd_name] if cmd_name in _COMMANDS else _COMMANDS:
            module = importlib.import_module(f"opdsl.cli.{name}{'_' * keyword.iskeyword(name)}")
            self.add_command(getattr(module, f"{name}_command"))
        return super().get_command(ctx, cmd_name)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except OpdslError as failure:
            click.echo(failure, err=True)
            ctx.exit(BAD_INPUT)
        except BrokenPipeError:  # the reader has seen enough, and click ends quietly
            raise
        except OSError as failure:
            click.echo(f"error: {failure}", err=True)
            ctx.exit(BAD_INPUT)
        except KeyboardInterrupt:  # click would exit with 1, which means a mismatch
            ctx.exit(INTERRUPTED)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="opdsl")
def main() -> None:
    """Golden data and Ascend C from one operator spec.

    SPEC is the path of a .op file, or the name of a stock spec.
    """
