"""Records what a source's #if lines asked about the driver's macros, and what the front end answered."""

from __future__ import annotations

from collections.abc import Container, Iterator, Mapping
from dataclasses import dataclass

from clmagic.compiler.tokens import Directive
from clmagic.language.read.pieces import BRANCHES, Piece, is_function_like

_NOT_MACROS = ("defined", "true", "false", "__VA_ARGS__")
_MOVING = ("__LINE__", "__COUNTER__")


@dataclass(frozen=True)
class Consulted:
    """`macros` has each driver macro that was asked about, with its assumed value, or None for "not defined".

    `claims` are expressions for #if. If all are true where none of the source's own macros is defined, the driver
    takes the same branches as the front end.
    `own` are the names that the source defines or undefines.
    """

    macros: Mapping[str, str | None]
    claims: tuple[str, ...]
    own: frozenset[str]


@dataclass(frozen=True)
class _Question:
    foreign: dict[str, bool]  # These names were not the source's own. The value says whether theirs mattered.
    claim: str  # This is the condition or its opposite, if it used none of the source's macros.


class Conditions:
    """Follows the pieces of a source that no #if skips, in their order."""

    def __init__(self, known: Mapping[str, str], constants: Container[str]) -> None:
        self._known, self._constants = known, constants
        self._own: dict[str, Directive] = {}  # This has the latest #define or #undef of each name.
        self._taken: list[Piece] = []  # This has the #if of each branch that is open.
        self._questions: list[_Question] = []

    def follow(self, piece: Piece) -> None:
        if piece.kind != "directive":
            for directive in piece.directives:
                self._ask(directive, None)
            return
        directive = piece.directives[0]
        if directive.name in ("define", "undef") and directive.words:
            self._own[directive.words[0].text] = directive
        elif directive.name in (*BRANCHES, "endif"):
            group = [piece]
            while group[-1].previous:
                group.append(group[-1].previous)
            if directive.name != "endif":
                self._taken.append(group[-1])
            elif self._taken and self._taken[-1] is group[-1]:
                self._taken.pop()
                return
            for branch in reversed(group):
                self._ask(branch.directives[0], branch is piece)

    def consulted(self) -> Consulted:
        macros: dict[str, str | None] = {}
        claims = []
        for question in self._questions:
            names = question.foreign
            macros |= {name: self._known.get(name, name if name in self._constants else None) for name in names}
            if question.claim and names:
                claims.append(question.claim)
            else:
                claims += [_state(name, macros[name], valued) for name, valued in names.items()]
        return Consulted(macros, tuple(dict.fromkeys(claims)), frozenset(self._own))

    def _ask(self, directive: Directive, answer: bool | None) -> None:
        if directive.name in ("else", "endif") or not directive.words:
            return
        words = [word.text for word in directive.words]
        if directive.name in ("ifdef", "ifndef"):
            words = [*["!"] * (directive.name == "ifndef"), "defined", words[0]]
        pending = list(_names(words))
        alone = not any(name in self._own or name in _MOVING for name, _ in pending)
        seen: dict[str, bool] = {}
        while pending:
            name, valued = pending.pop()
            if valued and not seen.get(name) and name in self._own:
                pending += _names_in_body(self._own[name])
            seen[name] = valued or seen.get(name, False)
        foreign = {name: valued for name, valued in seen.items() if name not in self._own and name not in _MOVING}
        claim = f"{'' if answer else '!'}({' '.join(words)})" if alone and answer is not None else ""
        self._questions.append(_Question(foreign, claim))


def _names(words: list[str]) -> Iterator[tuple[str, bool]]:
    """Yield each name in a condition, and whether its value is asked for."""
    for index, word in enumerate(words):
        if word.isidentifier() and word not in _NOT_MACROS:
            before = words[max(index - 2, 0) : index]
            yield word, before[-1:] != ["defined"] and before != ["defined", "("]


def _names_in_body(define: Directive) -> list[tuple[str, bool]]:
    words = [word.text for word in define.words]
    start = words.index(")") if is_function_like(define) and ")" in words else 0
    return [(name, valued) for name, valued in _names(words[start + 1 :]) if name not in words[1:start]]


def _state(name: str, value: str | None, valued: bool) -> str:
    if value is None:
        return f"!defined {name}"
    return f"{name} == {value}" if valued and value != name else f"defined {name}"
