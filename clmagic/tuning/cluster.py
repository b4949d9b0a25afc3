"""Shares a search among an Executor's workers. Each runs batches of candidates as a small search of its own."""

from __future__ import annotations

import concurrent.futures
import math
import threading
import time
import uuid
from collections.abc import Callable, Sequence
from concurrent.futures import Executor, Future
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from clmagic import text
from clmagic.errors import LaunchError
from clmagic.tuning.choosing import Chooser
from clmagic.tuning.job import TuningJob, Variant
from clmagic.tuning.judge import Outputs
from clmagic.tuning.outcome import Candidate, Tuning
from clmagic.tuning.progress import SearchProgress
from clmagic.tuning.search import Search, finalists
from clmagic.tuning.space import Values

_BATCH = 16
_LEAST_BATCH = 4  # A search that learns from its results sends batches this small at first.
_KEEP_SECONDS = 60.0  # A worker holds the arrays for this long after a batch.
_UNKNOWN_SIZE = 2


@dataclass
class SharedData:
    """Wraps something large that a worker is sent once. Dask would take a tuple or a dict apart."""

    name: str
    contents: Any


@dataclass
class Order:
    """An Order is a batch of candidates. `needs` names its payloads, and `rivals` has the best time on each kind of
    device.

    A `final` one is for that kind of device alone.
    """

    search: str
    batch: list[tuple[Values, Variant]]
    needs: list[str]
    rivals: dict[str, float]
    seconds: float
    final: str | None = None


class Reply(NamedTuple):
    name: str
    device: str
    candidates: list[Candidate]
    reference: Outputs | None


@dataclass
class _Lane:
    """A _Lane runs one batch at a time. Under Dask it is one particular worker."""

    executor: Executor
    post: Callable[[SharedData], Any] = lambda payload: payload
    sent: set[str] = field(default_factory=set)
    device: str | None = None


def _lanes(executor: Any, workers: int | None) -> list[_Lane]:
    client = executor if hasattr(executor, "get_executor") else getattr(executor, "_client", None)
    if hasattr(client, "scatter"):
        return _dask_lanes(client, getattr(executor, "_kwargs", {}))[:workers]
    if not isinstance(executor, Executor):
        raise LaunchError(
            f"`executor` is {text.brief(executor)}. Give a concurrent.futures.Executor, or a Dask Client."
        )
    return [_Lane(executor) for _ in range(workers or getattr(executor, "_max_workers", _UNKNOWN_SIZE))]


def _dask_lanes(client: Any, options: dict[str, Any]) -> list[_Lane]:
    def lane(address: str) -> _Lane:
        pinned = client.get_executor(**{**options, "workers": [address], "allow_other_workers": True, "pure": False})
        return _Lane(pinned, lambda payload: client.scatter([payload], workers=[address], hash=False)[0])

    if addresses := sorted(client.nthreads(options.get("workers"))):
        return [lane(address) for address in addresses]
    raise LaunchError("The Dask cluster has no workers. Start some, and wait:  client.wait_for_workers(1)")


class _Dispatcher:
    def __init__(
        self, job: TuningJob, variant_of: Callable[[Values], Variant], lanes: list[_Lane], record: SearchProgress
    ) -> None:
        self.name = ""
        self.candidates: list[Candidate] = []
        self.running: dict[Future[Reply | None], tuple[_Lane, Order]] = {}
        self._id, self._variant_of, self._record = uuid.uuid4().hex, variant_of, record
        self._lanes, self._idle = lanes, list(lanes)
        self._payloads: dict[str, object] = {"job": job}
        self._needs_reference = job.expected is None

    def run(self, combinations: Sequence[Values]) -> None:
        queue = Chooser(combinations, predicts=self._record.deadline < math.inf)
        while self.running or (queue and self._has_time()):
            queue.learn(self.candidates)
            while queue and self._idle and self._has_time() and not (self._needs_reference and self.running):
                # Smaller batches towards the end, so that the workers finish together.
                size = 1 if self._needs_reference else min(-(-len(queue) // (2 * len(self._lanes))), _BATCH)
                size = min(size, max(queue.most_at_once(0) // len(self._lanes), _LEAST_BATCH))
                self._send(self._idle.pop(), self._order([each for _ in range(size) if (each := queue.take())]))
            self._receive()
        for device in sorted({each.device for each in self.candidates}):
            closest = finalists(each for each in self.candidates if each.device == device)
            if len(closest) > 1:  # These batches go one at a time, in case workers share a device.
                lane = next((lane for lane in self._lanes if lane.device == device), self._lanes[0])
                self._send(lane, self._order([each.values for each in closest], final=device))
                while self.running:
                    self._receive()

    def _has_time(self) -> bool:
        return not (self.candidates or self.running) or time.perf_counter() < self._record.deadline

    def _order(self, batch: list[Values], final: str | None = None) -> Order:
        rivals: dict[str, float] = {}
        for each in self.candidates:
            if each.times and not final:
                rivals[each.device] = min(rivals.get(each.device, math.inf), each.times.median)
        seconds = math.inf if final else self._record.deadline - time.perf_counter()
        variants = [(values, self._variant_of(values)) for values in batch]
        return Order(self._id, variants, list(self._payloads), rivals, seconds, final)

    def _send(self, lane: _Lane, order: Order) -> None:
        payloads = [lane.post(SharedData(name, self._payloads[name])) for name in order.needs if name not in lane.sent]
        lane.sent.update(order.needs)
        self.running[lane.executor.submit(serve, order, *payloads)] = lane, order

    def _receive(self) -> None:
        done, _ = concurrent.futures.wait(self.running, 0.5, concurrent.futures.FIRST_COMPLETED)
        for future in done:
            lane, order = self.running.pop(future)
            if (reply := future.result()) is None:  # It went to a worker that lacks the payloads.
                lane.sent.clear()
                self._send(lane, order)
                continue
            self._idle.append(lane)
            self.name, lane.device = reply.name or self.name, reply.device
            again = [each.values for each in reply.candidates] if order.final else []
            self.candidates = [each for each in self.candidates if each.values not in again] + reply.candidates
            if self._needs_reference and reply.reference is not None:
                self._payloads["reference"], self._needs_reference = reply.reference, False
        self._record.show(self.candidates)


def share(
    job: TuningJob,
    variant_of: Callable[[Values], Variant],
    combinations: Sequence[Values],
    record: SearchProgress,
    executor: object,
    workers: int | None,
) -> Tuning:
    """Run a whole search on the executor's workers. This machine needs no device."""
    dispatcher, interrupted = _Dispatcher(job, variant_of, _lanes(executor, workers), record), False
    try:
        with record.progress:
            dispatcher.run(combinations)
    except KeyboardInterrupt:
        interrupted = True
    finally:
        for future in dispatcher.running:
            future.cancel()
    return record.conclude(dispatcher.name, dispatcher.candidates, interrupted, job.expected is None)


# The rest runs on the executor's workers.
_held: dict[str, tuple[dict[str, Any], threading.Timer]] = {}
_one_at_a_time = threading.Lock()  # The threads of a worker share its device.


def serve(order: Order, *payloads: SharedData) -> Reply | None:
    """Run a batch. Return None to ask for it again, with the payloads."""
    with _one_at_a_time:
        contents, timer = _held.pop(order.search, ({}, None))
        if timer:
            timer.cancel()
        contents |= {payload.name: payload.contents for payload in payloads}
        try:
            return _run(order, contents) if contents.keys() >= set(order.needs) else None
        finally:
            timer = threading.Timer(_KEEP_SECONDS, _held.pop, (order.search, None))
            timer.daemon = True
            _held[order.search] = contents, timer
            timer.start()


def _run(order: Order, contents: dict[str, Any]) -> Reply:
    deadline = time.perf_counter() + order.seconds
    job: TuningJob = contents["job"]
    job.args = _writable(job.args)
    variants = {tuple(values.values()): each._replace(args=_writable(each.args)) for values, each in order.batch}
    search = Search(job.problem(lambda values: variants[tuple(values.values())]))
    device = search.problem.sessions[0].device
    search.device = f"{device.name} ({text.count(device.compute_units, 'unit')}, driver {device.driver})"
    search.judge.reference, search.best_time = contents.get("reference"), order.rivals.get(search.device)
    if order.final in (None, search.device):
        search.run(
            Chooser([values for values, _ in order.batch], predicts=False),
            deadline,
            lambda: None,
            final=bool(order.final),
        )
    is_wanted = job.expected is None and "reference" not in order.needs
    return Reply(search.name, search.device, search.candidates, search.judge.reference if is_wanted else None)


def _writable(args: dict[Any, Any]) -> dict[Any, Any]:
    """Copy the arrays that arrived read-only. One that is passed twice stays one array."""
    frozen = {
        id(value): value for value in args.values() if isinstance(value, np.ndarray) and not value.flags.writeable
    }
    thawed = {key: array.copy() for key, array in frozen.items()}
    return {key: thawed.get(id(value), value) for key, value in args.items()}
