"""Reads and validates the options of a launch that do not depend on its arguments."""

from __future__ import annotations

import numbers
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from clmagic import text
from clmagic.binding.geometry import MAX_ITEMS, whole_number
from clmagic.errors import LaunchError
from clmagic.language.description import Signature
from clmagic.runtime.settings import check_guard

MAX_CHUNKS = 1024


@dataclass(frozen=True)
class Options:
    """`inputs` are the parameters whose arrays must not change, though they are not `const`.

    `swaps` are groups of two or three parameters, and `start` is the counter's first number. `show` is called
    after each `every` steps. The checker allows races on the arrays in `racy`.
    """

    repeat: int = 1
    swaps: tuple[tuple[str, ...], ...] = ()
    counter: str | None = None
    pipeline: int = 1
    guard: str | None = None
    timeout: float | None = None
    check: bool = False
    inputs: frozenset[str] = frozenset()
    label: str | None = None
    start: int = 0
    show: Callable[[], object] | None = None
    every: int | None = None
    racy: frozenset[str] = frozenset()
    racy_by_flag: bool = False  # An exercise ignores `racy` then, since the student wrote it.

    @property
    def swapped(self) -> list[str]:
        return [name for group in self.swaps for name in group]


def positive(value: object, name: str, unit: str) -> float | None:
    """Validate an amount that is either None or a positive number."""
    if value is None:
        return None
    if isinstance(value, bool) or not isinstance(value, numbers.Real) or not 0 < value < 1e300:  # type: ignore[operator]
        overflow = isinstance(value, np.integer) and value < 0
        hint = " If NumPy's integers overflowed, multiply Python's." if overflow else ""
        raise LaunchError(f"`{name}` must be a positive number of {unit}, not {text.brief(value)}.{hint}")
    return float(value)


def read(
    signatures: Sequence[Signature],
    repeat: object = 1,
    swap: object = None,
    counter: Any = None,
    pipeline: object = None,
    guard: str | None = None,
    timeout: object = None,
    check: bool = False,
    inputs: object = (),
    label: str | None = None,
    show: Any = None,
    every: object = None,
    racy: object = (),
) -> Options:
    """Validate the options against the kernels that they are for."""
    params = [param for signature in signatures for param in signature.params]
    memory = [param.name for param in params if param.kind in ("array", "image")]
    kernels = text.names(dict.fromkeys(signature.name for signature in signatures))

    def known(names: object, option: str, among: list[str], kind: str) -> list[str]:
        listed = [part.strip() for part in names.split(",")] if isinstance(names, str) else names
        if not isinstance(listed, list | tuple | set | frozenset) or not all(isinstance(n, str) for n in listed):
            raise LaunchError(f"`{option}` takes parameter names, such as {tuple(among[:2])}, not {text.brief(names)}.")
        listed = [name[:-1] if name not in among and name.endswith("_") else name for name in listed]
        for name in listed:
            if name not in among:
                raise LaunchError(
                    f"`{option}` names `{name}`, but the {kind} parameters of {kernels} are "
                    f"{text.names(dict.fromkeys(among))}.{text.near(name, among)}"
                )
        return listed

    swaps = tuple([tuple(known(group, "swap", memory, "array")) for group in _groups(swap)])
    only_in = frozenset(known(inputs, "inputs", memory, "array"))
    _check_swaps(swaps, only_in)
    in_groups = sorted({name for signature in signatures for name in signature.facts.local_arrays})
    raced = frozenset(known(racy, "racy", [*memory, *in_groups], "array or __local"))
    counter, start = _counted(counter)
    if counter is not None:
        counter = known([counter], "counter", [param.name for param in params if param.kind == "value"], "scalar")[0]
    if guard is not None:
        check_guard(guard)
    if limit := positive(timeout, "timeout", "seconds"):
        if guard == "never":
            raise LaunchError(
                "Only the guard can stop a kernel, so a timeout cannot go with guard `never`. Drop one of them."
            )
        guard = "always"
    chunks = 1 if pipeline is None else whole_number(pipeline, "number of pipeline chunks", 1)
    if chunks > MAX_CHUNKS:
        raise LaunchError(
            f"A pipeline has at most {MAX_CHUNKS} chunks, not {chunks}. Between 4 and 32 usually do best."
        )
    if (show is not None or every is not None) and not callable(show):
        raise LaunchError(
            f"`show` takes a function to call after each `every` steps, not {text.brief(show)}. "
            "With `picture = clmagic.show(u)`:  show=lambda: picture.update(u)"
        )
    return Options(
        whole_number(repeat, "repeat count", 0),
        swaps,
        counter,
        chunks,
        guard,
        limit,
        bool(check),
        only_in,
        None if label is None else str(label),
        start,
        show,
        None if every is None else whole_number(every, "number of steps between pictures", 1),
        raced,
    )


def _groups(swap: object) -> Sequence[object]:
    """`swap` is one group, as "u,v" or ("u", "v"), or a list of groups."""
    if isinstance(swap, list | tuple) and swap and all([not isinstance(each, str) or "," in each for each in swap]):
        return swap
    return () if swap is None else [swap]


def _check_swaps(swaps: Sequence[Sequence[str]], inputs: frozenset[str]) -> None:
    for index, group in enumerate(swaps):
        if len(group) not in (2, 3) or len(set(group)) < len(group):
            raise LaunchError(
                f"`swap` takes two different parameters, or three to rotate, not {text.names(group)}. For several "
                'pairs, give `--swap` for each, or `swap=["u,u_next", "v,v_next"]`.'
            )
        if group[0] in inputs:
            raise LaunchError(f"`{group[0]}` receives the result of the swap, so it cannot be input only.")
        if twice := [name for other in swaps[:index] for name in other if name in group]:
            raise LaunchError(f"`{twice[0]}` is in two swaps. To rotate three arrays, name them in one:  --swap A,B,C")


def _counted(counter: Any) -> tuple[Any, int]:
    """Return the counter's parameter and its first number, from "t", "t=5" or ("t", 5)."""
    start: Any = 0
    if isinstance(counter, str) and "=" in counter:
        counter, start = map(str.strip, counter.split("=", 1))
        start = int(start) if start.removeprefix("-").isdecimal() else start
    elif isinstance(counter, tuple | list) and len(counter) == 2:
        counter, start = counter
    return counter, whole_number(start, "counter's start", -MAX_ITEMS)
