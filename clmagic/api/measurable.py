"""What Launches, Kernels and Programs can do besides running. Each method takes the arguments that a call takes."""

from __future__ import annotations

import abc
from collections.abc import Mapping, Sequence
from typing import Any

from clmagic.binding.request import Binding
from clmagic.execute.run import history
from clmagic.measure import benchmark
from clmagic.measure.benchmark import Benchmark
from clmagic.measure.replay import Replay
from clmagic.measure.trace import Trace, take_trace


class Measurable(abc.ABC):
    """Something that can be called to launch kernels. These methods work on copies, so they change no argument."""

    @abc.abstractmethod
    def _bind(self, args: Sequence[Any], named: Mapping[str, Any]) -> Binding:
        """Bind the launch that a call with these arguments would run."""

    def bench(
        self,
        /,
        *args: Any,
        flops: float | None = None,
        bytes: float | None = None,
        budget: float | None = None,
        **named: Any,
    ) -> Benchmark:
        """Time a call with these arguments, on copies of them, for about `budget` seconds (by default half of one).

        With the `flops` or `bytes` of one launch, the result has rates beside the device's ceilings.
        A kernel's own parameter of one of these names is given by position, or as `bytes_`.
        """
        wanted = benchmark.aims(flops, bytes, budget)
        run = benchmark.measure(self._bind(args, named), wanted)
        history.append(run)
        return run.benchmark

    def trace(self, /, *args: Any, **named: Any) -> Trace:
        """Count every access of a call with these arguments, on copies of them."""
        return take_trace(self._bind(args, named))

    def replay(self, /, *args: Any, **named: Any) -> Replay:
        """Keep copies of these arguments, from which any element of the results or any work-item can be explained."""
        return Replay(self._bind(args, named))
