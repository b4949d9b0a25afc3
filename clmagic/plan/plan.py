"""What to run, as plain data that can be sent to another process. The arrays travel beside it."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple, TypeVar

from clmagic.compiler.source import Source
from clmagic.language.facts import KernelFacts, Param
from clmagic.language.rewrite.report import CheckedSource
from clmagic.memory.images import ImageFormat

T = TypeVar("T")
Size = tuple[int, ...]


class Slot(NamedTuple):
    """One buffer. If it is divided with the range, `stride` is its bytes for one step of the last dimension.

    `shape` is that of the user's array, and a `new` one is all zero and was made for this launch.
    For a pyopencl Image, `image` has its three sizes, its channel order and its channel type.
    """

    name: str
    nbytes: int
    itemsize: int
    align: int
    written: bool
    stride: int | None = None
    shape: tuple[int, ...] = ()
    new: bool = False
    image: tuple[int, ...] = ()


class ImageArg(NamedTuple):
    """An image, which is filled from a slot before each kernel, and emptied into it afterwards if `written`."""

    slot: int
    format: ImageFormat
    written: bool


class Arg(NamedTuple):
    """What `value` is, by `kind`:

    array: a slot's index. image: an ImageArg. value: bytes. local: a number of bytes. sampler: its three settings.
    counter: a struct format and the first number. null, report: nothing. limits: a checked kernel's bounds, by Part.
    """

    name: str
    kind: str
    value: Any

    @property
    def slot(self) -> int | None:
        return self.value if self.kind == "array" else self.value.slot if self.kind == "image" else None


class Step(NamedTuple):
    """One kernel over one range. `sources` and `checks` are by device; if there are no checks, `obstacle` says why."""

    sources: tuple[Source, ...]
    kernel: str
    global_size: Size
    local_size: Size | None
    offset: Size | None
    args: tuple[Arg, ...]
    facts: KernelFacts | None = None  # of a user's kernel
    checks: tuple[CheckedSource, ...] = ()
    obstacle: str = ""

    @property
    def known(self) -> KernelFacts:
        """The kernel's facts. Without any, facts that assume the worst."""
        return self.facts or KernelFacts.unknown(self.kernel, ())

    @property
    def takes_pyopencl_images(self) -> bool:
        """Whether an argument is a pyopencl Image, which cannot be sent to a worker."""
        return any(
            [(p.kind, arg.kind) == ("image", "array") for p, arg in zip(self.known.params, self.args, strict=False)]
        )

    def slot_of(self, parameter: str) -> int | None:
        return next((arg.slot for arg in self.args if arg.name == parameter), None)

    def range_of(self, part: Part | None) -> tuple[Size, Size | None, Size | None]:
        """The global size, local size and offset to launch a part with."""
        if part is None:
            return self.global_size, self.local_size, self.offset
        across = self.global_size[:-1]
        return (*across, part.stop - part.start), self.local_size, (*(0 for _ in across), part.start)


class Part(NamedTuple):
    """The range's last dimension from `start` to `stop`, on the device of that index."""

    device: int
    start: int
    stop: int


class Rotation(NamedTuple):
    """Slots whose arrays each move on to the next slot, and the last to the first, after every round.

    They have moved `lead` times before the first round, and end as after `turns` moves.
    """

    slots: tuple[int, ...]
    turns: int
    lead: int = 0

    def after(self, turns: int) -> tuple[int, ...]:
        """For each of the slots, the one whose buffer it then has."""
        cut = -turns % len(self.slots)
        return self.slots[cut:] + self.slots[:cut]


class Plan(NamedTuple):
    """The steps run in order, `repeat` times. The `swap` slots, if any, change places between, by `rotations`.

    With `parts`, all steps have one range, and each part of it is run by itself: at the same time on
    different devices, or in a pipeline on one.
    """

    slots: tuple[Slot, ...]
    steps: tuple[Step, ...]
    repeat: int = 1
    swap: tuple[int, ...] | None = None
    rotations: tuple[Rotation, ...] = ()
    parts: tuple[Part, ...] = ()
    prints: bool = False
    weight: int = 1  # what each kernel adds to a session's backlog

    @property
    def running(self) -> list[Step]:
        """The steps that have any work."""
        return [step for step in self.steps if self.repeat and 0 not in step.global_size]

    @property
    def ranges(self) -> Hashable:
        """A key of its builds and their sizes, which is all that a driver's compiling depends on."""
        return *[(*[source.digest for source in step.sources], *step[1:5]) for step in self.steps], self.parts

    @property
    def pipelined(self) -> bool:
        return len({part.device for part in self.parts}) < len(self.parts)

    @property
    def images(self) -> set[int]:
        """The slots that some step takes as an image."""
        return {arg.value.slot for step in self.steps for arg in step.args if arg.kind == "image"}

    @property
    def takes_pyopencl_images(self) -> bool:
        return any([step.takes_pyopencl_images for step in self.steps])

    def touched(self, how: str) -> set[int]:
        """The slots of the parameters in a set of KernelFacts: "reads", "reads_input" or "writes"."""
        return {
            arg.slot
            for step in self.steps
            for arg in step.args
            if arg.slot is not None and (step.facts is None or arg.name in getattr(step.facts, how))
        }

    @property
    def modified(self) -> set[int]:
        """The slots that can really change, of those that count as written."""
        return {slot for slot in (*self.touched("writes"), *(self.swap or ())) if self.slots[slot].written}

    @property
    def slices_need_proof(self) -> bool:
        """Whether it is divided, and only bounds checks can tell that each part keeps to its own slices."""
        return len(self.parts) > 1 and not all(
            arg.name in step.known.elementwise and len(step.global_size) == 1 and slot.stride == slot.itemsize
            for step in self.steps
            for arg in step.args
            if arg.slot is not None and (slot := self.slots[arg.slot]).stride is not None
        )

    @property
    def values(self) -> tuple[Any, ...]:
        """The scalars of all steps, flat: a parameter's index, its bytes, the next index, and so on."""
        pairs = [
            (index, arg.value) for step in self.steps for index, arg in enumerate(step.args) if arg.kind == "value"
        ]
        return tuple([each for pair in pairs for each in pair])

    @property
    def scalars(self) -> list[tuple[int, Step, Param]]:
        """Each scalar parameter, with the position of its bytes in `values`."""
        found = [
            (step, param)
            for step in self.steps
            for param, arg in zip(step.known.params, step.args, strict=False)
            if arg.kind == "value"
        ]
        return [(2 * number + 1, step, param) for number, (step, param) in enumerate(found)]

    def with_values(self, values: Sequence[Any]) -> Plan:
        """The same plan with other scalars, in the form of `values`."""
        data = iter(values[1::2])
        return self._replace(
            steps=tuple(
                step._replace(args=tuple(a._replace(value=next(data)) if a.kind == "value" else a for a in step.args))
                for step in self.steps
            )
        )

    def shares(self, devices: int) -> tuple[float, ...]:
        """The fraction of the range that each device has."""
        shares = [0.0 if self.parts or index else 1.0 for index in range(devices)]
        for part in self.parts:
            shares[part.device] += part.stop - part.start
        return tuple([share / sum(shares) for share in shares])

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
