from __future__ import annotations

import click

from opdsl import serve_editor


@click.command("lsp")
@click.option("--stdio", is_flag=True, expose_value=False, help="The default; some editors add it.")
def lsp_command() -> None:
    """Run the language server, for an editor."""
    serve_editor()
