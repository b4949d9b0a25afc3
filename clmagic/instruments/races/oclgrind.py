"""Runs a launch under Oclgrind, a simulator: where no device can check it, or for what no device can find."""

from __future__ import annotations

import contextlib
import math
import time
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from clmagic import text
from clmagic.compiler.source import load, stage_folder
from clmagic.errors import BuildError, ClError, DeviceError, KernelFault, LaunchError, amend
from clmagic.execute.execution import Execution
from clmagic.execute.prepared import PreparedLaunch
from clmagic.execute.run import Span, spans_of
from clmagic.instruments import isolated
from clmagic.instruments.bounds import faults
from clmagic.instruments.races import oclgrind_reports, reports
from clmagic.instruments.runner import Outcome
from clmagic.memory.operand import HostOperand, Operand
from clmagic.memory.pool import BufferPool
from clmagic.plan.plan import Arg, Plan, Slot, Step
from clmagic.runtime import system
from clmagic.runtime.devices import Device, devices
from clmagic.runtime.fixes import fix_for
from clmagic.runtime.progress import notice
from clmagic.runtime.selection import resolve
from clmagic.runtime.session import Session
from clmagic.runtime.settings import settings
from clmagic.worker import protocol, sharing
from clmagic.worker.process import Worker
from clmagic.worker.sharing import SharedLaunch

SLOW_FROM = 200_000  # From this many work-items on, Oclgrind is slow.
_MOST_BYTES, _PATIENCE = 64 << 20, 4.0  # A second opinion takes at most these bytes of arrays, and these seconds.
_UNINITIALISED = "uninitialised values"
# Oclgrind takes what these give for uninitialised, in correct kernels too.
_UNTRACKED = {
    "sincos",
    "fract",
    "frexp",
    "modf",
    "remquo",
    "lgamma_r",
    *(f"read_image{t}" for t in ("f", "i", "ui", "h")),
}
_LOCATE = "__kernel void locate(__global char *p, __global ulong *out) { *out = (ulong)p; }"


class Opinion(NamedTuple):
    fault: KernelFault | None
    notes: list[str]


def available() -> bool:
    return bool(system.oclgrind_library() or devices("simulator"))


def blind_spot(plan: Plan) -> str:
    """Return a note if uninitialised values cannot be looked for in this launch."""
    if words := sorted({word for step in plan.steps for word in step.known.builtins & _UNTRACKED}):
        return f"Uninitialised values were not looked for: Oclgrind cannot follow them through {text.names(words)}."
    return ""


def run(
    plan: Plan,
    operands: Sequence[Operand],
    sessions: Sequence[Session],
    began: float,
    timeout: float | None,
    obstacle: str,
) -> Outcome:
    """Run a launch under Oclgrind. What that finds is a KernelFault. `obstacle` says why no device can check it."""
    if not available():
        raise LaunchError(
            f"Nothing was checked or run: {obstacle}. The checker then needs Oclgrind, and finds none.\n"
            f"{fix_for('oclgrind')}"
        )
    if plan.takes_pyopencl_images:
        raise LaunchError("A pyopencl Image cannot go to the checker's process. Pass a NumPy array or a clmagic.Image.")
    if (total := sum(slot.nbytes for slot in plan.slots)) > settings.guard_limit:
        raise LaunchError(
            f"The arrays take {text.size(total)}, and the guard's limit is {text.size(settings.guard_limit)}.\n"
            "Check a smaller input, or raise `clmagic.settings.guard_limit`."
        )
    if (items := _work_items(plan)) >= SLOW_FROM:
        notice(
            f"Checking {items:,} work-items will take a while: Oclgrind is hundreds of times slower than a device. "
            "Most faults show on a small input too."
        )
    with contextlib.closing(_Simulator(_environment(sessions[0].device, plan))) as simulator:
        spans, found = simulator.run(plan, operands, sessions, began, timeout)
        printed = str(simulator.worker.printed)
        if found:
            raise _fault(found, printed)
        sharing.take_back(simulator.worker.block, plan, operands)
    notes = [f"It ran under Oclgrind, since {obstacle}.", *filter(None, [blind_spot(plan)])]
    return Outcome(spans, notes, printed=printed, isolated=True)


def second_opinion(
    plan: Plan, operands: Sequence[Operand], sessions: Sequence[Session], doubts: Sequence[str], has_gaps: bool
) -> Opinion:
    """Have Oclgrind look, on copies, into the `doubts` that a device cannot settle, or into everything if it
    `has_gaps`.

    Of a large launch it runs only the first and last groups, and never for more than some seconds.
    """
    if not (doubts or has_gaps) or not available() or plan.takes_pyopencl_images:
        return Opinion(None, [])
    notes = [note] if _UNINITIALISED in doubts and (note := blind_spot(plan)) else []
    doubts = sorted(set(doubts) - {_UNINITIALISED} if notes else set(doubts))
    if not (doubts or has_gaps):
        return Opinion(None, notes)
    skipped = f"Oclgrind did not look for {' or '.join(doubts or ['more'])}"
    if sum(slot.nbytes for slot in plan.slots) > _MOST_BYTES:
        return Opinion(None, [*notes, f"{skipped}: the arrays take more than {text.size(_MOST_BYTES)}."])
    variables = _environment(sessions[0].device, plan) | ({} if has_gaps else {"OCLGRIND_DATA_RACES": None})
    if is_sample := _work_items(plan) >= SLOW_FROM:
        variables["OCLGRIND_QUICK"] = "1"
        plan = plan._replace(repeat=min(plan.repeat, 2))
    with contextlib.closing(_Simulator(variables)) as simulator:
        try:
            _, found = simulator.run(plan, operands, sessions, time.perf_counter(), _PATIENCE)
        except ClError as error:
            reason = "it took too long" if isinstance(error, faults.Timeout) else "it cannot run this source"
            return Opinion(None, [*notes, f"{skipped}: {reason}."])
        if is_sample and plan.repeat * len(plan.running) > 1:  # Later kernels have met data that no device would give.
            found = [each for each in found if "uninitialised" in each.diagnostics[0].message]
        return Opinion(_fault(found, str(simulator.worker.printed)) if found else None, notes)


def _work_items(plan: Plan) -> int:
    return sum(math.prod(step.global_size) for step in plan.steps) * plan.repeat


class _Simulator:
    """A worker that has Oclgrind for its driver, and serves for one launch."""

    def __init__(self, variables: dict[str, str | None]) -> None:
        self.worker = Worker(variables)

    def close(self) -> None:
        self.worker.stop()

    def run(
        self, plan: Plan, operands: Sequence[Operand], sessions: Sequence[Session], began: float, timeout: float | None
    ) -> tuple[list[Span], list[oclgrind_reports.FoldedDefect]]:
        # Optimised code hides uninitialised values, and has instructions that Oclgrind does not know.
        steps = [step._replace(sources=(step.sources[0].changed(options=["-cl-opt-disable"]),)) for step in plan.steps]
        plan, worker = plan._replace(steps=tuple(steps)), self.worker
        try:
            spans, addresses = isolated.call(worker, _simulate, plan, operands, sessions, began, timeout)
        except BuildError as error:
            amend(error, before="Nothing was checked: Oclgrind cannot build this.\n")
            raise
        except faults.Timeout:
            raise
        except KernelFault:  # Oclgrind contains a kernel's faults, so a crash is its own.
            raise _gave_up(oclgrind_reports.gave_up(worker.last_words(None)) or "it crashed") from None
        output = worker.finish()
        found = oclgrind_reports.findings(output, plan, addresses)
        if not found and (reason := oclgrind_reports.gave_up(output)):
            raise _gave_up(reason)
        return spans, found


def _gave_up(reason: str) -> LaunchError:
    return LaunchError(
        f"Oclgrind gave up, so the kernel is neither checked nor run: {reason}\n"
        "Simplify the kernel, or run it without the checker."
    )


def _environment(device: Device, plan: Plan) -> dict[str, str | None]:
    """Return the variables that select Oclgrind, with the limits of the device that the launch was prepared for."""
    variables: dict[str, str | None] = {
        "OCLGRIND_DATA_RACES": "1",
        "OCLGRIND_UNINITIALIZED": None if blind_spot(plan) else "1",
        "OCLGRIND_MAX_WGSIZE": str(device.max_group_size),
        "OCLGRIND_LOCAL_MEM_SIZE": str(device.local_memory),
        "OCLGRIND_CONSTANT_MEM_SIZE": str(device.constant_memory),
        "OCLGRIND_GLOBAL_MEM_SIZE": str(min((128 << 20) + 2 * sum(slot.nbytes for slot in plan.slots), 2**32 - 1)),
        **dict.fromkeys(("OCLGRIND_LOG", "OCLGRIND_QUICK", "OCLGRIND_INTERACTIVE")),
        "OCLGRIND_MAX_ERRORS": "15000",  # The worker's stderr may hold about this many.
    }
    if library := system.oclgrind_library():
        vendors = Path(stage_folder(), "vendors")
        vendors.mkdir(exist_ok=True)
        (vendors / "oclgrind.icd").write_text(library + "\n")
        variables |= {"OCL_ICD_VENDORS": str(vendors), "OCL_ICD_FILENAMES": library}
    return variables


def _fault(found: list[oclgrind_reports.FoldedDefect], printed: str) -> KernelFault:
    fault = reports.fault(found, faults.kept())
    fault.printed = printed
    return fault


def _simulate(shared: SharedLaunch, _timeout: float | None) -> tuple[list[Span], dict[int, int]]:
    """Run the launch in the worker. Return the spans, and the simulator's address of each slot."""
    began = time.perf_counter() - shared.elapsed
    if not devices("simulator"):
        raise DeviceError(f"Nothing was checked or run: Oclgrind does not load.\n{fix_for('oclgrind')}")
    sessions = resolve("simulator")
    sessions[0].own(BufferPool).limit = -1  # A pooled buffer is larger than its array, which would hide an overrun.
    operands = shared.operands()
    step = Step(
        (load(_LOCATE, "-cl-opt-disable"),), "locate", (1,), (1,), None, (Arg("p", "array", 0), Arg("out", "array", 1))
    )
    locate = PreparedLaunch(Plan((Slot("p", 0, 1, 1, False), Slot("out", 8, 8, 8, True)), (step,)), sessions)
    addresses = {}
    for index, operand in enumerate(operands):
        answer = np.zeros(1, np.uint64)
        with Execution(locate, [operand, HostOperand(answer, True)]) as execution:
            execution.start()
            execution.finish()
        addresses[index] = int(answer[0])
    with Execution(PreparedLaunch(shared.plan, sessions), operands) as execution:
        protocol.report_start()
        execution.start()
        return spans_of(execution.finish(), [sessions[0].device], began), addresses
