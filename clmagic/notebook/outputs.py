"""Now `clmagic.api.flags.outputs`."""

from clmagic.api.flags.outputs import variable_for

__all__ = ["variable_for"]
