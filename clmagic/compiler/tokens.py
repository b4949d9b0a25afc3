"""Splits C text into tokens before preprocessing. It accepts any text, whether or not it would compile."""

from __future__ import annotations

import functools
import itertools
import re
from collections.abc import Iterator
from typing import NamedTuple

_KINDS = {
    "t_CPP_ID": "name",
    "t_CPP_INTEGER": "number",
    "t_CPP_STRING": "string",
    "t_CPP_CHAR": "string",
    "t_CPP_COMMENT1": "comment",
    "t_CPP_COMMENT2": "comment",
    "t_CPP_WS": "space",
    "t_CPP_LINECONT": "space",
}
_ALONE = frozenset(" ()[]{},;")
_CONTINUATION = re.compile(r"\\[ \t\f\v]*\n")  # Compilers allow blanks between the backslash and the line's end.
_CACHED_LENGTH = 1 << 17


class Token(NamedTuple):
    """A Token's `kind` is name, number, string (a character constant too), comment, newline, or symbol for the rest."""

    kind: str
    text: str
    start: int

    @property
    def end(self) -> int:
        return self.start + len(self.text)


class Directive(NamedTuple):
    """A Directive is a preprocessor line.

    `name` is such as "define", and `words` are the tokens after it, without comments.
    """

    name: str
    words: list[Token]
    start: int
    end: int


@functools.cache
def _rules() -> re.Pattern[str]:
    """Return pcpp's lexical rules.

    Its own loop is not used, because it copies the rest of the text at each unknown character.
    """
    from pcpp.parser import default_lexer

    return default_lexer().lexre[0][0]


def tokens(text: str) -> Iterator[Token]:
    """Yield every token, including comments and line ends. A comment that is never closed runs to the end."""
    match, closed, size, position = _rules().match, text + "\n*/", len(text), 0
    unclosed = {'"': 0, "'": 0}  # Up to these offsets, each kind of quote is known to have no partner.
    while position < size:
        start, first = position, text[position]
        if first in _ALONE:  # These are half of all tokens, and the rules are slow to match them.
            position += 1
            if first != " ":
                yield Token("symbol", first, start)
            continue
        if first == "\\" and (continuation := _CONTINUATION.match(text, start)):
            position = continuation.end()
            continue
        found = None if first in unclosed and start < unclosed[first] else match(closed, start)
        kind, position = (_KINDS.get(found.lastgroup or "", "symbol"), found.end()) if found else ("symbol", start + 1)
        if kind == "space":
            if first != "\n":
                continue
            kind = "newline"
        elif kind == "number":
            position = _end_of_number(closed, position)
        elif kind == "comment":
            while closed[start + 1] == "/" and position < size and _is_continued(closed, position):
                position = closed.index("\n", position + 1)
        elif kind == "symbol" and first in unclosed and found:
            unclosed[first] = closed.index("\n", start)
        elif first in "\f\v\r":
            continue
        yield Token(kind, text[start:position], start)


def _is_continued(text: str, line_end: int) -> bool:
    return text[text.rfind("\n", 0, line_end) + 1 : line_end].rstrip(" \t\f\v").endswith("\\")


def _end_of_number(text: str, position: int) -> int:
    """Return where a number ends. pcpp stops after the first digits, which would make a name of the `f` in `1.0f`."""
    while (c := text[position]).isalnum() or c in "._" or (c in "+-" and text[position - 1] in "eEpP"):
        position += 1
    return position


def code_tokens(text: str) -> list[Token]:
    """Return the tokens that are neither comments nor line ends."""
    return [token for token in tokens(text) if token.kind not in ("comment", "newline")]


def with_directives(text: str) -> Iterator[Token | Directive]:
    """Yield the tokens other than line ends, with each preprocessor line gathered into one Directive."""
    return iter(_remembered(text)) if len(text) <= _CACHED_LENGTH else _gathered(text)


@functools.lru_cache(maxsize=16)
def _remembered(text: str) -> tuple[Token | Directive, ...]:
    """Cache a file's tokens, because it is read for its headers, for its macros and for their uses."""
    return tuple(_gathered(text))


def _gathered(text: str) -> Iterator[Token | Directive]:
    stream, line_start = tokens(text), True
    for token in stream:
        if token.kind == "newline":
            line_start = True
        elif line_start and token.text == "#":
            words, end = [], len(text)
            for word in stream:
                if word.kind == "newline":
                    end = word.start
                    break
                if word.kind != "comment":
                    words.append(word)
            yield Directive(words[0].text if words else "", words[1:], token.start, end)
        else:
            line_start &= token.kind == "comment"
            yield token


def directives(text: str) -> list[Directive]:
    last = text.rfind("#")
    items = itertools.takewhile(lambda item: item.start <= last, with_directives(text)) if last >= 0 else ()
    return [item for item in items if isinstance(item, Directive)]
