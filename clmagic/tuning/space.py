"""Lists the combinations of values that a search tries, and makes the source for each."""

from __future__ import annotations

import dataclasses
import inspect
import itertools
import keyword
import math
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any

import numpy as np

from clmagic import text
from clmagic.compiler.source import Source
from clmagic.errors import LaunchError
from clmagic.language.read.lexing import names_in

Values = dict[str, Any]  # There is a value for each tuned name.
LIMIT = 100_000


def read(space: object) -> dict[str, list[Any]]:
    """Return each name's values, as plain Python numbers and strings, without repeats."""
    if not isinstance(space, Mapping) or not space:
        raise LaunchError(f'There is nothing to tune in {text.brief(space)}. Give values by name:  {{"T": [8, 16]}}')
    axes = {name: _axis(name, values) for name, values in space.items()}
    if math.prod(map(len, axes.values())) > LIMIT:
        raise LaunchError(
            f"{text.names(axes)} make more than {LIMIT:,} combinations, which is the limit. Give fewer values."
        )
    return axes


def _axis(name: object, given: Any) -> list[Any]:
    if not isinstance(name, str) or not (name.isidentifier() and name.isascii()) or keyword.iskeyword(name):
        raise LaunchError(f"{text.brief(name)} cannot be tuned: a name must suit both C and Python, as `TILE` does.")
    given = given.tolist() if isinstance(given, np.ndarray) else given
    listed = given if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    values = [value.item() if isinstance(value, np.generic) else value for value in itertools.islice(listed, LIMIT + 1)]
    if not values:
        raise LaunchError(f"`{name}` has no values to try. Give some, such as 8, 16.")
    for value in values:
        if not isinstance(value, int | float | str):
            raise LaunchError(
                f"`{name}` cannot take the value {text.brief(value)}. Give numbers, or C in quotes, such as 'float4'."
            )
    return list(dict.fromkeys(values))


def combinations(axes: Mapping[str, list[Any]], allows: Callable[[Values], object]) -> list[Values]:
    everything = [dict(zip(axes, values, strict=True)) for values in itertools.product(*axes.values())]
    if allowed := [values for values in everything if allows(values)]:
        return allowed
    raise LaunchError(
        f"The restrictions leave none of the {text.count(len(everything), 'combination')} of {text.names(axes)}. "
        "Loosen them, or add values."
    )


def check_effect(names: Iterable[str], source: Source, elsewhere: Collection[str]) -> None:
    """Refuse a name whose values would all time the same thing. `elsewhere` are those that the launch uses."""
    found = names_in(source)
    for name in set(names) - found.tested:
        if name in found.defined:
            raise LaunchError(
                f"The source has its own `#define {name}`, which would override every tuned value.\n"
                f"Remove that line, or put it between `#ifndef {name}` and `#endif`."
            )
        if name in found.variables:
            raise LaunchError(
                f"`{name}` is a variable in the source, and a tuned name is a macro, which would replace it.\n"
                f"Tune another name, and pass that:  --tune {name}_VALUE=... -a {name}={name}_VALUE"
            )
        if name not in elsewhere and not (name in found.used or found.pastes):
            near = text.near(name, [*found.used, *elsewhere])
            raise LaunchError(f"`{name}` is tuned, but neither the source nor the launch uses it.{near}")


def source_for(source: Source, values: Values) -> Source:
    """Return the source with `values` as macros, in place of any `-D` of those names.

    A name that the source never mentions is left out, so that local sizes share one build.
    """
    found = names_in(source)
    given = {name: value for name, value in values.items() if name in found.used or found.pastes}
    options = [word for word in source.options if word.partition("=")[0].removeprefix("-D") not in given]
    preamble = [line for line in source.preamble if line.split()[1] not in given]
    return dataclasses.replace(source, options=tuple(options), preamble=tuple(preamble)).with_defines(given)


def names_asked(function: Callable[..., Any], known: Collection[str], what: str) -> list[str]:
    """Return the tuned names that a function such as `lambda T, W: T * W` takes."""
    try:
        params = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        raise LaunchError(f"`{what}` is {text.brief(function)}. Give a function of tuned names:  lambda T: T") from None
    if any(param.kind is param.VAR_KEYWORD for param in params):
        return list(known)
    for param in params:
        if param.name not in known and param.default is param.empty:
            raise LaunchError(
                f"The function for `{what}` takes `{param.name}`, but the tuned names are {text.names(known)}."
                f"{text.near(param.name, known)}"
            )
    return [param.name for param in params if param.name in known]


def describe(values: Values) -> str:
    return ", ".join(f"{name}={value}" for name, value in values.items())
