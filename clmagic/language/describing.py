"""Reads a source with the front end, and has the driver build it. Either can crash, so this runs in a worker."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Mapping

import pyopencl as cl

from clmagic.compiler import driver
from clmagic.compiler.ctype import CType, builtin
from clmagic.compiler.source import NO_WARNINGS, File, Plain, Source
from clmagic.language.description import Description, Reading, Signature
from clmagic.language.facts import KernelFacts, Param
from clmagic.language.read import vendor
from clmagic.language.read.assertions import assert_conditions, assert_layouts
from clmagic.language.read.prelude import UNTESTED_ASSERT
from clmagic.language.read.target import Target
from clmagic.runtime import quirks
from clmagic.runtime.session import Session

_SPACE, _ACCESS = cl.kernel_arg_address_qualifier, cl.kernel_arg_access_qualifier
_SPACES = {_SPACE.GLOBAL: "global", _SPACE.CONSTANT: "constant", _SPACE.LOCAL: "local"}
_ACCESSES = {_ACCESS.READ_ONLY: "read_only", _ACCESS.WRITE_ONLY: "write_only", _ACCESS.READ_WRITE: "read_write"}
_ARG_INFO = "-cl-kernel-arg-info"
_EDITED = "/* This is the source with its macros expanded, and with workarounds for faults of the driver. */"
_EVEN_GROUPS = "-cl-uniform-work-group-size"


def read(source: Source, target: Target) -> Reading:
    """Parse `source`, and make its facts, its plain build and its checked build from that one parse."""
    from clmagic.language.analysis.program import analyse
    from clmagic.language.read.expansion import with_computed_headers
    from clmagic.language.read.parsing import Unreadable, parse
    from clmagic.language.rewrite.program import add_checks
    from clmagic.language.rewrite.workarounds import work_around

    try:
        source = with_computed_headers(source, target)
        parsed = parse(source, target)
        facts, checks = analyse(parsed), add_checks(parsed)
    except Unreadable as unreadable:
        return Reading(None, None, str(unreadable), source=source, has_assert=unreadable.has_assert)
    params = [param for kernel in facts.kernels.values() for param in kernel.params]
    head, text = work_around(parsed)
    options = tuple([option for option in parsed.options if option not in ("-w", "-Werror")])
    edited = Source((File(source.files[0].name, text),), options, tuple(head), salt="")
    assertions = [*assert_conditions(parsed.consulted), *assert_layouts(params, facts.types)]
    asserted = edited.changed(after="\n".join(["", *assertions]))
    plain, with_warnings = asserted.changed(before=[NO_WARNINGS]), None
    if not (parsed.may_hide_warnings or parsed.remarks):
        with_warnings = dataclasses.replace(asserted, salt=source.salt)  # A cached build may have lost its log.
    if text != parsed.text:
        printable: Source | None = edited.changed(before=[_EDITED])
    else:  # The user's own text is easier to read.
        printable = source.changed(before=head) if head else None
    return Reading(facts, checks, "", False, source, plain, printable, with_warnings, parsed.has_assert)


def describe(session: Session, source: Source, reading: Reading) -> Description:
    """Have the driver make the plain build. If it has nothing to say about that, no other build is needed.

    Otherwise it builds `source` as it was written, for diagnostics on the user's own lines.
    If the plain build fails, the front end has misread something. It then tries once more with the driver's own
    macros. If that fails too, the text as written is the only build, and has no bounds checks.
    """
    source = reading.source or source
    for_driver = source.changed(before=[UNTESTED_ASSERT]) if reading.has_assert else source
    if (written := _silent_build(session, reading)) is None:
        written = driver.binary(session, for_driver)
    else:
        reading = reading._replace(plain=reading.with_warnings)
    target = Target.of(session.device)
    if not _agrees(session, reading, written):
        assumed, target = target, vendor.as_the_driver_has_it(session, for_driver, target)
        if target != assumed and not reading.fatal:
            reading = read(source, target)
        if not _agrees(session, reading, written):
            reading = Reading(None, None, reading.obstacle or "the driver reads it differently", source=reading.source)
    source, (facts, checks, obstacle) = reading.source or source, reading[:3]
    kernels, types = (facts.kernels, facts.types) if facts else _unread(session, for_driver, written, target)
    compiled = reading.plain or _quiet(for_driver, written)
    built = driver.binary(session, compiled)
    plain = dataclasses.replace(source, plain=Plain(session.device.platform, compiled))
    uneven = _runs_uneven_groups(source, session)
    signatures = {
        name: Signature(
            each, plain, checks, obstacle, *_resources(session, built.kernel(name)), uneven, reading.printable
        )
        for name, each in kernels.items()
    }
    said = {(each.file, each.line, mark) for each in written.diagnostics for mark in (each.column, each.hint) if mark}
    ours = [
        each
        for each in (facts.warnings if facts else ())
        if said.isdisjoint([(each.file, each.line, each.column), (each.file, each.line, each.hint)])
    ]
    return Description(written.log, [*written.diagnostics, *ours], signatures, types, source)


def _silent_build(session: Session, reading: Reading) -> driver.Binary | None:
    """Return the plain build, made with its warnings on, if it has the kernels that were read and its log is empty."""
    if not (reading.facts and reading.with_warnings):
        return None
    built = driver.attempt(session, reading.with_warnings)
    is_silent = built.program and not built.log.strip() and built.names.keys() == reading.facts.kernels.keys()
    return built if is_silent else None


def _agrees(session: Session, reading: Reading, written: driver.Binary) -> bool:
    """Return whether the plain build passes its assertions, and has the same kernels as the text as written."""
    if not (reading.facts and reading.plain):
        return False
    built = driver.attempt(session, reading.plain)
    return bool(built.program) and built.names.keys() == reading.facts.kernels.keys() == written.names.keys()


def _quiet(source: Source, written: driver.Binary) -> Source:
    """Return the plain build of a source that only the driver can read. Its `__LINE__` does not count the preamble.

    It has no warnings, because a driver counts those on the stderr of whichever process builds it.
    """
    if not (written.log or source.preamble):
        return source
    return dataclasses.replace(source, preamble=(NO_WARNINGS, *source.preamble, "#line 1"))


def _unread(
    session: Session, source: Source, built: driver.Binary, target: Target
) -> tuple[dict[str, KernelFacts], Mapping[str, CType]]:
    """Return the kernels of a source that the front end cannot read, and the types that the driver confirms."""
    from clmagic.language.read.layouts import Layouts
    from clmagic.language.read.parsing import Unreadable, parse

    bare = [name for name in built.names if not built.kernel(name).num_args]
    padding = [
        f"#define {name}(...) {name}(int unused)" for name in bare if quirks.arg_info_needs_parameters(session.device)
    ]
    informative = driver.binary(session, source.changed(before=padding, options=[_ARG_INFO]))
    as_written = functools.partial(driver.as_written, source=source, device=session.device)

    def kernels(types: Mapping[str, CType]) -> dict[str, KernelFacts]:
        return {
            name: KernelFacts.unknown(
                name, () if name in bare else _params(informative.kernel(name), as_written, types)
            )
            for name in built.names
        }

    with contextlib.suppress(Unreadable):
        parsed = parse(source, target, bodies=False)
        found = kernels(types := Layouts(parsed.tree).types)
        params = [param for kernel in found.values() for param in kernel.params]
        conditions, layouts = assert_conditions(parsed.consulted), assert_layouts(params, types, parsed.consulted.own)
        asserted = source.changed(before=conditions, after="\n".join(["", "", *layouts]))
        if not (conditions or layouts) or driver.attempt(session, asserted).program:
            return found, types
    return kernels({}), {}


def _params(kernel: cl.Kernel, as_written: Callable[[str], str], types: Mapping[str, CType]) -> tuple[Param, ...]:
    info = cl.kernel_arg_info
    params = []
    for index in range(kernel.num_args):
        name, declared = (as_written(kernel.get_arg_info(index, what)) for what in (info.NAME, info.TYPE_NAME))
        space = _SPACES.get(kernel.get_arg_info(index, info.ADDRESS_QUALIFIER), "private")
        access = _ACCESSES.get(kernel.get_arg_info(index, info.ACCESS_QUALIFIER))
        const = bool(kernel.get_arg_info(index, info.TYPE_QUALIFIER) & cl.kernel_arg_type_qualifier.CONST)
        declared = declared.strip("\0 ").removesuffix("*").strip().replace(" [", "[")
        declared = declared.removeprefix(f"__{space} ").removeprefix("signed ")
        ctype = builtin(declared.removeprefix("atomic_")) or types.get(declared) or CType(declared, "opaque")
        if access:
            params.append(Param(name, "image", access, declared, access == "read_only", ctype))
        elif declared == "sampler_t":
            params.append(Param(name, "sampler", "private", declared, True, ctype))
        else:
            kind = {"private": "value", "local": "local"}.get(space, "array")
            params.append(Param(name, kind, space, declared, const or space in ("constant", "private"), ctype))
    return tuple(params)


def _runs_uneven_groups(source: Source, session: Session) -> bool:
    """Return whether the last group may be smaller. OpenCL C 2.0 allows that, and 3.0 does where the device says so."""
    target = Target.of(session.device)
    if target._replace(language=120).language_for(source.options) < 200 or _EVEN_GROUPS in source.options:
        return False
    return target.version >= 200 and (target.version < 300 or bool(session.device.cl.non_uniform_work_group_support))


def _resources(session: Session, kernel: cl.Kernel) -> tuple[int, tuple[int, ...] | None, int]:
    """Return the kernel's bytes of local memory, its required group size if it has one, and its largest group."""
    device, info = session.device, cl.kernel_work_group_info
    local_bytes = kernel.get_work_group_info(info.LOCAL_MEM_SIZE, device.cl)
    if quirks.pads_local_memory(device):
        local_bytes = max(local_bytes - 4, 0)
    required = tuple(kernel.get_work_group_info(info.COMPILE_WORK_GROUP_SIZE, device.cl))
    limit = kernel.get_work_group_info(info.WORK_GROUP_SIZE, device.cl)
    if quirks.understates_group_size(device):
        limit = device.max_group_size
    return local_bytes, required if any(required) else None, limit
