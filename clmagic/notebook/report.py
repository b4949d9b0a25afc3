"""What a cell shows: the device, the build log, the bindings and the times."""

from __future__ import annotations

import functools
from typing import Any

from clmagic import text
from clmagic.api.program import Program
from clmagic.binding import foreign, layouts
from clmagic.binding.arrays import ClArrayArgument, NumpyArgument
from clmagic.binding.request import Binding
from clmagic.compiler import diagnostics
from clmagic.display import blocks, code, markers
from clmagic.display.blocks import Block
from clmagic.execute.run import Run, value_text
from clmagic.language.facts import Param
from clmagic.notebook import logs
from clmagic.plan.plan import Arg

_table = functools.lru_cache(16)(blocks.table)


def built(program: Program, quiet: bool, binding: Binding | None = None) -> list[Block]:
    """Report the build and the compiler's messages. nbval masks both, since drivers differ in what they say."""
    devices = [session.device for session in program.build.sessions()]
    found = [each for each in program.diagnostics if each.device in devices]
    found += binding.warnings if binding else []
    written = {device: log for device, log in program.logs.items() if device in devices}
    has_words = found or any(written.values())
    said = logs.as_block(found, {device.label: log for device, log in written.items()}) if has_words else Block()
    if quiet:  # For nbval, an empty output holds the place of the warnings that another driver may give.
        return [blocks.varying(said)] if said.html or markers.in_kernel() else []
    names = (
        ", ".join(dict.fromkeys(step.kernel for step in binding.plan.steps) if binding else program.kernels)
        or "No kernels"
    )
    state = f"{' + '.join(device.label for device in devices)}, {diagnostics.summarise(found) or 'no warnings'}"
    return [blocks.status(names, "built for", state, said)]


def signatures(program: Program) -> list[Block]:
    return [code.signature(kernel.name, list(map(str, kernel.params))) for kernel in program.kernels.values()]


def bindings(binding: Binding) -> Block:
    """Make a table with a row for each parameter. The kernels of a chain have one row for a value that they share."""
    rows: dict[tuple[str, object], list[str]] = {}
    for call, step in zip(binding.calls, binding.plan.steps, strict=True):
        for param, arg in zip(call.signature.params, step.args, strict=True):
            key = param.name, arg.value if arg.slot is None else arg.slot
            if key not in rows:
                name = f"{step.kernel}.{param.name}" if any(other == param.name for other, _ in rows) else param.name
                rows[key] = [name, *_describe(binding, param, arg, call.values.get(param.name))]
    return _table(tuple(map(tuple, rows.values())))


def _describe(binding: Binding, param: Param, arg: Arg, value: Any) -> tuple[str, str]:
    if arg.kind == "counter":
        start = binding.options.start
        return f"{param.type} {start} to {start + binding.plan.repeat - 1}", "step number"
    if arg.kind == "local":
        return f"{arg.value // max(param.ctype.size, 1):,} × {param.type}, {arg.value:,} bytes", "local"
    if arg.kind == "null":
        return "None", "null pointer"
    if arg.kind == "sampler":
        return "sampler", "value"
    if arg.kind == "value":
        return f"{param.type} {value_text(arg.value, param)}", "value"
    entry = binding.arrays[arg.slot or 0]
    if not isinstance(entry, NumpyArgument):
        shape = f"{value.dtype} {value.shape}" if foreign.is_array(value) else text.size(value.size)
        return f"pyopencl {type(value).__name__}, {shape}", "on the device"
    what = f"{layouts.dtype_name(entry.array.dtype)} {entry.array.shape}"
    what += f" as {arg.value[1]}" if arg.kind == "image" else ""
    storage = entry.storage if isinstance(entry, ClArrayArgument) else None
    if entry.blank:
        way = "← out, new"
    elif storage and storage.fast:
        way = f"fast, {'written' if entry.returns else 'read'} on the device"
    else:
        goes_in, comes_out = (
            not storage or storage.copy_in,
            entry.returns and (not storage or storage.copy_out),
        )
        way = {(True, True): "↔ in and out", (True, False): "→ in", (False, True): "← out"}.get(
            (goes_in, comes_out), "stays on the device"
        )
    return what, way + (f", the same array as {entry.name}" if entry.name != param.name else "")


def ran(binding: Binding, run: Run) -> Block:
    ranges = []
    for call in binding.calls:
        size, group, offset, _ = call.geometry
        words = f"{' × '.join(f'{n:,}' for n in size)} work-item{'' if size == (1,) else 's'}"
        words += f" in groups of {' × '.join(map(str, group))}" if group else ""
        ranges.append(words + (f" from {text.extent(offset)}" if offset else ""))
    if len(set(ranges)) > 1:
        ranges = [f"{call.signature.name}: {words}" for call, words in zip(binding.calls, ranges, strict=True)]
    what = "; ".join(dict.fromkeys(ranges)) + (f", {run.repeat:,} steps" if run.repeat > 1 else "")
    if not binding.plan.running:
        return Block()
    if run.checked:
        return blocks.line(what)
    times = [
        *_copy("copy-in", run.copy_in, run.bytes_in),
        f"kernel {text.seconds(run.kernel)}{' with checks' * run.instrumented}",
        *_copy("copy-out", run.copy_out, run.bytes_out),
    ]
    times += ["nothing copied"] if len(times) == 1 else []
    times += [f"guard {text.seconds(run.guard)}"] if run.guarded else []
    times += [f"wall {text.seconds(run.wall)}"]
    if len(run.devices) > 1:
        times.append("shares " + " + ".join(f"{share:.0%}" for share in run.shares.values()))
    return blocks.figures(what, times)


def _copy(name: str, seconds: float, nbytes: int) -> list[str]:
    return [f"{name} {text.seconds(seconds)} ({text.size(nbytes)})"] if nbytes else []
