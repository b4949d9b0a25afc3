"""Refuses `m[i], m[j] = m[j], m[i]` where rows are views, since the second assignment would find row `i` overwritten.

NumPy's `shuffle` swaps in this way the rows of anything that is not its own array, and no hook tells an array of it.
"""

from __future__ import annotations

import sys
from typing import Any

from clmagic.errors import BindingError


class RowSwaps:
    """It remembers the last two rows that were taken from one array as views, each with its index."""

    def __init__(self) -> None:
        self._taken: list[tuple[int, Any]] = []

    def note(self, index: int, row: Any) -> None:
        self._taken = [*self._taken[-1:], (index, row)]

    def check_assignment(self, index: int, value: Any) -> None:
        """A swap has taken `value`, and then the row that it is about to overwrite, and it still holds that row."""
        taken, self._taken = self._taken, []
        if len(taken) < 2 or taken[0][1] is not value or not taken[0][0] != index == taken[1][0]:
            return
        if sys.getrefcount(taken[1][1]) > 2:  # `taken` has one reference, and this call has another.
            raise BindingError(
                f"Row {index} would be overwritten by row {taken[0][0]} while a view of it is in use, as in "
                "`rng.shuffle(m)` or `m[i], m[j] = m[j], m[i]`. That would lose the row, so nothing was changed.\n"
                "To shuffle:  m[:] = rng.permutation(m)\nTo swap:  m[[i, j]] = m[[j, i]]\n"
                "To overwrite the row:  m[i] = m[j].copy()"
            )
