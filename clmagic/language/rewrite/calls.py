"""Rewrites calls. The user's functions are handed bounds, and a built-in runs only if what it touches is in range."""

from __future__ import annotations

from collections.abc import Callable, Mapping

from clmagic.language.analysis import builtins, samplers
from clmagic.language.analysis.builtins import Kind, Touch, builtin
from clmagic.language.analysis.syntax import is_pointer, pointee, variable_named
from clmagic.language.read.parsing import Unreadable
from clmagic.language.read.tree import Node, Type
from clmagic.language.rewrite import uses
from clmagic.language.rewrite.frame import Frame, address_of
from clmagic.language.rewrite.pointers import Bounded, Pointers
from clmagic.language.rewrite.report import Aligned
from clmagic.language.rewrite.syntax import sequence


def checked_name(function: Node) -> str:
    """Return the name of a function's checked copy.

    The user's own declaration stays, for `sizeof f(x)` and the like.
    """
    return f"clmagic_checked_{function.name}"


def limits_type(kernel: Node) -> str:
    return f"clmagic_limits_{kernel.name}"


def pointer_parameters(function: Node) -> list[Node]:
    return [parameter for parameter in function.parameters if parameter.type.kind == "pointer"]


def can_be_helper(function: Node) -> bool:
    """Return whether a function can have a checked copy.

    A kernel with its own __local or __constant variables cannot.
    """
    return not any([node.kind == "variable" and node.type.space in ("local", "constant") for node in function.walk()])


class Calls:
    """Rewrites the calls in one function.

    `rewritten` says of each function seen so far whether it has a checked copy.
    """

    def __init__(
        self, frame: Frame, value: Callable[[Node], str], pointers: Pointers, rewritten: Mapping[Node, bool]
    ) -> None:
        self._frame, self._value, self._pointers, self._rewritten = frame, value, pointers, rewritten

    def user(self, call: Node) -> Bounded:
        frame, function = self._frame, call.declaration
        assert function
        if function not in self._rewritten:
            frame.gap("recursion", call)
        if not self._rewritten.get(function, True):
            return Bounded(self._plain(call), "CLMAGIC_UNCHECKED")
        if function.is_kernel and not can_be_helper(function):
            return self._kernel(call, function)
        setup, arguments, bounds, ranges = [], [], [], []
        for argument, parameter in zip(call.children, function.parameters, strict=False):
            if parameter.type.kind == "sampler":
                ranges.append(frame.sampler_range(argument))
            if parameter.type.kind != "pointer":
                arguments.append(self._value(argument))
                continue
            pointer = self._pointers.pointer(argument)
            if not pointer.is_settled:
                held = frame.hold(pointer.text, argument.type if is_pointer(argument.type) else parameter.type)
                setup += held.setup
                pointer = pointer._replace(text=held.text)
            arguments.append(pointer.text)
            bounds.append(pointer.bounds)
        result = frame.bounds() if function.type.kind == "pointer" else ""
        extra = [frame.state(), *bounds, *ranges, *([f"&{result}"] if result else [])]
        text = f"{checked_name(function)}({', '.join([*arguments, *extra])})"
        return Bounded(sequence(*setup, text) if setup else text, result, is_settled=False)

    def builtin(self, call: Node) -> str:
        """Rewrite a call of a function that the source does not define."""
        touches = builtins.touches(call)
        if call.declaration and not call.name.startswith("__builtin"):
            self._frame.gap(f"a call of `{call.name}`, which has no body,", call)
        elif call.name in ("__builtin_trap", "__builtin_unreachable", "__builtin_debugtrap"):
            self._frame.gap(f"`{call.name}`", call)
        elif builtin(call).kind is Kind.COPY:
            return self._copy(call)
        elif builtin(call).kind is Kind.WAIT:
            return self._wait(call)
        elif lengths := builtins.image_lengths(call):
            return self._pixel(call, lengths)
        elif builtins.is_sampled(call) and not samplers.clamps(call.children[1]):
            lengths = builtins.image_extent(call.children[0].type.name)
            # A sampler always clamps the layer.
            return self._pixel(call, [each for each in lengths if each != "get_image_array_size"])
        elif self._frame.hooks.watches and builtin(call).kind is Kind.PIXEL and builtin(call).reads:
            return self._pixel(call, [])
        elif builtin(call).kind in (Kind.BARRIER, Kind.FENCE):
            return f"{call.name}({', '.join([self.flags(call), *map(self._value, call.children[1:])])})"
        elif touches is None:
            self._frame.gap(f"a pointer passed to `{call.name}`", call)
        elif touches := [
            touch for touch in touches if self._is_watched(call, touch.pointer) or not _is_plainly_inside(call, touch)
        ]:
            return self._touching(call, touches)
        return self._plain(call)

    def flags(self, call: Node) -> str:
        """Rewrite the first argument of a barrier or a fence, so that it also runs the instruments' hooks."""
        frame, text = self._frame, self._value(call.children[0])
        hook = "barrier" if builtin(call).kind is Kind.BARRIER else "fence"
        if not frame.hooks.has(hook):
            return text
        if call.children[0].value is not None:  # Some compilers need the flags to stay a constant.
            return sequence(*frame.hooks.added(hook, frame, call, f"({text})"), text)
        flags = frame.declare("uint {};")
        return sequence(f"{flags} = {text}", *frame.hooks.added(hook, frame, call, flags), flags)

    def _is_watched(self, call: Node, position: int) -> bool:
        return bool(self._frame.hooks.watchers(pointee(call.children[position].converted).space))

    def _plain(self, call: Node) -> str:
        return f"{call.name}({', '.join([self._value(argument) for argument in call.children])})"

    def _kernel(self, call: Node, kernel: Node) -> Bounded:
        """Rewrite a call of a kernel that can have no checked copy.

        It is called itself, with limits that allow everything.
        """
        self._frame.gap(f"a call of the kernel `{kernel.name}`, which has __local or __constant variables,", call)
        if self._frame.hooks.members:
            raise Unreadable(f"it calls the kernel `{kernel.name}`, which has __local or __constant variables")
        state = self._frame.state()
        limits = ", ".join(
            [f"{state}->serial", "0", *["1ul << 63, ULONG_MAX, 1u << 31, UINT_MAX"] * len(pointer_parameters(kernel))]
        )
        arguments = [*map(self._value, call.children), f"{state}->report", f"({limits_type(kernel)}){{{limits}}}"]
        return Bounded(f"{kernel.name}({', '.join(arguments)})", "")

    def _arguments(self, call: Node) -> tuple[list[str], list[str], dict[int, str]]:
        """Evaluate each argument once. Return the setup, the arguments, and the bounds of those that are pointers."""
        setup, arguments, bounds = [], [], {}
        for position, argument in enumerate(call.children):
            if is_pointer(argument.type):
                pointer = self._pointers.pointer(argument)
                text, bounds[position] = pointer.text, pointer.bounds
            else:
                text = self._value(argument)
            is_plain = argument.bare.kind == "name" and text == self._frame.parsed.text_of(argument)
            if argument.value is None and not is_plain and argument.converted.kind not in ("image", "sampler"):
                held = self._frame.hold(text, argument.type)
                setup += held.setup
                text = held.text
            arguments.append(text)
        return setup, arguments, bounds

    def _touching(self, call: Node, touches: list[Touch]) -> str:
        frame = self._frame
        setup, arguments, bounds = self._arguments(call)
        conditions, told = [], []
        inside = frame.declare("bool {};") if frame.hooks.watches else ""
        for touch in touches:
            element = pointee(call.children[touch.pointer].converted)
            space, start = element.space, address_of(arguments[touch.pointer], element.space)
            index = None if touch.offset is None else call.children[touch.offset]
            # Add as integers, since a compiler may assume that a sum of pointers does not wrap.
            if touch.offset is not None:
                start = f"{start} + (size_t)({arguments[touch.offset]}) * {touch.stride * element.size}"
            kind = "write" if touch.writes else "read"
            site = frame.catalogue.site(call, kind, space=space, index=index)
            own = bounds.get(touch.pointer, "CLMAGIC_NULL")
            where = f"{own}, {start}, {touch.nbytes}"
            conditions.append(f"clmagic_inside({frame.state('bounds')}, {where}, {touch.writes:d}, {site})")
            conditions += frame.alignment_check(
                call, kind, space, f"{own}, {start}", _aligned(call, element, touch.align)
            )
            if self._is_watched(call, touch.pointer):
                use = uses.through_pointer(frame, call, call.children[touch.pointer], own, start, touch.nbytes, inside)
                use = use._replace(
                    writes=touch.writes,
                    is_atomic=touch.pointer == 0 and builtins.is_atomic(call),
                    value=arguments[0] if builtin(call).kind is Kind.TRANSFER and touch.writes else None,
                )
                told += frame.hooks.access(frame, use)
        return self._guarded(call, arguments, setup, conditions, inside, told)

    def _guarded(
        self, call: Node, arguments: list[str], setup: list[str], conditions: list[str], inside: str, told: list[str]
    ) -> str:
        """Return C that makes the call only under these conditions.

        The hooks in `told` see them as the flag `inside`.
        """
        condition = f"({' & '.join(conditions) or 'true'})"
        if inside:
            setup, condition = [*setup, f"{inside} = {condition}", *told], inside
        return sequence(*setup, self._frame.either(condition, f"{call.name}({', '.join(arguments)})", call.type))

    def _copy(self, call: Node) -> str:
        """Rewrite an asynchronous copy.

        The whole group makes the call in any case, but a stray copy moves no elements.
        """
        frame = self._frame
        setup, arguments, bounds = self._arguments(call)
        count = frame.variable(Type("scalar", "size_t"))
        setup.append(f"{count} = {arguments[2]}")
        told = []
        for position, kind in ((1, "read"), (0, "write")):
            pointer, space = arguments[position], pointee(call.children[position].converted).space
            stride = arguments[3] if len(arguments) == 5 and space != "local" else "1"
            own = bounds.get(position, "CLMAGIC_NULL")
            where = f"{own}, {address_of(pointer, space)}, {count}, {stride}"
            site = frame.catalogue.site(call, kind, space=space)
            size = pointee(call.children[position].converted).size
            setup.append(f"{count} = clmagic_copied({frame.state('bounds')}, {where}, {size}, {1 - position}, {site})")
            element = pointee(call.children[position].converted)
            aligned = Aligned(element.name, element.align)
            for test in frame.alignment_check(call, kind, space, f"{own}, {address_of(pointer, space)}", aligned):
                setup.append(f"{count} = {count} && {test} ? {count} : 0")
            if frame.hooks.watches:
                start, inside = address_of(pointer, space), f"({count} != 0)"
                use = uses.through_pointer(frame, call, call.children[position], own, start, size, inside)
                use = use._replace(writes=not position, elements=count, stride=f"((ulong)({stride}) * {size})")
                told += frame.hooks.access(frame, use)
        return sequence(*setup, *told, f"{call.name}({', '.join([*arguments[:2], count, *arguments[3:]])})")

    def _wait(self, call: Node) -> str:
        setup, (count, events), bounds = self._arguments(call)
        space = pointee(call.children[1].converted).space
        site = self._frame.catalogue.site(call, "read", space=space)
        where = f"{bounds.get(1, 'CLMAGIC_NULL')}, {address_of(events, space)}, {count}, 1, sizeof(event_t)"
        count = f"(int)clmagic_copied({self._frame.state('bounds')}, {where}, 0, {site})"
        return sequence(*setup, f"wait_group_events({count}, {events})")

    def _pixel(self, call: Node, lengths: list[str]) -> str:
        """Rewrite a read or a write of an image, to be made only if its coordinates are below these `lengths`."""
        frame, image, position = self._frame, call.children[0], 2 if builtins.is_sampled(call) else 1
        coordinates = call.children[position]
        sampled = ("int" if coordinates.converted.is_integer else "float") if builtins.is_sampled(call) else None
        setup, arguments, _ = self._arguments(call)
        array = uses.image_array(frame, image)
        kind = "write" if builtin(call).writes else "read"
        conditions = []
        for axis, length in enumerate(lengths):
            index = f"({arguments[position]}).s{axis}" if coordinates.type.kind == "vector" else arguments[position]
            site = frame.catalogue.site(call, kind, space="image", array=array, axis=axis, sampled=sampled)
            where = f"{frame.state('bounds')}, {index}, {length}({arguments[0]})"
            if sampled:
                conditions.append(f"clmagic_{sampled}_sample({where}, {frame.sampler_range(call.children[1])}, {site})")
            else:
                conditions.append(f"clmagic_pixel({where}, {site})")
        inside, told = "", []
        if frame.hooks.watches:
            inside, extent = frame.declare("bool {};"), builtins.image_extent(image.type.name)
            told = frame.hooks.access(frame, uses.of_pixel(frame, call, arguments, extent, inside))
        return self._guarded(call, arguments, setup, conditions, inside, told)


def _aligned(call: Node, target: Type, nbytes: int) -> Aligned:
    """Say whether a built-in needs this alignment because of the type that it points to, or for its own reasons."""
    return Aligned(target.name if nbytes == target.align else call.name, nbytes)


def _is_plainly_inside(call: Node, touch: Touch) -> bool:
    """Return whether the pointer is `&variable`, and no more than that variable is touched."""
    pointer = call.children[touch.pointer].bare
    if touch.offset is not None or pointer.kind != "unary" or pointer.operator != "&":
        return False
    variable = variable_named(pointer.children[0])
    return variable is not None and variable.type.size >= touch.nbytes
