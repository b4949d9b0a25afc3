"""A cell as it is being typed, made into a source for the front end without running any of its Python."""

from __future__ import annotations

import ast
import contextlib
import dataclasses
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from clmagic.api.flags import grammar
from clmagic.api.flags.table import CONTINUATION
from clmagic.api.program import latest
from clmagic.compiler.diagnostics import SHOWN, Diagnostic
from clmagic.compiler.source import CELL, Source, load
from clmagic.errors import ClError
from clmagic.language.proofreading import Proof
from clmagic.notebook.findings import Finding, finding
from clmagic.notebook.layout import Layout
from clmagic.notebook.measuring import tuned_expressions

_UNKNOWN = "\0"  # in place of a value that only evaluating would give
# The types whose text comes from none of the user's code.
_PLAIN = (int, float, bool, str, *(kind for kind in np.sctypeDict.values() if issubclass(kind, np.number | np.bool_)))


class Draft(NamedTuple):
    """`device` is the text of `-d`, if that is known."""

    proof: Proof
    device: str | None


def read(layout: Layout, variables: Mapping[str, Any]) -> Draft | None:
    """None if too much depends on expressions. Flags that are wrong raise the error that running would."""
    flags = grammar.parse(grammar.with_continuations(layout.line, layout.body))
    tuned = {name: _first_value(expression) for name, expression in tuned_expressions(flags).items()}

    def look_up(expression: str) -> object:
        value = tuned.get(name := expression.strip(), variables.get(name))
        return value if any(type(value) is kind for kind in _PLAIN) else _UNKNOWN

    def filled(name: str) -> list[str]:
        return [grammar.expand(value, look_up) for value in flags.all(name)]

    pairs = [item.partition("=") for item in filled("define")]
    defines = {name.strip(): value.strip() if equals else None for name, equals, value in pairs}
    defines |= {name: grammar.as_text(value) for name, value in tuned.items()}
    folders, options = filled("include"), filled("options")
    if _UNKNOWN in "".join([*defines, *folders, *options]):
        return None
    unknown = tuple(name for name, value in defines.items() if _UNKNOWN in (value or ""))
    known = {name: value for name, value in defines.items() if name not in unknown}
    body = layout.body.removesuffix("\n")  # IPython ends it with one, and an equal text is known to build
    source = load(f"\n{body}\n", " ".join(options), known, folders, name=CELL)
    device = next((each for each in filled("device") if _UNKNOWN not in each), None)
    return Draft(Proof(source, unknown, is_header="header" in flags, builds=_has_been_built(source)), device)


def _first_value(expression: str) -> object:
    with contextlib.suppress(ValueError, TypeError, SyntaxError, IndexError, RecursionError, MemoryError):
        values = ast.literal_eval(expression)
        return values[0] if isinstance(values, tuple | list) else values
    return _UNKNOWN


def _has_been_built(source: Source) -> bool:
    builds = [kernel.build for kernel in latest.values()]
    return any(build.source.digest == source.digest and build.described for build in builds)


def on_flags(error: ClError, cell: str, layout: Layout) -> Finding:
    """An error in the flags, on the words that it quotes."""
    message, _, hint = error.args[0].partition("\n")
    whole = finding(Diagnostic("error", CELL, layout.number, None, message, hint=hint), cell)
    quoted = [word.strip("'\"") for word in message.replace("`", " ").rstrip(".").split()]
    word = next((word.rstrip("'\".") for word in quoted if word.startswith("-")), "")
    for number, row in enumerate(cell.split("\n")[layout.number - 1 :], layout.number):
        if number > layout.number and not row.lstrip().startswith(CONTINUATION):
            break
        if word and (start := row.rfind(word)) >= 0:
            return {**whole, "line": number, "start": start, "end": start + len(word)}
    return whole


def placed(found: list[Diagnostic], source: Source, cell: str, layout: Layout) -> list[Finding]:
    """What is wrong in a header goes on its #include, and what has no line on the magic's."""
    findings = []
    for each in found[:SHOWN]:
        if each.file != CELL or each.line is None:
            line = next(_lines_including(each.file, source), layout.number)
            message = f"{each.place}: {each.message}" if each.place else each.message
            each = dataclasses.replace(each, line=line, column=None, message=message)
        findings.append(finding(each, cell))
    return findings


def _lines_including(name: str | None, source: Source) -> Iterator[int]:
    for start, _, first in source.files[0].includes:
        reached = [first]
        for index in reached:  # which grows
            reached += {inner for *_, inner in source.files[index].includes} - {*reached}
        if any(source.files[index].name == name for index in reached):
            yield source.text.count("\n", 0, start) + 1
