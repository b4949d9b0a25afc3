"""Has a driver compile a Source, and keeps each session's built programs."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import re
import threading
import uuid
from dataclasses import dataclass, field

import pyopencl as cl
from cachetools import LRUCache

from clmagic.compiler import diagnostics
from clmagic.compiler.diagnostics import Diagnostic
from clmagic.compiler.source import NO_WARNINGS, Source
from clmagic.compiler.tokens import code_tokens
from clmagic.display.markers import varying
from clmagic.errors import BuildError
from clmagic.runtime import opencl, quirks, waiting
from clmagic.runtime.devices import Device
from clmagic.runtime.fixes import fix_for_output
from clmagic.runtime.session import Session

_lock = threading.Lock()


@dataclass
class Binary:
    """A Binary is a source as one session's driver built it. `program` is None if the build failed."""

    program: cl.Program | None
    log: str
    diagnostics: list[Diagnostic]
    names: dict[str, str] = field(default_factory=dict)  # This maps the user's name for each kernel to the driver's.
    kernels: dict[str, cl.Kernel] = field(default_factory=dict)

    def kernel(self, name: str) -> cl.Kernel:
        """Return the one kernel object of this name. Hold the session's lock from setting arguments to enqueueing."""
        if name not in self.kernels:
            try:
                self.kernels[name] = cl.Kernel(self.program, self.names[name])
            except cl.Error as error:  # Apple's driver finishes compiling here
                raise BuildError(
                    f"The driver built the source, but cannot make the kernel `{name}` of it ({error}).\n"
                    "Look for `double` or large `__local` arrays, which the device may lack, or choose another device."
                ) from None
        return self.kernels[name]


def compile_once(session: Session, source: Source, *extra: str) -> Binary:
    """Compile `source` with any `extra` options, without using the session's cache."""
    device, is_strict = session.device, False
    source = source.compiled_on(device.platform)
    if quirks.remembers_warning_options(device):
        source, is_strict = _without_warning_options(source)
    code, options = source.for_driver()
    if quirks.drops_log_on_cache_hit(device) or source.search:
        code += f"// {source.salt}\n"
    if quirks.keeps_log_of_other_text(device) and NO_WARNINGS not in source.preamble:
        options.append(f"-DCLMAGIC_TEXT_{source.digest}")
    if device.twin and quirks.miscounts_shared_kernels(device):
        options.append(f"-DCLMAGIC_DEVICE_{device.twin}")
    build = functools.partial(opencl.build, session.context, device.cl, code, " ".join([*options, *extra]))
    ((program, raw, failure),) = waiting.beside(build)
    raw = as_written(raw, source, device)
    if is_strict and (strict := diagnostics.with_warnings_as_errors(raw)) != raw:
        program, raw = None, strict
    log, found = diagnostics.parse(raw, source, has_double=device.has_double)
    if program is None:
        return Binary(None, log or failure, found)
    names: list[str] = []
    # If asked for the names of no kernels, Intel's driver fails and NVIDIA's crashes.
    with contextlib.suppress(cl.Error):
        names = program.get_info(cl.program_info.KERNEL_NAMES).split(";") if program.num_kernels else []
    return Binary(program, log, found, {as_written(name, source, device): name for name in names if name})


def _without_warning_options(source: Source) -> tuple[Source, bool]:
    """Return the source without -w and -Werror, and whether a warning must then fail its build."""
    bare = dataclasses.replace(source, options=tuple(each for each in source.options if each not in ("-w", "-Werror")))
    if "-w" in source.options:
        return bare.changed(before=[NO_WARNINGS, "#line 1"]), False
    if "-Werror" in source.options:  # The driver caches a build that we refuse, and its cache drops the warnings.
        return dataclasses.replace(bare, salt=uuid.uuid4().hex), True
    return source, False


def as_written(words: str, source: Source, device: Device) -> str:
    """Return the driver's text with the user's names as the user wrote them."""
    if quirks.RENAMED not in words or not quirks.renames_builtins(device):
        return words
    own = {token.text for file in source.files for token in code_tokens(file.text)}
    return re.sub(rf"\b{quirks.RENAMED}(\w+)", lambda match: match[match[0] not in own], words)


def _programs(_: Session) -> LRUCache[str, Binary]:
    return LRUCache(128)


def attempt(session: Session, source: Source) -> Binary:
    """Build `source`, and return the Binary even if that failed. The session keeps those that succeed."""
    source = source.compiled_on(session.device.platform)
    with _lock:
        known = session.own(_programs).get(source.digest)
    if known is None and (known := compile_once(session, source)).program is not None:
        with _lock:
            return session.own(_programs).setdefault(source.digest, known)
    return known


def binary(session: Session, source: Source) -> Binary:
    """Return the built program, or raise a BuildError."""
    source = source.compiled_on(session.device.platform)
    if (built := attempt(session, source)).program is None:
        raise build_error(built, source, session.device)
    return built


def build_error(failed: Binary, source: Source, device: Device) -> BuildError:
    where = f"The build failed on {varying(device.label)}"
    if any(diagnostic.severity == "error" for diagnostic in failed.diagnostics):
        counts = varying(diagnostics.summarise(failed.diagnostics))
        lines = [f"{where} with {counts}.", diagnostics.as_text(failed.diagnostics)]
    else:  # A log in an unknown format is shown whole.
        lines = [f"{where}.", failed.log]
        if source.options and ("option" in failed.log.lower() or "command line" in failed.log):
            lines.append(f"Check the build options: {' '.join(source.options)}")
    if fix := fix_for_output(failed.log):
        lines.append(fix)
    return BuildError("\n".join(lines), log=failed.log, diagnostics=failed.diagnostics)


def on_device(found: list[Diagnostic], device: Device) -> list[Diagnostic]:
    """Return the diagnostics with their device, which they lose on the way from a worker process."""
    return [dataclasses.replace(diagnostic, device=device) for diagnostic in found]
