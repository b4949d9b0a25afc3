"""Turns what the bounds checks found, or what became of a worker, into an error for the user."""

from __future__ import annotations

import math
from collections.abc import Sequence

from clmagic import text
from clmagic.binding.limits import ON_ONE_DEVICE
from clmagic.compiler.diagnostics import Diagnostic
from clmagic.display import code
from clmagic.display.markers import varying
from clmagic.errors import ClError, DeviceError, KernelFault, LaunchError
from clmagic.instruments.bounds import advice, misuse
from clmagic.instruments.bounds.findings import Finding
from clmagic.plan import groups
from clmagic.plan.plan import Plan, Step
from clmagic.worker.endings import NOTHING_CHANGED, ending, not_the_kernels_fault

_VERBS = {"read": "read", "write": "wrote", "const": "wrote"}


class Timeout(KernelFault):
    """A kernel was stopped at its time limit."""


Timeout.__name__ = KernelFault.__name__  # Tracebacks show the public name.


def kept(partial: Sequence[str] = ()) -> str:
    """Say what became of the arrays, as the last line of a fault. The `partial` ones could not be restored."""
    if not partial:
        return NOTHING_CHANGED
    names = list(dict.fromkeys(partial))
    return f"{text.names(names)} {'holds' if len(names) == 1 else 'hold'} partial results."


def queued(step: Step, position: int, launches: int) -> str:
    """Say which of several queued launches had the fault."""
    later = launches - position - 1
    which = f"number {position + 1:,} of the {launches:,} that were still queued" if launches > 1 else "still queued"
    skipped = f" The {later:,} after it did not run." if later else ""
    return varying(
        f"This is from an earlier launch of `{step.kernel}` over {text.extent(step.global_size)}, {which}.{skipped}"
    )


def explain(plan: Plan, step: Step, found: Finding) -> ClError:
    """Make the error for a stray access, a failed assert, or a launch that was stopped."""
    if found.kind == "stopped":
        return KernelFault(stopped(step, found), kernel=step.kernel)
    if found.kind == "assert":
        return _failed_assert(plan, step, found)
    verb, access = _VERBS[found.kind], "read" if found.kind == "read" else "write"
    slot = step.slot_of(found.parameter or "")
    is_inside = found.index is not None and 0 <= found.index < (found.elements or 0)
    if is_inside and found.kind != "const" and slot is not None and plan.slots[slot].stride is not None:
        return _outside_its_slice(step, found, access)
    element = f"`{found.array}[{found.index}]`"
    if found.array is None:
        did = f"{verb} through a null pointer, or one that lies in none of its arrays"
    elif found.kind == "const":
        did = f"wrote {element}, but `{found.array}` is `const`"
    elif found.axis is not None:
        size = ("wide", "high", "deep")[found.axis]
        did = (
            f"{verb} `{found.array}` at {'xyz'[found.axis]} = {found.index}, but that image is {found.elements} {size}"
        )
    elif any(arg.name == found.parameter and arg.kind == "null" for arg in step.args):
        did = f"{verb} {element}, but `{found.array}` is None"
    else:
        did = f"{verb} {element}, but `{found.array}` has {text.count(found.elements or 0, 'element')}"
    who = _who(plan, step, found)
    shape = plan.slots[slot].shape if slot is not None and found.array == found.parameter else ()
    hint = advice.on_access(step, found, shape, is_counted=not plan.parts)
    did, hint = misuse.words(found) or (did, hint)
    lines = [f"`{step.kernel}` {did}.", _excerpt(found), f"{who} {advice.position(found, shape)}".strip(), hint]
    return KernelFault(
        "\n".join(filter(None, lines)),
        kernel=step.kernel,
        argument=found.parameter or found.array,
        index=found.index,
        access=access,
        diagnostics=[_diagnostic(found, "error", did, hint)],
        file=found.file,
        line=found.line,
        work_item=found.work_item,
    )


def _who(plan: Plan, step: Step, found: Finding) -> str:
    others = f"{found.count:,} of {math.prod(step.global_size):,} did so."
    others = "the parts after its own were not counted." if plan.parts else others
    return f"The first was work-item {text.extent(found.work_item or (0,))}; {others}"


def _failed_assert(plan: Plan, step: Step, found: Finding) -> KernelFault:
    values = [f"`{words}` = {value:{'.9g' * isinstance(value, float)}}" for words, value in found.values]
    did = "failed an assert" + f", with {', '.join(values)}" * bool(values)
    return KernelFault(
        "\n".join([f"`{step.kernel}` {did}.", _excerpt(found), _who(plan, step, found)]),
        kernel=step.kernel,
        diagnostics=[_diagnostic(found, "error", did)],
        file=found.file,
        line=found.line,
        work_item=found.work_item,
    )


def _outside_its_slice(step: Step, found: Finding, access: str) -> LaunchError:
    whole = " An array that is only read needs no `per_item`: it is then sent whole." if access == "read" else ""
    return LaunchError(
        f"`{step.kernel}` {access}s elements of `{found.array}` that belong to other work-items, so a split or "
        f"pipelined launch would give a wrong result.\n{_excerpt(found)}\n"
        f"{ON_ONE_DEVICE} Leave out any pipeline.{whole}"
    )


def _diagnostic(found: Finding, severity: str, message: str, hint: str = "") -> Diagnostic:
    return Diagnostic(severity, found.file, found.line, found.column, message, code=found.code, hint=hint)


def _excerpt(found: Finding) -> str:
    place = _diagnostic(found, "note", "")
    shown, caret = place.excerpt()
    width = max(min(found.length, len(shown) - (caret or 0)), 1)
    lines = code.excerpt(found.line or 0, shown, caret, width=width).text
    return lines if place.place.startswith("line") else f"In {found.file}:\n{lines}"


def division(step: Step, found: Finding) -> str:
    place = _diagnostic(found, "note", "").place
    line = found.code.strip()[:80]
    return f"`{step.kernel}` divided an integer by zero on {place}, which gives an arbitrary value:  `{line}`"


def stopped(step: Step, found: Finding) -> str:
    if found.line is None:
        return f"`{step.kernel}` was stopped."
    return f"`{step.kernel}` was stopped in the loop on {_diagnostic(found, 'note', '').place}.\n{_excerpt(found)}"


def timed_out(limit: float, steps: Sequence[Step], found: Finding | None = None) -> KernelFault:
    """Make the error for a time limit. Without `found`, the worker was killed, and no array has changed."""
    who, kernel = _subject(steps)
    in_loop = found is not None and found.line is not None
    lines = [f"{who} was stopped at the timeout of {limit:g} s."]
    lines += [_excerpt(found)] if found and in_loop else []
    lines += [f"{'It was in this loop. ' * in_loop}If the kernel only needs more time, raise the timeout."]
    lines += [*advice.on_barriers(steps), *([] if found else [kept()])]
    return Timeout("\n".join(lines), kernel=kernel, file=found and found.file, line=found and found.line)  # type: ignore[arg-type]


def crash(exit_code: int, last_words: str, steps: Sequence[Step]) -> ClError:
    said = f", and the driver said: {last_words}" if last_words else ""
    return not_the_kernels_fault(exit_code, last_words) or _crashed(
        f"its process ended with {ending(exit_code)}{said}", steps
    )


def device_failure(error: DeviceError, steps: Sequence[Step]) -> KernelFault:
    return _crashed(error.args[0].partition("\n")[0].rstrip("."), steps)


def _crashed(how: str, steps: Sequence[Step]) -> KernelFault:
    """`how` is masked for nbval, because one mistake, such as a stack overflow, can end in several ways."""
    who, kernel = _subject(steps)
    known = [line if kernel else f"In `{step.kernel}`: {line}" for step in steps for line in advice.on_crash(step)]
    barrier = next((each for step in steps for each in groups.divergent_barriers(step)), None)
    lines = [f"{who} crashed: {varying(how)}.", *dict.fromkeys(known), kept()]
    return KernelFault("\n".join(lines), kernel=kernel, file=barrier and barrier.file, line=barrier and barrier.line)  # type: ignore[arg-type]


def _subject(steps: Sequence[Step]) -> tuple[str, str | None]:
    names = list(dict.fromkeys(step.kernel for step in steps))
    return " or ".join(f"`{name}`" for name in names), names[0] if len(names) == 1 else None
