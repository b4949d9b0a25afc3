"""Several kernels on one array, as `ClArray.compute` runs them."""

from __future__ import annotations

import inspect
import sys
import time
from collections.abc import Sequence
from typing import Any

from clmagic import text
from clmagic.api import program
from clmagic.api.launch import announce
from clmagic.api.program import Kernel
from clmagic.binding import binder as binding
from clmagic.binding import geometry, options
from clmagic.binding.binder import Call
from clmagic.binding.job import prepare
from clmagic.errors import BindingError, LaunchError
from clmagic.execute.run import Run
from clmagic.runtime.selection import resolve

_OPTIONS = [name for name, p in inspect.signature(Kernel.over).parameters.items() if p.kind == p.KEYWORD_ONLY]


def compute(kernels: Any, global_size: object, local: object, args: Sequence[Any], chosen: dict[str, Any]) -> Run:
    began, caller = time.perf_counter(), sys._getframe(2)
    for name in chosen:
        if name not in _OPTIONS:
            raise LaunchError(f"`compute` has no option `{name}`; there are {text.names(_OPTIONS)}.")
    found = _find(kernels)
    device, offset, round_up = (chosen.pop(name, None) for name in ("device", "offset", "round_up"))
    sessions = found[0].program._sessions() if device is None else resolve(device)
    checked = options.read([kernel._signature for kernel in found], **chosen)
    calls = []
    for kernel in found:
        signatures = kernel.program._signatures(kernel.name, sessions)
        wanted = sum(param.name != checked.counter for param in kernel.params)
        values = binding.by_name(signatures[0], args[: max(wanted, 1)], {}, checked.counter)
        sizes = geometry.read(signatures[0], global_size, local, offset, bool(round_up))
        calls.append(Call(kernel.program._source, signatures, sizes, values))
    if len(args) > (most := max(len(call.values) for call in calls)):
        raise BindingError(
            f"`others` has {text.count(len(args) - 1, 'value')}, but no kernel takes more than {most - 1}. "
            "Drop the rest."
        )
    return announce(prepare(calls, checked, sessions), began, (caller.f_code.co_filename, caller.f_lineno))[0]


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
