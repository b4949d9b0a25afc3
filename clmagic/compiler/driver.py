"""The calls that make a driver compile, and the built programs that a session keeps."""

from __future__ import annotations

import dataclasses
import os
import re
from dataclasses import dataclass, field

import pyopencl as cl

from clmagic.compiler import diagnostics
from clmagic.compiler.diagnostics import Diagnostic
from clmagic.compiler.source import Source
from clmagic.display.markers import varying
from clmagic.errors import BuildError
from clmagic.runtime import quirks
from clmagic.runtime.cache import Recent
from clmagic.runtime.devices import Device
from clmagic.runtime.mends import mend_for_output
from clmagic.runtime.output import silence_stderr
from clmagic.runtime.session import Session

ARG_INFO = "-cl-kernel-arg-info"


@dataclass
class Binary:
    """A source as one session's driver built it. `program` is None if that failed."""

    program: cl.Program | None
    log: str
    diagnostics: list[Diagnostic]
    has_arg_info: bool = False
    names: dict[str, str] = field(default_factory=dict)  # the driver's name for each kernel, by the user's
    kernels: dict[str, cl.Kernel] = field(default_factory=dict)

    def kernel(self, name: str) -> cl.Kernel:
        """The one kernel object of this name. Hold the session's lock from setting arguments to enqueueing."""
        if name not in self.kernels:
            self.kernels[name] = cl.Kernel(self.program, self.names[name])
        return self.kernels[name]


def compile_once(session: Session, source: Source, *extra: str) -> Binary:
    """One attempt, with no cache of ours."""
    device = session.device
    code, options = source.for_driver()
    if quirks.drops_log_on_cache_hit(device) or source.search:
        code += f"// {source.salt}\n"
    if device._twin and quirks.miscounts_shared_kernels(device):
        options.append(f"-DCLMAGIC_DEVICE_{device._twin}")
    # pyopencl's public build adds an -I that breaks on spaces, keeps a second cache that loses argument
    # info, and turns the log into a Python warning.
    program = cl._cl._Program(session.context, code.encode(errors="replace").decode())
    failure = ""
    try:
        with silence_stderr():
            program._build(options=os.fsencode(" ".join([*options, *extra])), devices=[device.cl])
    except cl.Error as error:
        failure = str(error).partition("\n")[0]
    except UnicodeDecodeError:  # pyopencl puts the log in its exception
        failure = "clBuildProgram failed"
    try:
        raw = program.get_build_info(device.cl, cl.program_build_info.LOG)
    except UnicodeDecodeError as error:
        raw = error.object.decode(errors="replace")
    log, found = diagnostics.parse(as_written(raw, source, device), source, has_double=device.has_double)
    if failure:
        return Binary(None, log or failure, found)
    names = {
        as_written(name, source, device): name
        for name in program.get_info(cl.program_info.KERNEL_NAMES).split(";")
        if name
    }
    return Binary(cl.Program(program), log, found, ARG_INFO in extra, names)


def as_written(words: str, source: Source, device: Device) -> str:
    """The driver's text, with the user's names as the user wrote them."""
    if quirks.RENAMED not in words or not quirks.renames_builtins(device):
        return words
    return re.sub(rf"\b{quirks.RENAMED}(\w+)", lambda match: match[match[0] not in source.scan.words], words)


def _programs(_: Session) -> Recent[Binary]:
    return Recent(128)


def binary(session: Session, source: Source) -> Binary:
    """The built program, or a BuildError."""

    def build() -> Binary:
        result = compile_once(session, source, ARG_INFO)
        if result.program is None and quirks.arg_info_needs_parameters(session.device) and "ptxas" in result.log:
            result = compile_once(session, source)
        if result.program is None:
            raise build_error(result, source, session.device)
        return result

    return session.own(_programs).get(source.digest, build)


def build_error(failed: Binary, source: Source, device: Device) -> BuildError:
    where = f"The build failed on {varying(device.label)}"
    if any(diagnostic.severity == "error" for diagnostic in failed.diagnostics):
        counts = varying(diagnostics.summarise(failed.diagnostics))
        lines = [f"{where} with {counts}.", diagnostics.as_text(failed.diagnostics)]
    else:  # a format that we do not know is shown whole
        lines = [f"{where}.", failed.log]
        if source.options and ("option" in failed.log.lower() or "command line" in failed.log):
            lines.append(f"Check the build options: {' '.join(source.options)}")
    if mend := mend_for_output(failed.log):
        lines.append(mend)
    return BuildError("\n".join(lines), log=failed.log, diagnostics=failed.diagnostics)


def on_device(found: list[Diagnostic], device: Device) -> list[Diagnostic]:
    """Diagnostics cross between processes without their device; this puts it back."""
    return [dataclasses.replace(diagnostic, device=device) for diagnostic in found]
