"""The command line: one thin module a command, over the functions of `opdsl`."""

from __future__ import annotations

import atexit
import gc
import os
from typing import Any

import click

from opdsl import OpdslError, __version__
from opdsl.cli.check import check_command
from opdsl.cli.emit import emit_command
from opdsl.cli.eval import eval_command
from opdsl.cli.export import export_command
from opdsl.cli.import_ import import_command
from opdsl.cli.list import list_command
from opdsl.cli.run import run_command
from opdsl.cli.verify import verify_command

BAD_INPUT = 2
INTERRUPTED = 130
_OBJECTS_BETWEEN_COLLECTIONS = 200_000


class _Commands(click.Group):
    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """Runs as the whole process, and so may tune it as a library may not."""
        # Nearly every object lives to the end, so collecting finds nothing, least of all at exit.
        gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
        atexit.register(gc.freeze)
        # An idle OpenBLAS thread spins for 2^this cycles. The default takes a core for 50 ms.
        os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "18")
        return super().__call__(*args, **kwargs)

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


@click.group(
    cls=_Commands,
    commands=[
        check_command,
        list_command,
        eval_command,
        verify_command,
        emit_command,
        run_command,
        import_command,
        export_command,
    ],
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(__version__, prog_name="opdsl")
def main() -> None:
    """Golden data and Ascend C from one operator spec.

    SPEC is the path of a .op file, or the name of a stock spec.
    """
