"""Works out which bytes an access touches, as the Use that an instrument is told of."""

from __future__ import annotations

import itertools

from clmagic.language.analysis.accesses import AccessPath, is_selection
from clmagic.language.analysis.builtins import builtin
from clmagic.language.analysis.syntax import pointee
from clmagic.language.read.tree import Node
from clmagic.language.rewrite.frame import Frame, address_of
from clmagic.language.rewrite.hooks import SHARED_SPACES, Use
from clmagic.language.rewrite.report import Array


def is_watched(frame: Frame, access: AccessPath) -> bool:
    is_lasting = access.through_pointer or access.root.kind == "name"
    return is_lasting and bool(frame.hooks.watchers(access.space))


def is_watched_variable(frame: Frame, node: Node) -> bool:
    """Return whether this names a variable such as a `__local int`, so that the name alone is an access."""
    is_value = node.kind == "name" and node.value is None and node.type.kind not in ("array", "sampler", "image")
    return frame.hooks.watches and is_value and node.type.space in SHARED_SPACES


def is_place(frame: Frame, node: Node) -> bool:
    return is_selection(node) or is_watched_variable(frame, node)


def through_pointer(frame: Frame, node: Node, root: Node, bounds: str, address: str, nbytes: int, inside: str) -> Use:
    """Describe a read at `address`, which is a number."""
    space = pointee(root.converted).space
    where = f"{frame.state('bounds')}, {bounds}, {address}"
    return Use(
        node, root, space, False, f"clmagic_whole({where})", f"clmagic_offset({where})", nbytes, inside, address=address
    )


def of_access(frame: Frame, access: AccessPath, bounds: str, whole: str, indices: list[str], inside: str) -> Use:
    """Describe a read of the object `whole`, or of some of its lanes. `indices` has the index of each step."""
    node, root, space = access.node, access.root, access.space
    if access.through_pointer:
        use = through_pointer(frame, node, root, bounds, address_of(f"&{whole}", space), node.type.size, inside)
    else:
        assert root.declaration
        offset = f"(ulong)({address_of(f'&{whole}', space)} - {address_of(f'&{root.name}', space)})"
        use = Use(
            node, root, space, False, str(frame.catalogue.array(root.declaration)), offset, node.type.size, inside
        )
        use = use._replace(address=address_of(f"&{whole}", space))
    steps = [(step, index) for step, index in zip(access.steps, indices, strict=True) if step.in_vector]
    if not steps:
        return use
    vector = steps[0][0].operand.type
    vector = pointee(vector) if vector.kind == "pointer" else vector
    size = pointee(vector).size
    lanes = list(range(vector.size // size))
    for step, index in steps:
        if step.name:
            lanes = swizzled(lanes, step.name)
        elif len(steps) == 1:
            return _moved(use, f"{index} * {size}")
    lanes = sorted(set(lanes))
    runs = [[lane for _, lane in run] for _, run in itertools.groupby(enumerate(lanes), lambda pair: pair[1] - pair[0])]
    return _moved(use, str(lanes[0] * size))._replace(
        nbytes=(lanes[-1] + 1 - lanes[0]) * size,
        parts=tuple([((run[0] - lanes[0]) * size, len(run) * size) for run in runs]) if len(runs) > 1 else (),
    )


def _moved(use: Use, nbytes: str) -> Use:
    return use._replace(offset=f"({use.offset} + {nbytes})", address=f"({use.address} + {nbytes})")


def of_pixel(frame: Frame, call: Node, arguments: list[str], lengths: list[str], inside: str) -> Use:
    """Describe a use by `read_image` or `write_image`. `lengths` are the functions that give the image's extent."""
    writes = builtin(call).writes
    position = 1 if writes else len(arguments) - 1
    offset = "0"
    for axis, length in reversed(list(enumerate(lengths))):
        is_vector = call.children[position].type.kind == "vector"
        index, extent = f"({arguments[position]}){f'.s{axis}' * is_vector}", f"(int){length}({arguments[0]})"
        offset = f"({offset} * (ulong){extent} + clamp((int){index}, 0, {extent} - 1))"
    number = frame.catalogue.number(image_array(frame, call.children[0]))
    return Use(
        call, call.children[0], "image", writes, str(number), offset, 1, inside, value=arguments[-1] if writes else None
    )


def image_array(frame: Frame, image: Node) -> Array:
    name = frame.catalogue.name_of(image)
    return Array(name, "image", parameter=name if frame.survey.function.is_kernel else None)


def swizzled(lanes: list[int], name: str) -> list[int]:
    lanes = lanes + lanes[-1:] * (len(lanes) == 3)
    half = len(lanes) // 2
    if halves := {"lo": lanes[:half], "hi": lanes[half:], "even": lanes[::2], "odd": lanes[1::2]}.get(name):
        return halves
    if name[0] in "sS":
        return [lanes[int(digit, 16)] for digit in name[1:]]
    return [lanes["xyzwrgba".index(letter) % 4] for letter in name]
