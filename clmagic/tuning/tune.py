"""Defines `clmagic.tune`, which validates its arguments and starts a search here or on a cluster."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from clmagic import text
from clmagic.api.following import FollowingBuild
from clmagic.api.launch import Launch
from clmagic.api.program import Kernel, Program
from clmagic.binding import foreign
from clmagic.binding.geometry import whole_number
from clmagic.binding.options import positive
from clmagic.compiler.source import Source, load
from clmagic.errors import BindingError, LaunchError
from clmagic.lab.expect import check_tolerance, snapshot
from clmagic.memory.storage import Holder
from clmagic.tuning import cluster
from clmagic.tuning import space as spaces
from clmagic.tuning.job import Arguments, TuningJob, Variant, launch_of
from clmagic.tuning.outcome import Tuning
from clmagic.tuning.progress import SearchProgress
from clmagic.tuning.search import search
from clmagic.tuning.space import Values

_OVER = ("local", "offset", "round_up", "repeat", "swap", "counter", "inputs")


def tune(
    source: Kernel | str | os.PathLike[str],
    space: Mapping[str, Iterable[int | float | str]],
    *,
    args: Sequence[Any] | Mapping[str, Any],
    global_size: Any,
    kernel: str | None = None,
    restrict: Callable[..., object] | None = None,
    expect: Mapping[str, Any] | Callable[..., object] | None = None,
    rtol: float | None = None,
    atol: float | None = None,
    budget: float | None = None,
    timeout: float | None = None,
    device: object = None,
    executor: object = None,
    workers: int | None = None,
    **over: Any,
) -> Tuning:
    """Find the values in `space` that make a kernel quickest, among those that leave it right.

        tune(source, {"T": [8, 16]}, args=(a, b, c), global_size=(n, n), local=lambda T: (T, T))

    Each name is a macro. `global_size`, `restrict`, any argument, and `over` (local, offset, round_up, repeat,
    swap, counter and inputs, as `Kernel.over` has them) may be functions that take names of `space`.
    Candidates run in worker processes, and the arguments never change.

    source: text or a Path, with `kernel` if it has several; or a Kernel, whose build options are kept.
    expect: arrays by parameter name, or a function that takes the written arrays by name and asserts or
        returns whether they are right. By default, each candidate must agree with the first.
    budget: seconds for the search, which then chooses each candidate from the results so far.
        `timeout` is for one launch.
    executor: a concurrent.futures.Executor or Dask Client, whose workers share the search, each on its `device`.
    workers: how many processes build at once, or how many of the executor's are used.
    """
    axes = spaces.read(space)
    for name in over.keys() - _OVER:
        raise LaunchError(f"`tune` has no option `{name}`.{text.near(name, _OVER)} `help(clmagic.tune)` lists them.")
    check_tolerance(rtol, "rtol")
    check_tolerance(atol, "atol")
    budget, timeout = positive(budget, "budget", "seconds"), positive(timeout, "timeout", "seconds")
    workers = None if workers is None else whole_number(workers, "number of workers", 1)
    if isinstance(source, Kernel):
        code, kernel = source.program.build.source, kernel or source.name
        device = source.program.build.sessions() if device is None and executor is None else device
    else:
        code = load(source)
    sizes, arguments = _Formulas({"global_size": global_size, **over}, axes), _Formulas(_arguments(args), axes)
    allows = _Formulas({"restrict": _restriction(restrict)}, axes)
    spaces.check_effect(axes, code, sizes.names | arguments.names)
    combinations = spaces.combinations(axes, lambda values: allows.at(values)["restrict"])
    job = TuningJob(code, kernel, arguments.fixed, _expected(expect), {"rtol": rtol, "atol": atol}, timeout, device)

    def variant_of(values: Values) -> Variant:
        return Variant(sizes.fixed | sizes.at(values), arguments.at(values))

    if executor is None:
        tuning = search(job.problem(variant_of), axes, combinations, budget, workers)
    else:
        _validate_portable(job)
        tuning = cluster.share(
            job, variant_of, combinations, SearchProgress(axes, combinations, budget), executor, workers
        )
    tuning.make_launch = functools.partial(_launch, code, kernel, sizes, device if executor is None else None)
    return tuning


class _Formulas:
    """Holds values, some of which are functions of tuned names. Those are None in `fixed`."""

    def __init__(self, given: Mapping[Any, Any], known: Mapping[str, object]) -> None:
        self.fixed = {key: None if callable(value) else value for key, value in given.items()}
        self._functions = {
            key: (value, spaces.names_asked(value, known, key if isinstance(key, str) else f"args[{key}]"))
            for key, value in given.items()
            if callable(value)
        }
        self.names = {name for _, names in self._functions.values() for name in names}

    def at(self, values: Values) -> dict[Any, Any]:
        return {key: f(**{name: values[name] for name in names}) for key, (f, names) in self._functions.items()}


def _launch(code: Source, kernel: str | None, sizes: _Formulas, device: object, values: Values) -> Launch:
    program = Program(FollowingBuild(spaces.source_for(code, values), device, just_read=False))
    return launch_of(program, kernel, Variant(sizes.fixed | sizes.at(values), {}))


def _arguments(args: object) -> Arguments:
    if isinstance(args, Mapping):
        return {str(name): value for name, value in args.items()}
    if isinstance(args, tuple | list):
        return dict(enumerate(args))
    raise BindingError(f"`args` is a {type(args).__name__}. Give a tuple or a dict of arguments, such as `(x,)`.")


def _restriction(restrict: object) -> Callable[..., object]:
    if restrict is not None and not callable(restrict):
        raise LaunchError(f"`restrict` is {text.brief(restrict)}. Give a function:  restrict=lambda T, W: T % W == 0")
    return restrict or (lambda: True)


def _expected(expect: Any) -> Any:
    if expect is None or callable(expect):
        return expect
    if not isinstance(expect, Mapping) or not expect:
        raise LaunchError(f'`expect` is {text.brief(expect)}. Give arrays by parameter name:  expect={{"c": a @ b}}')
    return {name: snapshot(value) for name, value in expect.items()}


def _validate_portable(job: TuningJob) -> None:
    for key, value in job.args.items():
        if isinstance(value, Holder) or foreign.is_foreign(value):
            raise BindingError(
                f"`args[{key!r}]` is a {type(value).__name__}, which belongs to a device of this machine. "
                "With an executor, pass NumPy arrays."
            )
    if not isinstance(job.device, str | int | None):
        raise LaunchError(
            f"`device` is {text.brief(job.device)}, which means nothing to another machine. With an executor, "
            'give a selector such as "gpu".'
        )
