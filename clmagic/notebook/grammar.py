"""Now `clmagic.api.flags.grammar`."""

from clmagic.api.flags.grammar import Parsed, assignments, sides, unquoted

__all__ = ["Parsed", "assignments", "sides", "unquoted"]
