"""Now `clmagic.api.flags.arguments`."""

from clmagic.api.flags.arguments import binding_of, selector_of

__all__ = ["binding_of", "selector_of"]
