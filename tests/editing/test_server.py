"""`opdsl lsp` as a process, with the client of pygls at the other end of its pipes."""

import asyncio
import sys

import pytest

types = pytest.importorskip("lsprotocol.types")

# The emoji is two units of UTF-16, and U+2028 ends a line for Python but not for an editor.
LINES = [
    "# One\N{LINE SEPARATOR}line.",
    "op a {",
    "  dim K = 8",
    "  input x: f16[2, K]",
    '  require K > 0, "\N{GRINNING FACE}"; output y: f16[K] = max(x, 0) * scale',
    "}",
]


def place_of(text):
    before = LINES[4].partition(text)[0]
    return types.Position(4, len(before.encode("utf-16-le")) // 2)


async def session(uri):
    from pygls.lsp.client import LanguageClient

    client, published = LanguageClient("test", "1"), asyncio.Queue()
    client.feature(types.TEXT_DOCUMENT_PUBLISH_DIAGNOSTICS)(lambda x: published.put_nowait(x))
    await client.start_io(sys.executable, "-m", "opdsl", "lsp", "--stdio")
    file = types.TextDocumentIdentifier(uri)

    async def typed(version, text):
        change = types.TextDocumentContentChangeWholeDocument(text)
        client.text_document_did_change(
            types.DidChangeTextDocumentParams(
                types.VersionedTextDocumentIdentifier(version, uri), [change]
            )
        )
        answer = await published.get()
        assert answer.version == version
        return answer.diagnostics

    try:
        await client.initialize_async(types.InitializeParams(types.ClientCapabilities()))
        item = types.TextDocumentItem(uri, "opdsl", 1, text := "\r\n".join(LINES))
        client.text_document_did_open(types.DidOpenTextDocumentParams(item))
        (mistake,) = (await published.get()).diagnostics
        assert mistake.message.startswith("`scale` is not defined")
        assert mistake.range.start == place_of("scale")
        assert not await typed(2, text.replace("scale", "2"))
        assert await typed(3, text.partition("0) * ")[0])

        x, end = place_of("x, 0"), place_of("0) * ")
        hover = await client.text_document_hover_async(types.HoverParams(file, x))
        assert "x: f16[2, K]" in hover.contents.value and hover.range.start == x
        target = await client.text_document_definition_async(types.DefinitionParams(file, x))
        assert (target.uri, target.range.start) == (uri, types.Position(3, 8))
        items = await client.text_document_completion_async(types.CompletionParams(file, end))
        details = {each.label: each.detail for each in items}
        assert details["rms_norm"] == "fn rms_norm(x, gamma = none, eps = 1e-6, axis = -1)"
        call = await client.text_document_signature_help_async(types.SignatureHelpParams(file, end))
        (signature,) = call.signatures
        start, stop = signature.parameters[call.active_parameter].label
        assert signature.label[start:stop] == "axis = none"
        beyond = types.HoverParams(file, types.Position(99, 99))
        assert await client.text_document_hover_async(beyond) is None

        client.text_document_did_close(types.DidCloseTextDocumentParams(file))
        assert not (await published.get()).diagnostics
    finally:
        await client.shutdown_async(None)
        client.exit(None)
        await client.stop()


def test_a_session(tmp_path):
    asyncio.run(asyncio.wait_for(session((tmp_path / "a b.op").as_uri()), 300))


def test_without_pygls_it_says_what_to_install(refused, monkeypatch):
    monkeypatch.setitem(sys.modules, "pygls.lsp.server", None)
    assert "pip install 'pygls>=2'" in refused("lsp")
