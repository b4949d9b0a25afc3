"""The quickest way through a long loop: a brief kernel again, untimed, on arrays that need no copy."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, Protocol

import pyopencl as cl

from clmagic.execute.prepared import Arguments, PreparedKernel
from clmagic.execute.run import LaunchInfo, QueuedRun, Run, SampledRun
from clmagic.memory.storage import ready_buffers
from clmagic.runtime.session import BACKLOG
from clmagic.runtime.settings import changes

TIMED = 16  # launches at the start of a streak
_BATCH = 128  # launches that a CPU gets at a time: its threads sleep between two calls, and waking them is dear

Repeat = Callable[[Sequence[Any]], Run | None]


class Pattern(Protocol):
    """What a streak needs of `binding.pattern`."""

    arity: int
    uses: list[tuple[int, object]]
    has_scalars: bool

    def scalars(self, args: Sequence[Any]) -> Arguments | None: ...


def repeater(
    prepared: PreparedKernel,
    pattern: Pattern,
    info: LaunchInfo,
    timed: Mapping[Hashable, QueuedRun],
    key: Callable[[Arguments], Hashable],
) -> Repeat:
    """It launches with arguments whose `key` has a brief run in `timed`. For any others it does nothing.

    A closure, since each lookup and call that it saves is a few percent of such a launch.
    """
    session, kernel, constants, count = prepared.session, prepared.kernel, prepared.constants, changes.count
    arity, uses, scalars = pattern.arity, pattern.uses, pattern.scalars if pattern.has_scalars else None
    held, extent, batches = session.held, prepared.range, session.device.kind == "cpu"
    acquire, release = session.lock.acquire, session.lock.release
    only = None if scalars else timed[key(())]

    def repeat(args: Sequence[Any]) -> Run | None:
        if session.streak < TIMED or changes.count != count or len(args) != arity:
            return None
        values: Any = ()
        twin, objects = only, constants
        if scalars and ((values := scalars(args)) is None or not (twin := timed.get(key(values))) or not twin.is_brief):
            return None
        try:
            for index, use in uses:
                objects += index, ready_buffers(args[index])[use]
        except (AttributeError, KeyError):
            return None
        if session.unverified:
            return None
        must_release = batches  # already, since an interrupt can come between `acquire` and its result
        try:
            if not batches:
                prepared.enqueue(objects, values, False)
            elif must_release := acquire(False):  # quicker than `with`
                held.append((kernel, objects, values, extent, args))  # `args` keeps the arrays alive
                if len(held) >= _BATCH:
                    session.send_held()
            else:
                return None
        except cl.Error:  # which the whole path explains, after it has freed what it can
            return None
        finally:
            if must_release:
                release()
        session.backlog += 1
        if session.backlog >= BACKLOG:
            session.pace()
        return SampledRun(info, 0.0, values, twin)

    return repeat
