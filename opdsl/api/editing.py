"""The function of `opdsl lsp`."""

from __future__ import annotations

from opdsl.support.errors import error


def serve_editor() -> None:
    """Speaks the Language Server Protocol on standard input and output, until the editor leaves."""
    try:
        from pygls.lsp.server import LanguageServer  # noqa: F401
    except ImportError:
        hint = "run `pip install 'pygls>=2'`, or install opdsl with its extra `lsp`"
        raise error("the language server needs pygls 2", hint=hint) from None
    from opdsl.editing.server import serve

    serve()
