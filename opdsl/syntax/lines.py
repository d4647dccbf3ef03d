"""Which line breaks end a statement. Indentation never matters."""

from __future__ import annotations

from collections.abc import Sequence

from lark import Token

END = "_END"

_OPERATORS = {"=", "|", "^", "&", "<<", ">>", "+", "-", "*", "/", "//", "%", "@", "**", "~", ":"}
_OPERATORS |= {"==", "!=", "<", "<=", ">", ">=", "and", "or", "in", "else"}
_CLAUSE_WORDS = {"as", "file", "actual", "updates", "tolerance", "after", "optional", "constant"}
STATEMENT_WORDS = {"dim", "param", "attr", "input", "output", "extra", "draw"}
STATEMENT_WORDS |= {"require", "cases", "if", "return", "fn", "op", "import"}
# A list of values or steps may go on with a name like these.
LOOP_WORDS = {"for", "repeat", "while", "collect"}


def statement_tokens(tokens: Sequence[Token]) -> list[Token]:
    """`tokens` with an END only where one statement stops and another starts."""
    kept: list[Token] = []
    depth = 0
    for at, token in enumerate(tokens):
        if token.type != END:
            depth = max(0, depth + (token in ("(", "[")) - (token in (")", "]")))
            kept.append(token)
        elif kept and _is_kept(token, depth, kept[-1], tokens[at + 1 : at + 3]):
            kept.append(token)
    return [token for at, token in enumerate(kept) if not _precedes_for_clause(kept, at)]


def _precedes_for_clause(tokens: Sequence[Token], at: int) -> bool:
    """Whether this line break is followed by a `for` that opens no block, as a loop would."""
    if tokens[at] != "\n" or tokens[at + 1] != "for":
        return False
    depth, outermost = 0, []
    for ahead in range(at + 2, len(tokens)):
        if (token := tokens[ahead]).type == END:
            break
        depth += (token in ("(", "[")) - (token in (")", "]"))
        if not depth:
            outermost.append(token)
    marks = [word for word in outermost if word in ("in", "=", "{", ":")]
    return marks[:1] == ["in"] and not {"{", ":"}.intersection(marks)


def _is_kept(end: Token, depth: int, last: Token, ahead: Sequence[Token]) -> bool:
    if depth:
        return str(end) == ";"  # dropped, it would turn `[1; -2]` into `[1 - 2]`
    if not ahead or ahead[0].type == END or last == "{" or ahead[0] in ("{", "}"):
        return False
    # A line that starts with `//` is far more likely to be a comment from C++ than a division.
    if end == ";" or ahead[0] == "//":
        return True
    is_keyword = len(ahead) == 2 and ahead[1] not in ("=", ",", ":")
    starts_statement = ahead[0] in STATEMENT_WORDS | LOOP_WORDS
    if is_keyword and starts_statement and (ahead[0] == "if" or ahead[1].type == "NAME"):
        return True
    if last == ",":
        return is_keyword and ahead[0] in STATEMENT_WORDS
    return not (
        last in _OPERATORS or ahead[0] in _OPERATORS or (is_keyword and ahead[0] in _CLAUSE_WORDS)
    )
