"""Reports what a driver tells of a compiled kernel."""

from __future__ import annotations

import math
import re
import uuid
from dataclasses import dataclass
from typing import Any

import pyopencl as cl

from clmagic import text
from clmagic.api.program import Kernel
from clmagic.compiler import driver
from clmagic.compiler.source import Source
from clmagic.display.blocks import Block, fold, line, results_table
from clmagic.display.code import scrolling
from clmagic.display.document import Result
from clmagic.errors import LaunchError
from clmagic.language.description import Signature
from clmagic.plan.plan import Step
from clmagic.runtime import quirks
from clmagic.runtime.devices import Device
from clmagic.runtime.selection import resolve
from clmagic.runtime.session import Session

_ASSEMBLY_SHOWN = 200_000  # This many characters are displayed.


@dataclass(frozen=True, repr=False)
class Inspection(Result):
    """An Inspection describes a kernel on one device. Sizes are in bytes, and what the driver does not tell is None.

    `local_memory` is for a group, and includes `__local` arguments if there was a launch.
    `private_memory`, `registers` and the spills are for a work-item.
    """

    name: str
    device: Device
    max_group_size: int
    preferred_multiple: int
    required_local: tuple[int, ...] | None
    local_size: tuple[int, ...] | None
    local_memory: int
    private_memory: int | None
    registers: int | None = None
    spill_stores: int | None = None
    spill_loads: int | None = None
    assembly: str | None = None

    def records(self) -> list[dict[str, Any]]:
        return [{**vars(self), "device": self.device.label}]

    def _report(self) -> tuple[str, list[Block]]:
        device = self.device
        groups = f"up to {self.max_group_size} work-items, best a multiple of {self.preferred_multiple}"
        rows = [
            ["device", device.label],
            ["work-group", groups + (f"; declared as {self.required_local}" if self.required_local else "")],
            ["local memory", f"{text.size(self.local_memory)} for a group, of {text.size(device.local_memory)}"],
        ]
        if self.private_memory is not None:
            rows.append(["private memory", f"{text.size(self.private_memory)} for a work-item"])
        if self.registers is not None:
            spills = f"{self.spill_stores} bytes stored, {self.spill_loads} loaded" if self.spill_stores else "none"
            rows += [["registers", f"{self.registers} for a work-item"], ["spills", spills]]
        notes = []
        if self.local_size and (items := math.prod(self.local_size)) % self.preferred_multiple:
            notes.append(f"Groups of {items} are not a multiple of {self.preferred_multiple}, which leaves lanes idle.")
        if self.spill_stores:
            notes.append("Registers spill to memory: try smaller private arrays, or less unrolling.")
        if self.assembly is None:
            notes.append("This driver tells nothing of registers or assembly.")
        folds = []
        if code := self.assembly:
            cut = "\n… clmagic.inspect(kernel).assembly has the rest" if len(code) > _ASSEMBLY_SHOWN else ""
            folds.append(
                fold(f"PTX, {text.count(len(code.splitlines()), 'line')}", scrolling(code[:_ASSEMBLY_SHOWN] + cut))
            )
        return f"Resources of `{self.name}`", [results_table(rows, header=False), *map(line, notes), *folds]


def inspect(kernel: Kernel, *, device: object = None) -> Inspection:
    """Return a kernel's work-group limits, memory, registers and assembly, on its device or on `device`."""
    if not isinstance(kernel, Kernel):
        raise LaunchError(f"{text.brief(kernel)} is not a Kernel. Give one such as `prog.kernels['add']`.")
    program = kernel.program
    session = (program.build.sessions() if device is None else resolve(device))[0]
    return examine(session, program.build.signatures(kernel.name, (session,))[0])


def examine(session: Session, signature: Signature, step: Step | None = None) -> Inspection:
    """Ask the session's driver about a kernel. `step` is the launch, if there is one."""
    device, source, info = session.device, signature.source, cl.kernel_work_group_info
    kernel = driver.binary(session, source).kernel(signature.name)
    private = kernel.get_work_group_info(info.PRIVATE_MEM_SIZE, device.cl)
    return Inspection(
        signature.name,
        device,
        signature.max_group_size,
        kernel.get_work_group_info(info.PREFERRED_WORK_GROUP_SIZE_MULTIPLE, device.cl),
        signature.required_local,
        step.local_size if step else None,
        signature.local_bytes + sum(arg.value for arg in (step.args if step else ()) if arg.kind == "local"),
        None if quirks.misreports_private_memory(device) else private,
        **(_from_ptxas(session, source, signature.name) if quirks.reports_registers(device) else {}),
    )


def _from_ptxas(session: Session, source: Source, name: str) -> dict[str, Any]:
    program = driver.binary(session, source).program
    assert program is not None
    assembly = program.binaries[0].decode(errors="replace").strip("\0\n ")
    # The assembler says nothing of code that its cache has seen, and comments never reach it.
    unseen = source.changed(after=f"\n\n__kernel void clmagic_{uuid.uuid4().hex}(int unused) {{}}")
    verbose = driver.compile_once(session, unseen, "-cl-nv-verbose").program
    log = verbose.get_build_info(session.device.cl, cl.program_build_info.LOG) if verbose else ""
    return {**_read_ptxas(log, name), "assembly": assembly}


def _read_ptxas(log: str, name: str) -> dict[str, int]:
    """Return the registers and spills of one kernel, from a log that may tell of several."""
    own = log.partition(f"Compiling entry function '{name}'")[2].partition("Compiling entry function")[0]
    patterns = {
        "registers": r"Used (\d+) registers",
        "spill_stores": r"(\d+) bytes spill stores",
        "spill_loads": r"(\d+) bytes spill loads",
    }
    return {field: int(match[1]) for field, pattern in patterns.items() if (match := re.search(pattern, own))}
