"""The functions that a worker runs for the editor, to find the mistakes in a cell that is being typed."""

from __future__ import annotations

from clmagic.compiler.diagnostics import Diagnostic
from clmagic.errors import DeviceError
from clmagic.language.proofreading import Proof, proofread
from clmagic.language.read.target import Target
from clmagic.runtime.selection import resolve
from clmagic.worker import protocol


def target_for(selector: str | None) -> Target:
    """The dialect of the chosen device, or a plain one if there is no such device."""
    try:
        return Target.of(resolve(selector)[0].device)
    except DeviceError:
        return Target()


def check(proof: Proof, target: Target | str | None) -> list[Diagnostic]:
    """`target` is a selector if the notebook has not yet looked for devices."""
    target = target if isinstance(target, Target) else target_for(target)
    protocol.report_start()
    return proofread(proof, target)
