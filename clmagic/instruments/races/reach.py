"""Finds which of a kernel's arrays each use of memory may touch."""

from __future__ import annotations

from clmagic.language.analysis.pointers import Targets
from clmagic.language.read.tree import Node
from clmagic.language.rewrite.hooks import Use


class Reach(Targets):
    def arrays(self, use: Use) -> list[Node]:
        if use.array.isdigit() and use.space != "image":  # It is a use of the variable, even if that holds a pointer.
            return [array for array in self.spaces if array is use.root.declaration]
        return self.of(use.root, use.space)
