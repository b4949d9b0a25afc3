"""Holds what the front end and a driver found in a program, as plain data: its kernels, their facts and their needs."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from clmagic.compiler.ctype import CType
from clmagic.compiler.diagnostics import Diagnostic
from clmagic.compiler.source import Source
from clmagic.language.facts import KernelFacts, Param, ProgramFacts
from clmagic.language.rewrite.report import CheckedSource


class Reading(NamedTuple):
    """A Reading is what the front end made of a source.

    `source` is what it read, with any headers that an #include of a macro reached. `plain` and `checks` are the two
    builds, which it made from one preprocessed text. If it could not, `obstacle` says why, and `fatal` says whether
    the source crashed the parser.
    """

    facts: ProgramFacts | None
    checks: CheckedSource | None
    obstacle: str = ""
    fatal: bool = False
    source: Source | None = None
    plain: Source | None = None
    printable: Source | None = None  # See Signature.
    with_warnings: Source | None = None  # This is `plain` with its warnings on, if they would be all the source's own.
    has_assert: bool = False  # It calls the built-in `assert`, which no driver knows.


@dataclass(frozen=True)
class Signature:
    """A Signature describes a kernel on one device. `source` is the user's, and carries that device's plain build."""

    facts: KernelFacts
    source: Source
    checks: CheckedSource | None
    obstacle: str  # This says why there are no bounds checks, if there are none.
    local_bytes: int  # This counts the __local variables in the body, and no arguments.
    required_local: tuple[int, ...] | None  # This comes from the reqd_work_group_size attribute.
    max_group_size: int
    uneven_groups: bool = False  # Whether the local size need not divide the global size.
    printable: Source | None = None  # What a script should build instead, if this driver needs workarounds.

    @property
    def name(self) -> str:
        return self.facts.name

    @property
    def params(self) -> tuple[Param, ...]:
        return self.facts.params


@dataclass(frozen=True)
class Description:
    """A Description covers a program on one device. `diagnostics` are the driver's, and then the front end's."""

    log: str
    diagnostics: list[Diagnostic]
    kernels: dict[str, Signature]
    types: Mapping[str, CType]
    source: Source  # It has the headers that an #include of a macro reached, as they were read.
