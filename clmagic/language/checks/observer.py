"""The extension point of the rewriter: an observer adds its own C to a checked build, and is told what the kernel does.

`add_checks(parsed, observer)` calls these methods as it rewrites, and each returns C. That C can use `clmagic`, a
pointer to the work-item's state, once `frame.state()` has been called; `frame.declare` gives it variables, and
`frame.catalogue.site` a place in the user's source. Bounds checks and the stop flag stay in force.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from clmagic.language.checks.catalogue import Catalogue
from clmagic.language.checks.frame import Frame
from clmagic.language.tree import Node

SHARED_SPACES = ("global", "constant", "local", "generic")


class Use(NamedTuple):
    """One read or write of memory that is not private. Each string but `space` is C with no side effects.

    `node` is the subscript, member, swizzle, `*p`, variable's name or call of a built-in. `space` is one of
    SHARED_SPACES, or "image". Behind a generic pointer there may be a private array after all. `root` is the
    pointer that is followed, or else the name of the variable or image.

    `array` is a number in `CheckedSource.arrays`: a kernel's parameter or a whole variable, never a field. It is 0
    or 1 for a pointer that leads into none. The use covers `nbytes`, from `offset` bytes into that array. Where a
    swizzle such as `.xz` leaves holes, `parts` has each run of bytes, as (bytes after `offset`, length). Nothing is
    touched unless `inside` holds, and then the offset means nothing. `address` is that of its first byte, as a number.

    An atomic function is one use, which `writes` unless it only loads. `value` is a private variable or a constant
    with what is stored, where that is known beforehand.

    Every work-item is told of an asynchronous copy, though the group makes it once: it has `elements`
    of `nbytes` each, which lie `stride` bytes apart. In an image, `offset` counts pixels and `nbytes` is 1; a sampler's
    coordinates are taken as pixels, and clamped.
    """

    node: Node
    root: Node
    space: str
    writes: bool
    array: str
    offset: str
    nbytes: int
    inside: str
    parts: tuple[tuple[int, int], ...] = ()
    is_atomic: bool = False
    value: str | None = None
    elements: str | None = None
    stride: str | None = None
    address: str = "0"


class Observer:
    """This one adds nothing. An instance serves for one call of `add_checks`."""

    watches = False  # whether `access`, `barrier` and `fence` are called. No check is then hoisted out of a loop.
    sees_repeats = False  # whether a read that a `?:` repeats from its condition is made again: see repeats.py
    fields: Sequence[str] = ()  # of the state, such as "uint reads;". They start unset.
    parameters: Sequence[str] = ()  # of each kernel, after the two that checks add, such as "__global uint *counts"

    def runtime(self, catalogue: Catalogue) -> list[str]:
        """Lines that go between the checks' runtime and the user's source. It is called last."""
        return []

    def begin(self, frame: Frame) -> list[str]:
        """A kernel's first statements, asked for once its body and its callees have been rewritten.

        Every work-item runs them, even in a launch that is skipped, and before the user's variables are declared.
        """
        return []

    def end(self, frame: Frame) -> list[str]:
        """A kernel's last statements. Every work-item runs them, even after a `return`, a fault or a stop."""
        return []

    def access(self, frame: Frame, use: Use) -> list[str]:
        """Expressions to evaluate just before a use. `a[i] += x` and `a[i]++` are a read, and then a write.

        The compiler folds a `__constant` integer's name, which is therefore no use.
        """
        return []

    def barrier(self, frame: Frame, call: Node, flags: str) -> list[str]:
        """Expressions to evaluate just before one of the user's barriers."""
        return []

    def fence(self, frame: Frame, call: Node, flags: str) -> list[str]:
        """Expressions to evaluate just before `mem_fence` or one of its kind."""
        return []

    def expression(self, frame: Frame, node: Node, text: str) -> str:
        """What takes the place of `text`: an operator, cast or call that gives neither a constant nor a pointer.

        A compiler fuses a product and a sum only if nothing but parentheses comes between them.
        """
        return text

    def condition(self, frame: Frame, node: Node, text: str) -> str:
        """What takes the place of a scalar condition, unless constant. `node.parent` is the if, loop, switch or ?:."""
        return text

    def meets(self, function: Node) -> bool:
        """Whether a function with barriers is to be rewritten as meetings.py says.

        It then needs the next two methods, a macro CLMAGIC_PER_ITEM(variable) that hides a value from the compiler, and
        clmagic_single_loop(), which keeps the compiler from copying the loop around it.
        """
        return False

    def meeting_point(self, frame: Frame, call: Node) -> int:
        """A new number above 0, for a place at which the group must meet."""
        raise NotImplementedError

    def meet(self, frame: Frame, point: str) -> str:
        """A barrier that gives `point` if the whole group has come from there, and otherwise 0. The end is point 0."""
        raise NotImplementedError
