"""Counts of a launch's accesses."""

from clmagic.binding.request import Binding


class Trace: ...


def take_trace(binding: Binding) -> Trace:
    raise NotImplementedError
