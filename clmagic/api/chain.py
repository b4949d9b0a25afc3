"""Several kernels on one array, as `ClArray.compute` runs them."""

from __future__ import annotations

import inspect
import time
from collections.abc import Sequence
from typing import Any

from clmagic import text
from clmagic.api import program
from clmagic.api.launch import Launch, bind_values, calls_of, start
from clmagic.api.program import Kernel
from clmagic.binding import binder, geometry, options
from clmagic.errors import BindingError, LaunchError
from clmagic.execute.run import Run
from clmagic.guard.launch import GuardedLaunch

_OPTIONS = [name for name, p in inspect.signature(Kernel.over).parameters.items() if p.kind == p.KEYWORD_ONLY]


def compute(kernels: Any, global_size: object, local: object, args: Sequence[Any], chosen: dict[str, Any]) -> Run:
    began = time.perf_counter()
    for name in chosen:
        if name not in _OPTIONS:
            raise LaunchError(f"`compute` has no option `{name}`; there are {text.names(_OPTIONS)}.")
    found = _find(kernels)
    device, offset, round_up = (chosen.pop(name, None) for name in ("device", "offset", "round_up"))
    checked = options.read([kernel.signature for kernel in found], **chosen)
    steps = [(kernel, geometry.read(kernel.signature, global_size, local, offset, bool(round_up))) for kernel in found]
    values = []
    for kernel in found:
        wanted = sum(param.name != checked.counter for param in kernel.params)
        values.append(binder.by_name(kernel.name, kernel.params, args[: max(wanted, 1)], {}, checked.counter))
    if len(args) > (most := max(map(len, values))):
        raise BindingError(
            f"`others` has {text.count(len(args) - 1, 'value')}, but no kernel takes more than {most - 1}. "
            "Drop the rest."
        )
    binding = bind_values(calls_of(Launch(steps, checked, device)), values)
    return start(GuardedLaunch(binding), binding, began)


def _find(kernels: Any) -> list[Kernel]:
    found = []
    for item in kernels if isinstance(kernels, list | tuple) else [kernels]:
        if isinstance(item, Kernel):
            found.append(item)
        elif not isinstance(item, str):
            raise LaunchError(f"`compute` takes Kernels or their names, not {text.brief(item)}.")
        else:
            for name in item.replace(",", " ").split():
                if name not in program.latest:
                    raise LaunchError(
                        f"No kernel `{name}` has been built.{text.near(name, program.latest) or ' Build it first.'}"
                    )
                found.append(program.latest[name])
    if not found:
        raise LaunchError('`compute` was given no kernel. Name some, as in x.compute("add mul", n).')
    return found
