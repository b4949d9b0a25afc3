"""Now `clmagic.api.flags.scope`."""

from clmagic.api.flags.scope import Scope

__all__ = ["Scope"]
