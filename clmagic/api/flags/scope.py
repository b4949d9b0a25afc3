"""The notebook's variables, as flags and parameters see them."""

from __future__ import annotations

import builtins
import functools
import keyword
import re
from collections.abc import Mapping
from types import CodeType
from typing import Any

from clmagic import text
from clmagic.api.flags import grammar
from clmagic.errors import ClError, LaunchError, amend

_IPYTHONS_OWN = re.compile(r"_+|_i+\d*|_\d+|_[iod]h|__\w+__")
_LATER = dict.fromkeys(("local_size", "num_groups"), "needs `-l`")


@functools.lru_cache(maxsize=512)
def _compiled(expression: str) -> CodeType:
    return compile(expression.strip(), "<flag>", "eval")


class Scope:
    """The names that flags can use.

    Those in `extra`, such as `local_size`, and a calling function's `local` ones hide the notebook's `variables`.
    `hidden` has the variables that IPython made for itself.
    """

    def __init__(
        self,
        variables: dict[str, Any],
        hidden: Mapping[str, Any],
        extra: Mapping[str, Any] | None = None,
        local: Mapping[str, Any] | None = None,
    ) -> None:
        self._local = {} if local is None or local is variables else local
        self.variables, self._hidden, self._extra = (
            variables,
            hidden,
            {**self._local, **extra} if extra else self._local,
        )

    def with_names(self, names: Mapping[str, Any]) -> Scope:
        return Scope(self.variables, self._hidden, {**self._extra, **names}, self._local)

    def check_assignable(self, name: str) -> None:
        if name in self._local:
            raise LaunchError(
                f"`-o {name}` would make a global, since a magic cannot assign to the function's own `{name}`.\n"
                f"Make `{name}` an array yourself, and drop the `-o`."
            )

    def __contains__(self, name: str) -> bool:
        """Tell whether the user has a variable of that name."""
        if name in self._extra:
            return True
        if name not in self.variables or _IPYTHONS_OWN.fullmatch(name):
            return False
        return name not in self._hidden or self._hidden[name] is not self.variables[name]

    def __getitem__(self, name: str) -> Any:
        return self._extra[name] if name in self._extra else self.variables[name]

    def get(self, name: str) -> Any:
        return self._extra.get(name, self.variables.get(name))

    def names(self) -> list[str]:
        return [name for name in (*self._extra, *self.variables) if isinstance(name, str) and name in self]

    def is_reserved(self, name: str) -> bool:
        """Tell whether Python or IPython needs the name."""
        return name not in self and (name in self.variables or keyword.iskeyword(name) or hasattr(builtins, name))

    def evaluate(self, expression: str, flag: str, failure: type[ClError] = LaunchError) -> Any:
        """Evaluate a Python expression. An error message says that it stands in `flag`, such as "-g"."""
        try:
            return eval(_compiled(expression), {**self.variables, **self._extra} if self._extra else self.variables)
        except Exception as error:
            shown = expression if len(expression) <= 80 else expression[:79] + "…"
            if isinstance(error, NameError) and error.name:
                reason = f"`{error.name}` {_LATER.get(error.name, 'is not defined')}."
                if error.name in _LATER and not flag.startswith(("-a", "-o")):
                    reason = f"`{error.name}` is known only to `-a` and `-o`."
                reason += "" if error.name in _LATER else text.near(error.name, self.names())
                reason += f" Flags see a macro only if `-D {error.name}=...` sets it." * error.name.isupper()
            elif isinstance(error, SyntaxError):
                reason = f"it is not a Python expression ({error.msg})."
            else:
                reason = f"{type(error).__name__}: {error}"
            hint = grammar.stray_hint(expression) if isinstance(error, NameError | SyntaxError) else ""
            if isinstance(error, SyntaxError) and re.match(r"\s*(\$|\{\w+\})", expression):
                hint = " Name variables plainly here, without $."
            elif isinstance(error, SyntaxError) and re.search(r"\s\w+=(?!=)", expression):
                hint = " Put a comma before each further `name=`."
            raise failure(f"`{shown}` in `{flag}` cannot be evaluated: {reason}{hint}") from None

    def value_of(self, flags: grammar.ParsedFlags, name: str, default: object = None) -> Any:
        """Return the value of a flag that takes one expression."""
        expression = flags.one(name)
        return default if expression is None else self.evaluate(expression, f"--{name}")

    def expand(self, value: str, flag: str, filled: dict[str, str] | None = None) -> str:
        """Fill in each `$name` and `{expr}`. `filled` receives the text that each of them gave."""

        def fill(expression: str) -> str:
            words = grammar.as_text(self.evaluate(expression, flag))
            if filled is not None:
                filled[expression] = words
            return words

        try:
            return grammar.expand(value, fill)
        except LaunchError as error:
            amend(error, *[grammar.BRACES] * ("{" in value))
            raise
