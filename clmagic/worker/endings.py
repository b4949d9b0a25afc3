"""Puts into words how a worker process ended."""

from __future__ import annotations

import signal

from clmagic.display.markers import varying
from clmagic.errors import DeviceError
from clmagic.runtime import fixes

NOTHING_CHANGED = "No array was changed."
_WINDOWS_CRASHES = {
    0xC0000005: "an access violation",
    0xC000001D: "an illegal instruction",
    0xC0000094: "a division by zero",
    0xC00000FD: "a stack overflow",
}


def not_the_kernels_fault(exit_code: int, last_words: str) -> DeviceError | None:
    """Make the error for a worker's death, if it was killed from outside or the driver is broken."""
    if exit_code in (-signal.SIGTERM, -getattr(signal, "SIGKILL", signal.SIGTERM)):
        return DeviceError(
            f"The guard's worker was killed ({ending(exit_code)}) from outside. {NOTHING_CHANGED}\n"
            "Run it again, with smaller arrays if memory is short."
        )
    if fix := fixes.fix_for_output(last_words):
        fix = fixes.cache_problem() or fix
        return DeviceError(f"The driver cannot run kernels here:\n{varying(last_words)}\n{fix}")
    return None


def ending(exit_code: int) -> str:
    """Name the signal that ended a process, or what Windows ended it for, or give its exit code."""
    try:
        return signal.Signals(-exit_code).name
    except ValueError:
        return _WINDOWS_CRASHES.get(exit_code, f"exit code {exit_code}")
