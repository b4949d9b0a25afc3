"""Decides which arrays need shadow memory, and how many bytes each word of it stands for."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import NamedTuple

from clmagic.instruments.races import idioms
from clmagic.instruments.races.reach import Reach
from clmagic.language.facts import MAX_ALIGNMENT
from clmagic.language.read.tree import Node
from clmagic.language.rewrite.hooks import Use


class Shadow(NamedTuple):
    """An array's shadow.

    If the kernel sets only some lanes of its vectors, it has a second, `for_lanes`, of whole vectors.
    """

    array: Node
    for_lanes: bool = False


def pieces(
    kernel: Node, reach: Reach, uses: Sequence[Use], aliases: Sequence[Collection[str]], apart: Collection[str]
) -> dict[Shadow, int]:
    """Return the bytes of a piece, for each shadow. Arrays that share an access, or their memory, are cut alike."""
    same = [[each for each in kernel.parameters if each.name in names] for names in aliases]
    written = {array for use in uses if use.writes for array in reach.arrays(use)}
    written |= {array for arrays in same if written.intersection(arrays) for array in arrays}
    written = {each for each in written if each.name not in apart}
    needy = {array for array, space in reach.spaces.items() if array in written or space == "local"}
    together = [([Shadow(each, lanes) for each in arrays], MAX_ALIGNMENT) for arrays in same for lanes in (False, True)]
    found: dict[Shadow, int] = {}
    for use in uses:
        for for_lanes, size in ((False, idioms.piece_bytes(use)), (True, idioms.vector_bytes(use))):
            shadows = [Shadow(array, for_lanes) for array in reach.arrays(use) if size and array in needy]
            found |= dict.fromkeys(shadows, MAX_ALIGNMENT)
            together.append((shadows, size))
    before = None
    while found != before:
        before = dict(found)
        for shadows, most in together:
            shadows = [shadow for shadow in shadows if shadow in found]
            found |= dict.fromkeys(shadows, min([most, *map(found.__getitem__, shadows)]))
    return found
