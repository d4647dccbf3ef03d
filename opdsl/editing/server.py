"""The language server. pygls speaks the protocol, and `Document` has the answers."""

from __future__ import annotations

import asyncio
import functools
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TypeAlias, TypeVar

from lsprotocol import types
from pygls import uris
from pygls.lsp.server import LanguageServer

from opdsl.editing.definitions import Definition, library_names
from opdsl.editing.document import Document
from opdsl.support import cache
from opdsl.support.errors import Diagnostic, Span
from opdsl.support.version import __version__

T = TypeVar("T")
_At: TypeAlias = (
    types.HoverParams | types.DefinitionParams | types.CompletionParams | types.SignatureHelpParams
)

_PAUSE_SECONDS = 0.15  # without typing, before a check starts
_KINDS = {
    "fn": types.CompletionItemKind.Function,
    "import": types.CompletionItemKind.Module,
    "dtype": types.CompletionItemKind.Class,
    "keyword": types.CompletionItemKind.Keyword,
    **dict.fromkeys(("member", "argument"), types.CompletionItemKind.Field),
    **dict.fromkeys(("constant", "dim", "param"), types.CompletionItemKind.Constant),
}


class _Server(LanguageServer):
    def __init__(self) -> None:
        # pygls would apply a partial change on Python's idea of a line, which is not an editor's.
        super().__init__(
            "opdsl", __version__, text_document_sync_kind=types.TextDocumentSyncKind.Full
        )
        self.documents: dict[str, Document] = {}
        self._checker = ThreadPoolExecutor(1)  # so that a long check holds up no other message
        self._checks: dict[str, asyncio.Task[None]] = {}

    def reread(self, uri: str) -> None:
        self.forget(uri)
        text = self.workspace.get_text_document(uri).source
        self.documents[uri] = Document(Path(uris.to_fs_path(uri) or "untitled.op"), text)
        self._checks[uri] = asyncio.ensure_future(self._check(uri))

    def forget(self, uri: str) -> None:
        if self.documents.pop(uri, None):
            self._checks.pop(uri).cancel()

    async def answer(self, at: _At, question: Callable[[Document, int], T]) -> T | None:
        if not (document := self.documents.get(at.text_document.uri)):
            return None
        lines = document.source.text.split("\n")
        before, line = lines[: at.position.line], "".join(lines[at.position.line :][:1])
        widths = [*map(self.workspace.position_codec.client_num_units, line)]
        column, units = 0, 0
        while column < len(line) and (units := units + widths[column]) <= at.position.character:
            column += 1
        offset = min(sum(map(len, before)) + len(before) + column, len(document.source.text))
        return await asyncio.to_thread(_unstored, functools.partial(question, document, offset))

    def range_of(self, span: Span) -> types.Range:
        def position(offset: int) -> types.Position:
            *before, line = span.source.text[:offset].split("\n")
            return types.Position(len(before), self.workspace.position_codec.client_num_units(line))

        return types.Range(position(span.start), position(span.end))

    def publish(self, uri: str, mistakes: list[Diagnostic], version: int | None = None) -> None:
        diagnostics = [
            types.Diagnostic(
                self.range_of(each.span),
                "\n".join(filter(None, [each.message, each.hint, *each.notes])),
                types.DiagnosticSeverity.Error,
                source="opdsl",
            )
            for each in mistakes
            if each.span
        ]
        self.text_document_publish_diagnostics(
            types.PublishDiagnosticsParams(uri, diagnostics, version)
        )

    async def _check(self, uri: str) -> None:
        await asyncio.sleep(_PAUSE_SECONDS)
        check = self._checker.submit(_unstored, self.documents[uri].mistakes)
        mistakes = await asyncio.wrap_future(check)
        self.publish(uri, mistakes, self.workspace.get_text_document(uri).version)


def _unstored(work: Callable[[], T]) -> T:
    """An entry for each keystroke would push all that is useful out of the cache."""
    with cache.reading_only():
        return work()


def serve() -> None:
    server = _Server()
    threading.Thread(target=library_names, daemon=True).start()  # this much is worth storing
    server.feature(types.TEXT_DOCUMENT_DID_OPEN)(_opened)
    server.feature(types.TEXT_DOCUMENT_DID_CHANGE)(_changed)
    server.feature(types.TEXT_DOCUMENT_DID_SAVE)(_saved)
    server.feature(types.TEXT_DOCUMENT_DID_CLOSE)(_closed)
    server.feature(types.TEXT_DOCUMENT_HOVER)(_hover)
    server.feature(types.TEXT_DOCUMENT_DEFINITION)(_definition)
    server.feature(types.TEXT_DOCUMENT_COMPLETION, types.CompletionOptions(["."]))(_completion)
    server.feature(types.TEXT_DOCUMENT_SIGNATURE_HELP, types.SignatureHelpOptions(["(", ","]))(
        _signature
    )
    server.start_io()


# pygls gives the server to a handler whose first parameter is named `ls`.


def _opened(ls: _Server, event: types.DidOpenTextDocumentParams) -> None:
    ls.reread(event.text_document.uri)


def _changed(ls: _Server, event: types.DidChangeTextDocumentParams) -> None:
    ls.reread(event.text_document.uri)


def _saved(ls: _Server, _: types.DidSaveTextDocumentParams) -> None:
    """Imports are read from disk, so any open file may have been waiting for this one."""
    for uri in [*ls.documents]:
        ls.reread(uri)


def _closed(ls: _Server, event: types.DidCloseTextDocumentParams) -> None:
    ls.forget(event.text_document.uri)
    ls.publish(event.text_document.uri, [])


async def _hover(ls: _Server, at: types.HoverParams) -> types.Hover | None:
    if not (found := await ls.answer(at, Document.hover)):
        return None
    text = _markdown(f"```opdsl\n{found.code}\n```\n{found.comment}")
    return types.Hover(text, ls.range_of(found.span))


async def _definition(ls: _Server, at: types.DefinitionParams) -> types.Location | None:
    own = ls.documents.get(uri := at.text_document.uri)
    if not (span := await ls.answer(at, Document.definition)):
        return None
    if not own or span.source.name != own.source.name:
        uri = Path(span.source.name).absolute().as_uri()
    return types.Location(uri, ls.range_of(span))


async def _completion(ls: _Server, at: types.CompletionParams) -> list[types.CompletionItem]:
    return [*map(_item, await ls.answer(at, Document.completions) or [])]


async def _signature(ls: _Server, at: types.SignatureHelpParams) -> types.SignatureHelp | None:
    if not (call := await ls.answer(at, Document.open_call)):
        return None
    function, places = call.function, []
    end = function.heading.index("(")
    for each in function.parameters:  # by place, since `x` is also a part of `axis`
        start = function.heading.index(each, end)
        places.append(types.ParameterInformation((start, end := start + len(each))))
    signature = types.SignatureInformation(function.heading, _markdown(function.comment), places)
    return types.SignatureHelp([signature], 0, call.argument)


def _item(found: Definition) -> types.CompletionItem:
    return types.CompletionItem(
        found.name,
        kind=_KINDS.get(found.kind, types.CompletionItemKind.Variable),
        detail=found.heading or None,
        documentation=_markdown(found.comment) if found.comment else None,
    )


def _markdown(text: str) -> types.MarkupContent:
    return types.MarkupContent(types.MarkupKind.Markdown, text)
