"""Finds the errors and warnings of a source that is being typed. It loads libclang, so it runs in a worker."""

from __future__ import annotations

from typing import NamedTuple

from clmagic.compiler.diagnostics import Diagnostic
from clmagic.compiler.source import Source
from clmagic.compiler.tokens import code_tokens
from clmagic.language.read.target import Target

_NUMBER, _TYPE = "16", "int"  # stand-ins. That number suits an array, a group and a vector's width.
_UNDECLARED = ("use of undeclared identifier", "unknown type name", "call to undeclared function")
_SYNTAX = ("expected", "extraneous", "unterminated", "invalid preprocessing directive", "unexpected character")


class Proof(NamedTuple):
    """A Proof is a source to proofread. `unknown` are macros that will be defined, with values that nobody knows yet.

    A header may use what its includers declare. If the driver `builds` the source, it has no errors.
    """

    source: Source
    unknown: tuple[str, ...] = ()
    is_header: bool = False
    builds: bool = False


def proofread(proof: Proof, target: Target) -> list[Diagnostic]:
    """Return the diagnostics, except those that the unknown macros or a header's includers could cause."""
    stand_ins = dict.fromkeys(proof.unknown, _NUMBER)
    found = _read(proof.source.with_defines(stand_ins), target)
    for name in proof.unknown:
        if any(each.severity == "error" for each in found):
            trial = _read(proof.source.with_defines(stand_ins | {name: _TYPE}), target)
            if _errors(trial) < _errors(found):
                found, stand_ins[name] = trial, _TYPE
    if proof.unknown:
        names = {name.partition("(")[0] for name in proof.unknown}
        found = [each for each in found if _holds_regardless(each, names, _TYPE in stand_ins.values())]
    if proof.is_header:
        found = [each for each in found if each.severity == "warning" or each.message.startswith(_SYNTAX)]
    return [each for each in found if not (proof.builds and each.severity == "error")]


def _holds_regardless(found: Diagnostic, unknown: set[str], has_type: bool) -> bool:
    """Return whether a diagnostic holds for any value of the unknown macros.

    A type reaches every use of its variables, and a number only its own lines and those under an #if.
    """
    if found.message.startswith(_UNDECLARED):
        return True
    words = {word.text for word in code_tokens(found.code)}
    if not found.line or words & unknown or {"#", "error"} <= words:
        return False
    return not has_type or found.severity == "warning" or found.message.startswith(_SYNTAX)


def _errors(found: list[Diagnostic]) -> int:
    return sum(each.severity == "error" for each in found)


def _read(source: Source, target: Target) -> list[Diagnostic]:
    from clmagic.language.analysis.program import analyse
    from clmagic.language.read.parsing import Unreadable, parse

    try:
        return list(analyse(parse(source, target)).warnings)
    except Unreadable as unreadable:
        return [each for each in unreadable.diagnostics if not each.message.startswith("only the driver can read")]
