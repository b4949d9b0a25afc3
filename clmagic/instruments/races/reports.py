"""Puts what the checker found on a device into words, on the user's own lines. advice.py has the hints."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from clmagic import text
from clmagic.compiler import diagnostics
from clmagic.compiler.diagnostics import Diagnostic
from clmagic.display.markers import varying
from clmagic.errors import KernelFault
from clmagic.instruments.bounds import findings
from clmagic.instruments.races import advice
from clmagic.instruments.races.layout import Divergence, Findings, RaceBuild, RaceProblem, Side
from clmagic.language.rewrite.report import Site
from clmagic.plan import groups
from clmagic.plan.plan import Step
from clmagic.runtime.progress import WARNING

_MISUSED_COPIES = {
    "uneven": (
        "divergent copy: work-item {} makes this copy with other arguments than the first of its group",
        "The whole group makes one copy together. Give it the group's part, by get_group_id, with no work-item's id.",
    ),
    "unawaited": (
        "unfinished copy: work-item {} ends without having waited for all its copies, of which this was the last",
        "Pass every copy's event to wait_group_events before the kernel ends.",
    ),
}


@dataclasses.dataclass
class Defect:
    """One error that the checker reports, with the notes that go with it."""

    diagnostics: list[Diagnostic]
    kernel: str | None
    argument: str | None = None
    index: int | None = None
    access: str | None = None
    work_item: tuple[int, ...] | None = None
    is_unset: bool = False


class OnlyUnset(KernelFault):
    """The checker found nothing but reads of unset memory."""


OnlyUnset.__name__ = KernelFault.__name__  # Tracebacks show the public name.


class Report(NamedTuple):
    errors: list[Defect]
    notes: list[str]


def report(steps: Sequence[tuple[Step, RaceBuild, Findings]], unset_is_harmless: bool) -> Report:
    errors = [error for step, build, found in steps for error in _errors(step, build, found)]
    notes = [note for step, _, found in steps for note in _notes(step, found, unset_is_harmless)]
    return Report(errors, list(dict.fromkeys(notes)))


def fault(found: Sequence[Defect], kept: str) -> KernelFault:
    """Make one fault of all defects, with the first one's attributes. `kept` says what became of the arrays."""
    marks, first = [mark for finding in found for mark in finding.diagnostics], found[0]
    kernels = text.names(dict.fromkeys(finding.kernel or "?" for finding in found))
    return (OnlyUnset if all([finding.is_unset for finding in found]) else KernelFault)(
        f"The checker found {varying(text.count(len(found), 'problem'))} in {kernels}. {kept}\n"
        f"{varying(diagnostics.as_text(marks))}",
        kernel=first.kernel,
        argument=first.argument,
        index=first.index,
        access=first.access,
        diagnostics=marks,
        file=marks[0].file,
        line=marks[0].line,
        work_item=first.work_item,
    )


def stray_access(error: KernelFault, stray: findings.Finding) -> Defect:
    """Restate a fault of the bounds checks as one of the checker's defects."""
    said = error.diagnostics[0]
    rest = said.message.partition(" ")[2]
    more = f" (and {stray.count - 1:,} more like it)" if stray.count > 1 else ""
    who = f"work-item {text.extent(error.work_item or ())}"
    did = f"invalid {error.access}: {who} {error.access}s {rest}" if error.access else f"{who} {said.message}"
    mark = dataclasses.replace(said, message=did + more)
    return Defect([mark], error.kernel, error.argument, error.index, error.access, error.work_item)


def timed_out(error: KernelFault) -> Defect:
    return Defect([Diagnostic("error", error.file, error.line, None, error.args[0].split("\n")[0])], error.kernel)


def _errors(step: Step, build: RaceBuild, found: Findings) -> Iterator[Defect]:
    if found.divergence:
        yield _divergence(step, found.divergence)
    for problem in _folded([each for each in found.problems if each.what in _MISUSED_COPIES]):
        (side,) = problem.sides
        message, hint = _MISUSED_COPIES[problem.what]
        marks = [_mark("error", side.access.site, message.format(text.extent(side.work_item)), hint)]
        yield Defect(marks, step.kernel, work_item=side.work_item)
    races = [each for each in found.problems if each.what in ("between", "within")]
    races = races or [each for each in found.problems if each.what == "unnamed"]
    for problem in _folded(races):
        yield _race(step, problem, advice.on_race(step, build, problem, found.problems))
    # Where a read races with a write, it is a matter of luck which comes first.
    racy = {problem.array for problem in races}
    for problem in _folded([each for each in found.problems if each.what == "unset" and each.array not in racy]):
        yield _unset(step, problem)


def _folded(problems: list[RaceProblem]) -> list[RaceProblem]:
    """Keep one problem for each array and pair of lines, in the order of the source."""

    def rank(problem: RaceProblem) -> tuple[object, ...]:
        reads = any([side.access.kind == "read" for side in problem.sides])
        return problem.what != "between", not reads, problem.offset, [side.work_item for side in problem.sides]

    by_lines: dict[tuple[object, ...], RaceProblem] = {}
    for problem in sorted(problems, key=rank):
        lines = [(side.access.site.file, side.access.site.line) for side in reversed(problem.sides)]
        by_lines.setdefault((lines[0], lines[-1], problem.array.name), problem)
    return [by_lines[key] for key in sorted(by_lines)]


def _mark(severity: str, site: Site, message: str, hint: str = "") -> Diagnostic:
    return Diagnostic(severity, site.file, site.line, site.column, message, code=site.code, hint=hint)


def _index(problem: RaceProblem) -> int | None:
    """Give the index of the element, or None for a variable that is not an array."""
    array = problem.array
    return None if array.nbytes == array.element_bytes else problem.offset // array.element_bytes


def _element(problem: RaceProblem) -> str:
    name, index = problem.array.name, _index(problem)
    if problem.array.space == "image":
        return f"pixel {index} of `{name}`"
    return f"`{name}`" if index is None else f"`{name}[{index}]`"


def _did(side: Side) -> str:
    access = side.access
    verb = {"atomic": "atomically updates"}.get(access.kind, f"{access.kind}s")
    return f"{'an asynchronous copy' if access.is_copy else f'work-item {text.extent(side.work_item)}'} {verb}"


def _parties(sides: Sequence[Side]) -> str:
    """Name the two sides of a race. A copy is made by a whole group, and not by one work-item."""
    items = [text.extent(side.work_item) for side in sides if not side.access.is_copy]
    if len(items) == len(sides):
        return f"work-items {' and '.join([*items, 'another'][:2])}"
    if items:
        return f"an asynchronous copy and work-item {items[0]}"
    return "two asynchronous copies" if len(sides) == 2 else "an asynchronous copy and another access"


def _race(step: Step, problem: RaceProblem, hint: str) -> Defect:
    *others, last = problem.sides
    is_local = problem.array.space == "local"
    reads = any([side.access.kind == "read" for side in problem.sides])
    what = f"`{problem.array.name}`" if is_local else _element(problem)
    message = f"{'read' if reads else 'write'}-write data race on {what} between {_parties(problem.sides)}"
    message += " of different groups" * (problem.what == "between" and step.local_size is not None)
    marks = [_mark("error", last.access.site, message, hint)]
    for side in others:
        if not advice.is_one_place(problem):
            marks.append(_mark("note", side.access.site, f"the other access: {_did(side)} {_element(problem)}"))
    return Defect(marks, step.kernel, problem.array.name, _index(problem), None, last.work_item)


def _unset(step: Step, problem: RaceProblem) -> Defect:
    (side,) = problem.sides
    who = "it has not" if problem.array.space == "private" else "no work-item of its group has"
    message = f"uninitialised value: {_did(side)} {_element(problem)}, which {who} set"
    hint = "__local memory starts with arbitrary contents in each group: set it, then a barrier, and then read it."
    if problem.array.space == "private":
        hint = "A variable starts with arbitrary contents. Set it where it is declared:  = 0, or = {0} for an array"
    marks = [_mark("error", side.access.site, message, hint)]
    return Defect(marks, step.kernel, problem.array.name, _index(problem), "read", side.work_item, True)


def _divergence(step: Step, found: Divergence) -> Defect:
    hint = "Every work-item of a group must reach the same barriers, the same number of times."
    if found.other:
        message = "divergent barrier: some work-items of a group wait here, and others at another barrier"
    else:
        message = f"divergent barrier: only {found.waiting} of {found.size} work-items of a group reach it"
    site = found.site
    known = [each.hint for each in groups.divergent_barriers(step) if (each.file, each.line) == (site.file, site.line)]
    marks = [_mark("error", site, message, next(iter(known), hint))]
    marks += [_mark("note", found.other, "the other barrier")] if found.other else []
    return Defect(marks, step.kernel, work_item=found.work_item)


def _notes(step: Step, found: Findings, unset_is_harmless: bool) -> Iterator[str]:
    for problem in _folded([each for each in found.problems if each.what == "unset" and unset_is_harmless]):
        name = f"`{problem.array.name}`"
        what, holds = (f"elements of {name} that nothing has set", "they hold")
        if _index(problem) is None:
            what, holds = f"{name} before all of it is set", "it holds"
        yield (
            f"{WARNING}`{step.kernel}` reads {what}, on {_lines(problem)}. "
            f"With this input, what {holds} makes no difference to the results."
        )
    equal = [each for each in found.problems if each.what == "equal"]
    for problem in _folded([each for each in equal if each.sides[0].access.for_lanes]):
        yield (
            f"{WARNING}In `{step.kernel}`, several work-items set parts of one vector of `{problem.array.name}`, on "
            f"{_lines(problem)}. A GPU may write the whole vector back, and lose the others' parts. "
            "Give each work-item whole vectors, or index the array as scalars."
        )
    for problem in _folded([each for each in equal if not each.sides[0].access.for_lanes]):
        yield (
            f"{WARNING}In `{step.kernel}`, several work-items write the same value to one place in "
            f"`{problem.array.name}`, on {_lines(problem)}. OpenCL leaves that undefined, and some drivers get it "
            f"wrong. {advice.on_equal_writes(step, problem)}"
        )
    if trusted := sorted({str(each.array.name) for each in found.problems if each.what == "trusted"}):
        yield f"In `{step.kernel}`, a fence and an atomic were taken to order the accesses to {text.names(trusted)}."
    if found.incomplete:
        yield f"`{step.kernel}` passed more barriers than the checker can count. It was checked only up to there."


def _lines(problem: RaceProblem) -> str:
    return " and ".join(dict.fromkeys([_mark("note", side.access.site, "").place for side in problem.sides]))
