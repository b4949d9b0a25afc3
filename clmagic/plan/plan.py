"""What to run, as plain data that can be sent to another process. The arrays travel beside it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple, TypeVar

from clmagic.compiler.source import Source

T = TypeVar("T")
Size = tuple[int, ...]


class Slot(NamedTuple):
    """One buffer. If it is divided with the range, `stride` is its bytes for one step of the last dimension."""

    name: str
    nbytes: int
    itemsize: int
    align: int
    written: bool
    stride: int | None = None


class Arg(NamedTuple):
    """By `kind`, `value` is: array, a slot's index; image, that index, an ImageFormat and whether it is
    written; value, bytes; local, a number of bytes; sampler, its three settings; counter, a struct format.
    """

    name: str
    kind: str
    value: Any


class Step(NamedTuple):
    source: Source
    kernel: str
    global_size: Size
    local_size: Size | None
    offset: Size | None
    args: tuple[Arg, ...]


class Part(NamedTuple):
    """The range's last dimension from `start` to `stop`, on the device of that index."""

    device: int
    start: int
    stop: int


class Plan(NamedTuple):
    """The steps run in order, `repeat` times, and the `swap` slots are exchanged `swaps` times between.

    With `parts`, all steps have one range, and each part of it is run by itself: at the same time on
    different devices, or in a pipeline on one.
    """

    slots: tuple[Slot, ...]
    steps: tuple[Step, ...]
    repeat: int = 1
    swap: tuple[int, int] | None = None
    swaps: int = 0
    parts: tuple[Part, ...] = ()
    prints: bool = False
    waits: bool = False  # for the kernels, even if no array comes back

    @property
    def pipelined(self) -> bool:
        return len({part.device for part in self.parts}) < len(self.parts)

    @property
    def images(self) -> set[int]:
        """The slots that some step takes as an image."""
        return {arg.value[0] for step in self.steps for arg in step.args if arg.kind == "image"}

    def work_on(self, devices: Sequence[T]) -> list[tuple[T, Part | None]]:
        """Each part with its device. An undivided plan is all for the first."""
        return [(devices[part.device], part) for part in self.parts] or [(devices[0], None)]

    def bytes_of(self, slot: Slot, part: Part | None) -> tuple[int, int]:
        """The bytes of `slot` that a part needs. The last part takes whatever the range leaves over."""
        if part is None or slot.stride is None:
            return 0, slot.nbytes
        is_last = part.stop == self.steps[0].global_size[-1]
        stop = slot.nbytes if is_last else min(part.stop * slot.stride, slot.nbytes)
        return min(part.start * slot.stride, slot.nbytes), stop
