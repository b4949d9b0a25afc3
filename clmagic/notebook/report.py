"""What a cell shows: the device, the build log, the bindings and the times."""

from __future__ import annotations

from typing import Any

import numpy as np

from clmagic import text
from clmagic.api.program import Program
from clmagic.binding import foreign, layouts
from clmagic.binding.binder import slot_of
from clmagic.binding.job import Job
from clmagic.compiler import diagnostics
from clmagic.compiler.signature import Param
from clmagic.execute.run import Run
from clmagic.guard.doctor import Checkup
from clmagic.markup import DIM, MONO, badge, escape, grid, preformatted, rich, unmarked
from clmagic.notebook import logs
from clmagic.notebook.page import Page, in_notebook
from clmagic.plan.plan import Arg


def built(page: Page, program: Program, quiet: bool, job: Job | None = None) -> None:
    """The first line, and the compiler's words. They are one volatile block, since drivers differ in what they say."""
    devices = [session.device for session in program._sessions()]
    found = [each for each in program.diagnostics if each.device in devices]
    markup, words = logs.as_blocks(found, {d.label: log for d, log in program.logs.items() if d in devices})
    if quiet:
        if markup or in_notebook():  # an empty output holds the place of another driver's warnings
            page.add(markup, words, volatile=True)
        return
    names = ", ".join(dict.fromkeys(step.kernel for step in job.plan.steps) if job else program.kernels) or "No kernels"
    status = f"{' + '.join(device.label for device in devices)}, {diagnostics.summarise(found) or 'no warnings'}"
    head = f'<b style="{MONO}">{escape(names)}</b> <span style="{DIM}">built for <!--‹-->{escape(status)}</span>'
    said = "\n".join(filter(None, [status, words]))
    page.add(f"<div>{head}</div>{unmarked(markup)}<!--›-->", f"{names} built for {text.volatile(said)}")


def signatures(page: Page, program: Program) -> None:
    for kernel in program.kernels.values():
        params = [str(param) for param in kernel.params]
        whole = ", ".join(f'<span style="white-space:nowrap">{logs.highlight(param)}</span>' for param in params)
        page.add(
            f'<div style="{MONO};padding-left:42px;text-indent:-28px">{escape(kernel.name)}({whole})</div>',
            f"  {kernel.name}({', '.join(params)})",
        )


def bindings(page: Page, job: Job) -> None:
    """One row for each parameter; in a chain, once for all kernels that share it."""
    rows: dict[tuple[str, object], list[str]] = {}
    for call, step in zip(job.calls, job.plan.steps, strict=True):
        for param, arg in zip(call.signature.params, step.args, strict=True):
            key = param.name, arg.value if slot_of(arg) is None else slot_of(arg)
            if key not in rows:
                name = f"{step.kernel}.{param.name}" if any(other == param.name for other, _ in rows) else param.name
                rows[key] = [name, *_describe(job, param, arg, call.values.get(param.name))]
    page.table(list(rows.values()))


def _describe(job: Job, param: Param, arg: Arg, value: Any) -> tuple[str, str]:
    if arg.kind == "counter":
        return f"{param.type} 0 to {job.plan.repeat - 1}", "step number"
    if arg.kind == "local":
        return f"{arg.value // max(param._ctype.size, 1):,} × {param.type}, {arg.value:,} bytes", "local"
    if arg.kind == "sampler":
        return "sampler", "value"
    if arg.kind == "value":
        return f"{param.type} {_value(arg.value, param)}", "value"
    entry = job.entries[slot_of(arg) or 0]
    if entry.layout is None:
        shape = f"{value.dtype} {value.shape}" if foreign.is_array(value) else text.size(value.size)
        return f"pyopencl {type(value).__name__}, {shape}", "on the device"
    what = f"{layouts.dtype_name(entry.array.dtype)} {entry.array.shape}"
    what += f" as {arg.value[1]}" if arg.kind == "image" else ""
    storage = entry.storage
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


def _value(data: bytes, param: Param) -> str:
    dtype = param._ctype.field_dtype
    assert dtype is not None
    value = np.frombuffer(data, dtype, 1)[0]
    words = f"({', '.join(map(str, value.flat))})" if isinstance(value, np.ndarray) else str(value)
    return words if len(words) <= 60 else words[:59] + "…"


def ran(page: Page, job: Job, run: Run) -> None:
    ranges = []
    for call in job.calls:
        size, group, offset, _ = call.geometry
        words = f"{' × '.join(f'{n:,}' for n in size)} work-item{'' if size == (1,) else 's'}"
        words += f" in groups of {' × '.join(map(str, group))}" if group else ""
        ranges.append(words + (f" from {text.extent(offset)}" if offset else ""))
    if len(set(ranges)) > 1:
        ranges = [f"{call.signature.name}: {words}" for call, words in zip(job.calls, ranges, strict=True)]
    what = "; ".join(dict.fromkeys(ranges)) + (f", {run.repeat:,} steps" if run.repeat > 1 else "")
    if job.is_empty:
        return
    if run.checked:
        page.line(what)
        return
    times = [
        *_copy("copy-in", run.copy_in, run.bytes_in),
        f"kernel {text.seconds(run.kernel)}",
        *_copy("copy-out", run.copy_out, run.bytes_out),
    ]
    times += ["nothing copied"] if len(times) == 1 else []
    times += [f"guard {text.seconds(run.guard)}"] if run.guarded else []
    times += [f"wall {text.seconds(run.wall)}"]
    if len(run.devices) > 1:
        times.append("shares " + " + ".join(f"{share:.0%}" for share in run.shares.values()))
    chips = " · ".join(f'<span style="white-space:nowrap">{escape(each)}</span>' for each in times)
    page.add(
        f'<div style="{DIM}">{rich(what)}: <span style="display:inline-block"><!--‹-->{chips}<!--›--></span></div>',
        f"{what}: {text.volatile(', '.join(times))}",
    )


def _copy(name: str, seconds: float, nbytes: int) -> list[str]:
    return [f"{name} {text.seconds(seconds)} ({text.size(nbytes)})"] if nbytes else []


def checkup(found: Checkup) -> Page:
    """What `%cl_doctor` shows."""
    rows = []
    for status, subject, result, mend in found.checks:
        said = f'<span style="{DIM if status == "ok" else ""}">{rich(result)}</span>'
        rows.append(
            [
                (badge("error" if status == "problem" else status, status), "white-space:nowrap"),
                (escape(subject), "white-space:nowrap"),
                (said + (preformatted(escape(mend)) if mend else ""), "overflow-wrap:anywhere"),
            ]
        )
    page = Page()
    page.add(grid(rows), str(found), volatile=True)
    return page
