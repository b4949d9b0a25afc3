"""What became of a worker, as a KernelFault that says what to look for."""

from __future__ import annotations

import math
import re
import signal
from collections.abc import Sequence

from clmagic import text
from clmagic.display.markers import varying
from clmagic.errors import ClError, DeviceError, KernelFault
from clmagic.guard.fences import Stray
from clmagic.plan.plan import Plan, Step
from clmagic.runtime.mends import mend_for_output

UNCHANGED = "No array was changed."
# One of a thousand elements or more, or of a size that is not a plain number.
_PRIVATE_ARRAY = re.compile(
    r"[;{]\s{0,80}(?:(?:__)?private |volatile |unsigned ){0,3}(?!return|else)\w+ +(\w+) *\[(?! *\d{1,3} *\])"
)
_FAR = 1 << 33  # bytes; an access at a fence's outer edge is rather a neighbouring stack that has overflowed
_VERBS = {"read": "read", "write": "wrote"}


def argument_for(slot: int, steps: Sequence[Step]) -> tuple[list[Step], str | None]:
    """The steps that have the slot, and the first one's name for it."""
    users = [(step, arg.name) for step in steps for arg in step.args if arg.kind == "array" and arg.value == slot]
    return list({id(step): step for step, _ in users}.values()), users[0][1] if users else None


def _subject(steps: Sequence[Step]) -> tuple[str, str | None]:
    names = list(dict.fromkeys(step.kernel for step in steps))
    return " or ".join(f"`{name}`" for name in names), names[0] if len(names) == 1 else None


def stray_access(stray: Stray, plan: Plan, steps: Sequence[Step]) -> KernelFault:
    """`steps` are those that may have been running."""
    if stray.slot is None or stray.offset is None or stray.access is None or abs(stray.offset) > _FAR:
        return _wild(stray, steps)
    slot = plan.slots[stray.slot]
    users, name = argument_for(stray.slot, steps)
    who, kernel = _subject(users or steps)
    name, index, length = name or slot.name, stray.offset // slot.itemsize, slot.nbytes // slot.itemsize
    did = f"{who} {_VERBS[stray.access]} `{name}[{index}]`"
    size = (users or steps)[0].global_size
    if 0 <= index < length:
        message = f"{did}, but `{name}` is `const`. Remove the `const`, or the cast that hides it."
    else:
        message = f"{did}, but `{name}` has {text.count(length, 'element')}. "
        if index < 0:
            message += "Check indices such as `i - 1` at the first work-item."
        elif math.prod(size) > length:
            test = ("i < n", "x < w && y < h", "x < w && y < h && z < d")[len(size) - 1]
            message += f"The global size is {text.extent(size)}: add `if ({test})`."
        elif index == length:
            message += "Check indices such as `i + 1` at the last work-item, and `<=` in loops."
        else:
            message += "Check the index arithmetic, and the sizes that you pass."
        if math.prod(size) <= length:
            message = "\n".join([message, *_barriers(steps)])
    return KernelFault(f"{message}\n{UNCHANGED}", kernel=kernel, argument=name, index=index, access=stray.access)


def _crashed(how: str, steps: Sequence[Step], access: str | None = None) -> KernelFault:
    """`how` is volatile: one mistake, such as a stack that overflows, ends in several ways."""
    who, kernel = _subject(steps)
    lines = [f"{who} crashed: {varying(how)}.", *_suspects(steps), UNCHANGED]
    return KernelFault("\n".join(lines), kernel=kernel, access=access)


def _wild(stray: Stray, steps: Sequence[Step]) -> KernelFault:
    is_null = stray.slot is None and stray.offset is not None and stray.offset < 1 << 16
    pointer = "a null pointer" if is_null else "a pointer that lies in none of its arrays"
    return _crashed(f"it {_VERBS.get(stray.access or '', 'went')} through {pointer}", steps, stray.access)


def crash(code: int, last_words: str, steps: Sequence[Step]) -> ClError:
    if mend := mend_for_output(last_words):
        return DeviceError(f"The driver cannot run kernels here:\n{varying(last_words)}\n{mend}")
    said = f", and the driver said: {last_words}" if last_words else ""
    return _crashed(f"its process ended with {ending(code)}{said}", steps)


def device_failure(error: DeviceError, steps: Sequence[Step]) -> KernelFault:
    return _crashed(str(error).partition("\n")[0].rstrip("."), steps)


def timed_out(limit: float, steps: Sequence[Step]) -> KernelFault:
    who, kernel = _subject(steps)
    message = f"{who} was stopped at the timeout of {limit:g} s. Look for a loop that never ends, or raise the timeout."
    return KernelFault("\n".join([message, *_barriers(steps), UNCHANGED]), kernel=kernel)


def ending(code: int) -> str:
    try:
        return signal.Signals(-code).name
    except ValueError:
        return f"exit code {code}"


def _suspects(steps: Sequence[Step]) -> list[str]:
    """The known causes of crashes that the source shows signs of."""
    scan = steps[0].source.scan
    found = []
    if recursive := scan.recursive_functions():
        found.append(f"{text.names(recursive)} calls itself, and OpenCL C has no recursion: use a loop.")
    if private := _PRIVATE_ARRAY.search(scan.code):
        found.append(
            f"If the private array `{private[1]}` is large, shrink it, give a small local size, or make it "
            "a `__global` argument: every work-item of a group has its own."
        )
    return [*found, *_barriers(steps), "Check pointers and indices; `--check` can often name the line."]


def _barriers(steps: Sequence[Step]) -> list[str]:
    """On PoCL, a barrier that only some work-items reach can look like any other fault."""
    if steps[0].source.scan.words & {"barrier", "work_group_barrier"}:
        return ["A `barrier` that only some work-items of a group reach can also cause this."]
    return []
