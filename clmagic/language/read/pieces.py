"""Cuts a file into plain text, uses of macros, and directives."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from clmagic.compiler.tokens import Directive, Token, with_directives

OPENERS = ("if", "ifdef", "ifndef")
BRANCHES = (*OPENERS, "elif", "else")
_BUILT_IN = ("__LINE__", "__COUNTER__", "__FILE__", "__DATE__", "__TIME__")  # Each build would give its own value.
_EXPANDED_PRAGMAS = ("unroll", "clang", "unroll_and_jam")


@dataclass(eq=False, slots=True)
class Piece:
    """A Piece runs from `start` to `end` of a file.

    `kind` is "text", "blank" for a comment, "use" for a macro with its arguments, "unclosed" for one whose arguments
    have no end, or "directive". A use has its `tokens`, and any conditional `directives` among them. An #elif,
    #else or #endif has the branch before it as `previous`.
    """

    kind: str
    start: int
    end: int
    tokens: list[Token] = field(default_factory=list)
    directives: list[Directive] = field(default_factory=list)
    previous: Piece | None = None


def is_function_like(define: Directive) -> bool:
    words = define.words
    return len(words) > 1 and words[1].text == "(" and words[1].start == words[0].end


class Macros:
    """Holds the names that some #define gives a meaning, even on a line that an #if skips."""

    def __init__(self, directives: Iterable[Directive]) -> None:
        defines = [each for each in directives if each.name == "define" and each.words]
        self.names = {each.words[0].text for each in defines} | set(_BUILT_IN)
        self.stringifies = any(word.text == "#" for each in defines for word in each.words)
        self.may_take_arguments = {each.words[0].text for each in defines if self._may_take_arguments(each)}

    def _may_take_arguments(self, define: Directive) -> bool:
        """Return whether the macro takes arguments, or its expansion may end in the name of one that does."""
        body = [word.text for word in define.words[1:]]
        return is_function_like(define) or "##" in body or not self.names.isdisjoint(body)


def cut(text: str, macros: Macros) -> Iterator[Piece]:
    """Yield pieces that cover `text`. A #pragma that the compiler reads is text, though macros in it are uses."""
    position = 0
    branches: list[Piece] = []
    for piece in _special(with_directives(text), macros):
        name = piece.directives[0].name if piece.kind == "directive" else ""
        if name in ("elif", "else", "endif") and branches:
            piece.previous = branches.pop()
        if name in BRANCHES:
            branches.append(piece)
        if piece.start > position:
            yield Piece("text", position, piece.start)
        yield piece
        position = piece.end
    yield Piece("text", position, len(text))


def _special(stream: Iterator[Token | Directive], macros: Macros) -> Iterator[Piece]:
    ahead: list[Token | Directive] = []  # These were read while looking for a macro's arguments. The next is last.
    while (item := ahead.pop() if ahead else next(stream, None)) is not None:
        if isinstance(item, Directive):
            first = item.words[0].text if item.words else ""
            if item.name != "pragma" or first in ("once", "push_macro", "pop_macro"):
                yield Piece("directive", item.start, item.end, directives=[item])
            elif first in _EXPANDED_PRAGMAS:
                yield from _special(iter(item.words[1:]), macros)
        elif item.kind == "comment":
            # An unclosed comment is left for clang to report.
            if item.text.startswith("//") or item.text.endswith("*/", 2):
                yield Piece("blank", item.start, item.end)
        elif item.text in macros.names:
            use = Piece("use", item.start, item.end, [item])
            while item.text in macros.may_take_arguments and _take_arguments(use, ahead, stream):
                pass
            yield use


def _take_arguments(use: Piece, ahead: list[Token | Directive], stream: Iterator[Token | Directive]) -> bool:
    """Add one list in parentheses to `use`, if that is what follows."""
    taken: list[Token | Directive] = []
    depth = conditions = 0
    while (item := ahead.pop() if ahead else next(stream, None)) is not None:
        taken.append(item)
        if isinstance(item, Directive):
            inside = item.name in OPENERS or (conditions > 0 and item.name in ("elif", "else", "endif"))
            if not depth or not inside:
                break
            conditions += (item.name in OPENERS) - (item.name == "endif")
        elif item.kind == "comment":
            continue
        elif item.text == ")" and depth == 1:
            if conditions:
                break
            use.end = item.end
            use.tokens += [each for each in taken if isinstance(each, Token) and each.kind != "comment"]
            use.directives += [each for each in taken if isinstance(each, Directive)]
            return True
        elif item.text == "(" or depth:
            depth += (item.text == "(") - (item.text == ")")
        else:
            break
    if depth:  # This is an error unless an #if skips the line, and then only the directives matter.
        use.kind = "unclosed"
        taken = [each for each in taken if isinstance(each, Directive)]
    ahead += reversed(taken)
    return False


def with_token_spaces(text: str, start: int, end: int, tokens: list[Token], replaced: set[str]) -> str:
    """Return `text[start:end]`, with a space wherever replacing a name could join two tokens, as in `-x` with `-1` for
    x.
    """
    cuts = [
        right.start
        for left, right in itertools.pairwise(tokens)
        if left.end == right.start
        and (
            (left.text in ("+", "-", "&", "/") and right.text in replaced)
            or (left.text in replaced and right.text[0] in "+-&*")
            or (left.text == ")" and (right.kind in ("name", "number") or right.text[0] in "+-"))
        )
    ]
    return " ".join(text[first:last] for first, last in itertools.pairwise([start, *cuts, end]))
