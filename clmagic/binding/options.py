"""The options of a launch that do not depend on its arguments."""

from __future__ import annotations

import numbers
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from clmagic import text
from clmagic.binding.geometry import whole_number
from clmagic.errors import LaunchError
from clmagic.language.description import Signature
from clmagic.runtime.settings import check_guard

MAX_CHUNKS = 1024


@dataclass(frozen=True)
class Options:
    """`inputs` are the parameters whose arrays must not change, though they are not `const`."""

    repeat: int = 1
    swap: tuple[str, str] | None = None
    counter: str | None = None
    pipeline: int = 1
    guard: str | None = None
    timeout: float | None = None
    check: bool = False
    inputs: frozenset[str] = frozenset()
    label: str | None = None


def positive(value: object, name: str, unit: str) -> float | None:
    """An optional amount, checked."""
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
    counter: str | None = None,
    pipeline: object = None,
    guard: str | None = None,
    timeout: object = None,
    check: bool = False,
    inputs: object = (),
    label: str | None = None,
) -> Options:
    """Check the options against the kernels that they are for."""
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

    pair = None if swap is None else known(swap, "swap", memory, "array")
    if pair is not None and (len(pair) != 2 or pair[0] == pair[1]):
        raise LaunchError(f"`swap` takes two different parameters, not {text.names(pair)}.")
    only_in = frozenset(known(inputs, "inputs", memory, "array"))
    if pair and pair[0] in only_in:
        raise LaunchError(f"`{pair[0]}` receives the result of the swap, so it cannot be input only.")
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
    return Options(
        whole_number(repeat, "repeat count", 0),
        (pair[0], pair[1]) if pair else None,
        counter,
        chunks,
        guard,
        limit,
        bool(check),
        only_in,
        None if label is None else str(label),
    )
