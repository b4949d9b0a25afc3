"""Defines the hooks by which an instrument adds its own OpenCL C to a checked build.

The rewriter calls a hook at each place of its kind in the source, and puts the C that the hook returns there. That C
can use `clmagic`, a pointer to the work-item's state, by way of `frame.state()`. `frame.declare` gives it variables,
and `frame.parsed.place` finds a node in the user's source. The bounds checks and the stop flag stay in force.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from clmagic.language.read.tree import Node

if TYPE_CHECKING:  # These load libclang, which only a worker should do.
    from clmagic.language.read.parsing import Parsed
    from clmagic.language.rewrite.catalogue import Catalogue
    from clmagic.language.rewrite.frame import Frame
    from clmagic.language.rewrite.report import CheckedSource

SHARED_SPACES = ("global", "constant", "local", "generic")


class Use(NamedTuple):
    """One read or write of memory. Each string but `space` is C with no side effects.

    `node` is the subscript, member, swizzle, `*p`, variable's name or call of a built-in. `space` is an address
    space, or "image". A generic pointer may lead to a private array. `root` is the pointer that is followed, or else
    the name of the variable or image.

    `array` is a number in `CheckedSource.arrays`: a kernel's parameter or a whole variable, never a field. It is 0
    or 1 for a pointer that leads into no array. The use covers `nbytes`, from `offset` bytes into that array. Where a
    swizzle such as `.xz` leaves holes, `parts` has each run of bytes, as (bytes after `offset`, length). `address` is
    the address of its first byte, as a number. If `inside` is false, the bounds check has failed: nothing is
    touched, and the offset means nothing.

    An atomic function is one use, which `writes` unless it only loads. `value` is a private variable or a constant
    that holds what is stored, where that is known beforehand.

    Every work-item is told of an asynchronous copy, though the group makes it once. It has `elements` of `nbytes`
    each, which lie `stride` bytes apart. In an image, `offset` counts pixels and `nbytes` is 1; a sampler's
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


class Hooks:
    """The device's half of an instrument, for one kernel and the functions that it calls. By default it adds nothing.

    Hooks that return a list return C expressions, unless they say otherwise.
    """

    watches = False  # Whether `access` is called, for memory that work-items share.
    watches_private = False  # Whether it is also called for private memory behind an index, a field or a pointer.
    sees_repeats = True  # If not, a `?:` reads only once what its condition and a branch both read: see repeats.py.
    fields: Sequence[str] = ()  # These are added to the state, and start unset. An example is "uint reads;".
    parameters: Sequence[str] = ()  # These are added to the kernel. An example is "__global uint *counts".

    def __init__(self, parsed: Parsed, kernel: Node) -> None:
        """This and any hook may raise Unreadable, to say why the kernel cannot have the instrument."""

    def begin(self, frame: Frame) -> list[str]:
        """Return the kernel's first statements. They are asked for once its body and its callees have been rewritten.

        Every work-item runs them, before the user's variables are declared. They run even in a launch that only makes
        the driver compile, in which `clmagic->report->stop` is set from the start and the buffers are not there.
        """
        return []

    def end(self, frame: Frame) -> list[str]:
        """Return the kernel's last statements. Every work-item runs them, even after a `return`, a fault or a stop.

        Like `begin`, they must touch no buffer in a launch that was stopped from the start.
        """
        return []

    def statement(self, frame: Frame, node: Node) -> list[str]:
        """Return what to evaluate just before a statement.

        A block, a label and an empty statement do not count as one.
        """
        return []

    def declaration(self, frame: Frame, variable: Node) -> list[str]:
        """Return what to evaluate once a variable has been declared and initialised, or a parameter has been passed."""
        return []

    def assignment(self, frame: Frame, node: Node, value: str) -> list[str]:
        """Return what to evaluate just after an assignment, `++` or `--`. `value` is C for what was stored."""
        return []

    def update(self, frame: Frame, target: Node, old: str) -> list[str]:
        """Return what to evaluate just before `+=`, `++` or the like changes `target`. `old` is C for its value."""
        return []

    def expression(self, frame: Frame, node: Node, text: str) -> str:
        """Return what takes the place of `text`: an operator, a cast, a call, or a read of a scalar or a vector.

        It is not called for constants or pointers. A compiler fuses a product and a sum only if nothing but
        parentheses comes between them.
        """
        return text

    def condition(self, frame: Frame, node: Node, text: str) -> str:
        """Return what takes the place of a scalar condition, unless constant.

        `node.parent` is the if, loop, switch or ?:.
        """
        return text

    def access(self, frame: Frame, use: Use) -> list[str]:
        """Return what to evaluate just before a read or a write. `a[i] += x` and `a[i]++` are a read, and then a write.

        The compiler folds the name of a `__constant` integer, so that is no access.
        """
        return []

    def barrier(self, frame: Frame, call: Node, flags: str) -> list[str]:
        """Return what to evaluate just before one of the user's barriers."""
        return []

    def fence(self, frame: Frame, call: Node, flags: str) -> list[str]:
        """Return what to evaluate just before `mem_fence` or one of its kind."""
        return []

    def meets(self, function: Node) -> bool:
        """Return whether a function's barriers may diverge, so that barrier_divergence.py must rewrite it.

        That needs the next two hooks, a macro CLMAGIC_PER_ITEM(variable) that hides a value from the compiler, and
        clmagic_single_loop(), which keeps the compiler from copying the loop around it.
        """
        return False

    def meeting_point(self, frame: Frame, call: Node) -> int:
        """Return a new number above 0, for a place at which the group must meet."""
        raise NotImplementedError

    def meet(self, frame: Frame, point: str) -> str:
        """Return a barrier that gives `point` if the whole group has come from there, and otherwise 0.

        The end is point 0.
        """
        raise NotImplementedError

    def runtime(self, catalogue: Catalogue) -> list[str]:
        """Return lines of C to go before the user's source.

        They are asked for after all other C, but before `fields`.
        """
        return []

    def table(self, checks: CheckedSource) -> Any:
        """Return what the host's half must know of the finished build. It is pickled, so it must hold no Node."""
        return None


HookMaker = Callable[["Parsed", Node], Hooks]  # A subclass of Hooks is one.


class AllHooks:
    """The hooks of all the instruments that share a build, as the rewriter calls them. There may be none."""

    def __init__(self, members: Sequence[Hooks]) -> None:
        self.members = members
        self.watches = any([each.watches for each in members])
        self.sees_repeats = any([each.sees_repeats for each in members])

    def has(self, hook: str) -> bool:
        """Return whether any instrument defines this hook, so that the variables which it needs are worth declaring."""
        return any([getattr(type(each), hook) is not getattr(Hooks, hook) for each in self.members])

    def listed(self, attribute: str) -> list[str]:
        """Return the `fields` or the `parameters` of all."""
        return [line for each in self.members for line in getattr(each, attribute)]

    def added(self, hook: str, *arguments: object) -> list[str]:
        """Return what a hook that returns a list gives, for each instrument in turn."""
        return [text for each in self.members for text in getattr(each, hook)(*arguments)]

    def wrapped(self, hook: str, frame: Frame, node: Node, text: str) -> str:
        """Return `text`, after each instrument's `expression` or `condition` has replaced it."""
        for each in self.members:
            text = getattr(each, hook)(frame, node, text)
        return text

    def watchers(self, space: str) -> list[Hooks]:
        """Return the instruments that want to be told of accesses in this address space."""
        return [each for each in self.members if each.watches and (space != "private" or each.watches_private)]

    def access(self, frame: Frame, use: Use) -> list[str]:
        return [text for each in self.watchers(use.space) for text in each.access(frame, use)]

    def meeting_host(self, function: Node) -> Hooks | None:
        """Return the instrument that asks for this function's barriers to become meetings."""
        return next((each for each in self.members if each.meets(function)), None)
