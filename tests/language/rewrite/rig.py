"""Builds a source with and without checks, and launches either through plain pyopencl."""

import functools
import itertools
from typing import NamedTuple

import numpy as np
import pyopencl as cl

from clmagic.compiler import driver, source
from clmagic.instruments.bounds import findings
from clmagic.language.read.parsing import Target, parse
from clmagic.language.rewrite import report
from clmagic.language.rewrite.program import add_checks
from clmagic.runtime.session import Session

_serials = itertools.count(1)
session_of = functools.cache(Session)


class Outcome(NamedTuple):
    arrays: list  # copies of the NumPy arguments, as the launch left them
    finding: findings.Finding | None = None


class Report:
    """A report buffer, in the host's own memory on a CPU."""

    def __init__(self, session):
        self._session = session
        memory = np.zeros(2 * 4096, np.uint8)
        self._memory = memory[-memory.ctypes.data % 4096 :][: report.REPORT_BYTES]
        self._memory[:] = np.frombuffer(report.blank_report(), np.uint8)
        self._is_shared = session.device.kind == "cpu"
        flag = cl.mem_flags.USE_HOST_PTR if self._is_shared else cl.mem_flags.COPY_HOST_PTR
        self.buffer = cl.Buffer(session.context, flag, hostbuf=self._memory)

    def stop(self):
        if self._is_shared:
            self._memory[report.STOP_OFFSET :][:4].view(np.uint32)[0] = 1
        else:
            queue = cl.CommandQueue(self._session.context)
            cl.enqueue_copy(queue, self.buffer, np.ones(1, np.uint32), dst_offset=report.STOP_OFFSET)

    def read(self):
        data = np.empty(report.REPORT_BYTES, np.uint8)
        cl.enqueue_copy(self._session.share_queue(), data, self.buffer)
        return data.tobytes()


class Rig:
    def __init__(self, device, text, options="", before=(), extensions=(), hooks=None):
        self.session, self.text, self._before = session_of(device), text, before
        self.source = source.load(text, options)
        target = Target.of(device)
        self.parsed = parse(self.source, target._replace(extensions=(*target.extensions, *extensions)))
        self.hooks = hooks and hooks(self.parsed, list(self.parsed.kernels.values())[-1])
        self.checked = add_checks(self.parsed, [self.hooks] if hooks else [])

    @functools.cached_property
    def plain_binary(self):
        return driver.binary(self.session, self.source)

    @functools.cached_property
    def checked_binary(self):
        return driver.binary(self.session, self.checked.source.changed(before=self._before))

    def plain(self, name, size, *arguments, local=None):
        given = self.upload(arguments)
        self.plain_binary.kernel(name)(self.session.share_queue(), _range(size), _range(local), *given)
        return Outcome(self.download(arguments, given))

    def run(self, name, size, *arguments, local=None, offset=None, bounds=None):
        """One checked launch with a report of its own."""
        given, shared = self.upload(arguments), Report(self.session)
        serial = self.enqueue(name, size, given, shared, local=local, offset=offset, bounds=bounds)
        data = shared.read()
        assert set(report.status(data)) <= {0, serial}
        finding = (
            findings.finding(self.checked, name, data, _range(size), _range(offset))
            if any(report.status(data))
            else None
        )
        return Outcome(self.download(arguments, given), finding)

    def enqueue(self, name, size, given, shared, *, local=None, offset=None, bounds=None, serial=None):
        """Starts a checked launch, and gives its serial."""
        serial = serial or next(_serials)
        pointers = [each for each in given if each is None or isinstance(each, cl.Buffer | cl.LocalMemory)]
        limits = self.checked.limits(name, bounds or [(0, each.size if each else 0) for each in pointers], serial)
        kernel, queue = self.checked_binary.kernel(name), self.session.share_queue()
        kernel(queue, _range(size), _range(local), *given, shared.buffer, limits, global_offset=_range(offset))
        queue.flush()
        return serial

    def upload(self, arguments):
        def convert(argument):
            if isinstance(argument, np.ndarray):
                return cl.Buffer(self.session.context, cl.mem_flags.COPY_HOST_PTR, hostbuf=argument)
            return np.int32(argument) if isinstance(argument, int) else argument

        return [convert(argument) for argument in arguments]

    def download(self, arguments, given):
        pairs = [(np.empty_like(a), b) for a, b in zip(arguments, given, strict=True) if isinstance(a, np.ndarray)]
        for array, buffer in pairs:
            cl.enqueue_copy(self.session.share_queue(), array, buffer)
        return [array for array, _ in pairs]

    def agrees(self, name, size, *arguments, local=None):
        """Asserts that the checked kernel finds nothing and gives the plain one's bits, and returns its arrays."""
        checked = self.run(name, size, *arguments, local=local)
        assert checked.finding is None
        for ours, theirs in zip(checked.arrays, self.plain(name, size, *arguments, local=local).arrays, strict=True):
            assert ours.tobytes() == theirs.tobytes(), f"`{name}` differs: {ours} and {theirs}"
        return checked.arrays


def underlined(finding):
    return finding.code[finding.column - 1 :][: finding.length]


def _range(size):
    return (size,) if isinstance(size, int) else size
