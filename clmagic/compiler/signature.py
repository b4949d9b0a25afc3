"""What a built program offers, as plain data: its kernels, their parameters and their needs."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pyopencl as cl

from clmagic.compiler import driver
from clmagic.compiler.ctype import CType, builtin
from clmagic.compiler.diagnostics import Diagnostic
from clmagic.compiler.probe import probe
from clmagic.compiler.source import Source
from clmagic.runtime import quirks
from clmagic.runtime.session import Session

_SPACE = cl.kernel_arg_address_qualifier
_SPACES = {_SPACE.GLOBAL: "global", _SPACE.CONSTANT: "constant", _SPACE.LOCAL: "local"}
_ACCESS = cl.kernel_arg_access_qualifier
_ACCESSES = {
    _ACCESS.READ_ONLY: "read_only",
    _ACCESS.WRITE_ONLY: "write_only",
    _ACCESS.READ_WRITE: "read_write",
}


@dataclass(frozen=True)
class Param:
    """A kernel's parameter.

    `kind` is "array", "local", "value", "image" or "sampler". `space` is the address space of a pointer and
    the access of an image. `type` is the type's name as declared, without the star. `const` says that the
    kernel cannot write through it.
    """

    name: str
    kind: str
    space: str
    type: str
    const: bool
    _ctype: CType = dataclasses.field(repr=False)

    @property
    def dtype(self) -> np.dtype | None:
        """The dtype of the value, or of one element; None for images, samplers and `void *`."""
        return self._ctype.dtype

    def __str__(self) -> str:
        if self.kind in ("array", "local"):
            const = "const " if self.const and self.space != "constant" else ""
            return f"__{self.space} {const}{self.type} *{self.name}"
        return f"{self.space + ' ' if self.kind == 'image' else ''}{self.type} {self.name}"


@dataclass(frozen=True)
class Signature:
    name: str
    params: tuple[Param, ...]
    local_bytes: int  # declared in the body
    required_local: tuple[int, ...] | None  # reqd_work_group_size
    max_group_size: int


@dataclass(frozen=True)
class Description:
    log: str
    diagnostics: list[Diagnostic]
    kernels: dict[str, Signature]


def describe(session: Session, source: Source) -> Description:
    """Build `source`, and ask the compiler about its kernels."""
    built = informative = driver.binary(session, source)
    names = list(built.names)
    names.sort(key=lambda name: source.scan.tokens.index(name) if name in source.scan.words else 0)
    bare = [name for name in names if not built.kernel(name).num_args]
    if not built.has_arg_info and bare != names:
        padded = source.changed(before=[f"#define {name}(...) {name}(int unused)" for name in bare])
        informative = driver.compile_once(session, padded, driver.ARG_INFO)
        if informative.program is None:
            raise driver.build_error(informative, source, session.device)
    as_written = functools.partial(driver.as_written, source=source, device=session.device)
    params = {name: [] if name in bare else _params(informative.kernel(name), as_written) for name in names}
    unknown = [p.type for each in params.values() for p in each if p._ctype.kind == "unknown"]
    probed = probe(session, source, unknown) if unknown else {}
    kernels = {}
    for name in names:
        resolved = [dataclasses.replace(p, _ctype=probed.get(p.type, p._ctype)) for p in params[name]]
        kernels[name] = _signature(session, name, built.kernel(name), tuple(resolved))
    return Description(built.log, built.diagnostics, kernels)


def _params(kernel: cl.Kernel, as_written: Callable[[str], str]) -> list[Param]:
    info = cl.kernel_arg_info
    params = []
    for index in range(kernel.num_args):
        name, declared = (as_written(kernel.get_arg_info(index, what)) for what in (info.NAME, info.TYPE_NAME))
        space = _SPACES.get(kernel.get_arg_info(index, info.ADDRESS_QUALIFIER), "private")
        access = _ACCESSES.get(kernel.get_arg_info(index, info.ACCESS_QUALIFIER))
        const = bool(kernel.get_arg_info(index, info.TYPE_QUALIFIER) & cl.kernel_arg_type_qualifier.CONST)
        declared = declared.strip("\0 ").removesuffix("*").strip().replace(" [", "[")
        declared = declared.removeprefix(f"__{space} ").removeprefix("signed ")
        if access:
            params.append(Param(name, "image", access, declared, access == "read_only", CType(declared, "opaque")))
        elif declared == "sampler_t":
            params.append(Param(name, "sampler", "private", declared, True, CType(declared, "opaque")))
        else:
            kind = {"private": "value", "local": "local"}.get(space, "array")
            ctype = builtin(declared.removeprefix("atomic_")) or CType(declared, "unknown")
            params.append(Param(name, kind, space, declared, const or space in ("constant", "private"), ctype))
    return params


def _signature(session: Session, name: str, kernel: cl.Kernel, params: tuple[Param, ...]) -> Signature:
    device, info = session.device, cl.kernel_work_group_info
    local_bytes = kernel.get_work_group_info(info.LOCAL_MEM_SIZE, device.cl)
    if quirks.pads_local_memory(device):
        local_bytes = max(local_bytes - 4, 0)
    required = tuple(kernel.get_work_group_info(info.COMPILE_WORK_GROUP_SIZE, device.cl))
    limit = kernel.get_work_group_info(info.WORK_GROUP_SIZE, device.cl)
    if quirks.understates_group_size(device):
        limit = device.max_group_size
    return Signature(name, params, local_bytes, required if any(required) else None, limit)
