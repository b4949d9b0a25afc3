"""Finds names in the tokens of a source. The source need not compile, and clang is not loaded."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from clmagic.compiler.ctype import builtin
from clmagic.compiler.source import Source
from clmagic.compiler.tokens import Directive, Token, code_tokens, with_directives

_TYPE_WORDS = ("unsigned", "signed", "size_t", "ptrdiff_t", "intptr_t", "uintptr_t")
_BETWEEN_TYPE_AND_NAME = ("*", "const", "volatile", "restrict", "__restrict")


class Names(NamedTuple):
    """Holds the names in a source and its headers, outside comments and strings, even on lines that an #if skips.

    `used` has all of them, with those in -D options. `defined` have a #define, `tested` an #ifdef, #ifndef or
    `defined`, and `variables` are declared as a variable or parameter. With `pastes`, a name can be used without
    being among these: the source has `##`, or an #include of a macro.
    """

    used: frozenset[str]
    defined: frozenset[str]
    tested: frozenset[str]
    variables: frozenset[str]
    pastes: bool


def kernel_names(text: str) -> list[str]:
    """Return the names that follow `__kernel` and `void`, in order."""
    words = _without_attributes(code_tokens(text))
    found, is_kernel = [], False
    for word, after in itertools.pairwise(words):
        if word.text in ("kernel", "__kernel"):
            is_kernel = True
        elif word.kind != "name":
            is_kernel = False
        elif is_kernel and after.text == "(":
            found.append(word.text)
    return list(dict.fromkeys(found))


def function_text(text: str, name: str) -> str:
    """Return the definition of a function as it was written, or an empty string if it is not found."""
    start, depth, is_wanted, previous = None, 0, False, ""
    for word in with_directives(text):
        if isinstance(word, Directive) or word.kind == "comment":
            continue
        start = word.start if start is None else start
        is_wanted |= not depth and previous == name and word.text == "("
        depth, previous = depth + (word.text == "{") - (word.text == "}"), word.text
        if not depth and word.text in (";", "}"):
            if is_wanted and word.text == "}":
                return text[start : word.end]
            start, is_wanted = None, False
    return ""


def _without_attributes(words: Sequence[Token]) -> list[Token]:
    kept, depth, skipping = [], 0, False
    for word in words:
        if skipping:
            depth += (word.text == "(") - (word.text == ")")
            skipping = depth > 0
        elif word.text == "__attribute__":
            skipping, depth = True, 0
        elif word.text in ("__kernel_exec", "kernel_exec"):
            kept.append(word._replace(text="__kernel"))
            skipping, depth = True, 0
        else:
            kept.append(word)
    return kept


def names_in(source: Source) -> Names:
    code: list[Token] = []
    lines: list[Directive] = []
    for file in source.files:
        for item in with_directives(file.text):
            if isinstance(item, Directive):
                lines.append(item)
            elif item.kind != "comment":
                code.append(item)
    given = [option.removeprefix("-D") for option in source.options if option.startswith("-D")]
    macros = [word for line in lines if line.name != "include" or source.search for word in line.words]
    everything = [
        *code,
        *macros,
        *code_tokens("\n".join([*given, *(line.partition(" ")[2] for line in source.preamble)])),
    ]
    return Names(
        used=frozenset(word.text for word in everything if word.kind == "name"),
        defined=frozenset(line.words[0].text for line in lines if line.name == "define" and line.words),
        tested=frozenset(name for line in lines for name in _tested(line)),
        variables=frozenset([*_variables(code), *_variables(macros)]),
        pastes=bool(source.search) or any(word.text == "##" for word in everything),
    )


def _tested(line: Directive) -> Iterator[str]:
    words = [word.text for word in line.words if word.text != "("]
    if line.name in ("ifdef", "ifndef"):
        yield from words[:1]
    yield from (name for before, name in itertools.pairwise(words) if before == "defined")


def _variables(words: Sequence[Token]) -> Iterator[str]:
    """Yield the names that stand between a built-in type and what may follow a declarator."""
    after_type = False
    for word, after in itertools.pairwise(words):
        if word.text in _TYPE_WORDS or (word.kind == "name" and builtin(word.text)):
            after_type = True
        elif word.text not in _BETWEEN_TYPE_AND_NAME:
            if after_type and word.kind == "name" and after.text in (",", ";", "=", ")", "["):
                yield word.text
            after_type = False
