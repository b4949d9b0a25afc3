"""Programs and their kernels."""

from __future__ import annotations

import concurrent.futures
import functools
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NoReturn

import numpy as np

from clmagic import text
from clmagic.api import pickling, unbuilt
from clmagic.api.build import Build
from clmagic.api.function import Function
from clmagic.api.launch import Launch
from clmagic.binding import geometry, options
from clmagic.compiler import driver
from clmagic.compiler.ctype import builtin
from clmagic.compiler.diagnostics import Diagnostic
from clmagic.compiler.headers import headers
from clmagic.compiler.source import load
from clmagic.errors import BindingError, BuildError, LaunchError
from clmagic.language.description import Description, Signature
from clmagic.language.facts import Param
from clmagic.runtime.devices import Device
from clmagic.runtime.selection import resolve

latest: dict[str, Kernel] = {}  # by name, from the latest build that had one of that name
_builders = concurrent.futures.ThreadPoolExecutor(thread_name_prefix="clmagic-build")


class _ByName(dict[str, "Kernel"]):
    def __missing__(self, name: str) -> Kernel:
        raise _NoKernel(f"There is no kernel `{name}`; the program has {text.names(self)}.{text.near(str(name), self)}")


class _NoKernel(LaunchError, KeyError):
    __str__ = LaunchError.__str__


class _OneSize(LaunchError, TypeError):
    pass


_NoKernel.__name__ = _OneSize.__name__ = LaunchError.__name__  # as users know them


class Program:
    """Built source. It follows a change of device or of a header cell, and is built again when it is next used.

    One from a cell or a file with `-g` can be called, and then runs what those flags say.
    """

    def __init__(self, built: Build) -> None:
        self.build = built
        self.function: Function | None = None
        self._made: dict[str, Kernel] = {}
        self._listed: tuple[Description | None, dict[str, Kernel]] = None, {}

    @property
    def kernels(self) -> dict[str, Kernel]:
        if self._listed[0] is not (first := self.build.first):
            self._listed = first, _ByName({name: kernel_of(self, name) for name in first.kernels})
        return self._listed[1]

    def __call__(self, /, *args: Any, **named: Any) -> Any:
        if self.function is None:
            raise LaunchError(
                "Only a Program whose flags have `-g` can be called. Add one to the cell, or to a `//cl:` line at the "
                f"top of the file, or launch a kernel:  prog.kernels[{next(iter(self.kernels), 'name')!r}].over(n)(...)"
            )
        return self.function(args, named)

    def __reduce__(self) -> tuple[Any, ...]:
        source, function = pickling.source_state(self.build.source), self.function and self.function.state()
        return restore_program, (pickling.FORMAT, source, function)

    @property
    def source(self) -> str:
        return self.build.source.text

    @property
    def logs(self) -> dict[Device, str]:
        """The compiler's text for each device that the program was built for."""
        return {device: found.log for device, found in self._described()}

    @property
    def log(self) -> str:
        return self.build.first.log

    @property
    def diagnostics(self) -> list[Diagnostic]:
        return [each for device, found in self._described() for each in driver.on_device(found.diagnostics, device)]

    def _described(self) -> Iterable[tuple[Device, Description]]:
        return self.build.described.items() if self.build.first else ()

    def dtype(self, name: str) -> np.dtype:
        """The NumPy dtype of a struct or typedef of the source, laid out as the device has it."""
        if not isinstance(name, str) or not all(word.isidentifier() for word in name.split() or [""]):
            raise BindingError(
                f"{text.brief(name)} is not the name of a type. Give one such as 'particle' or 'struct node'."
            )
        types, name = self.build.description(self.build.sessions()[0]).types, " ".join(name.split())
        for ctype in (*(types.get(each) for each in (name, f"struct {name}", f"union {name}")), builtin(name)):
            if ctype is not None and ctype.dtype is not None:
                return ctype.dtype
        known = [each.rpartition(" ")[2] for each in types if each.rpartition(" ")[2] != name]
        raise BindingError(f"The source has no type `{name}` that NumPy can hold.{text.near(name, known)}")

    def __repr__(self) -> str:
        return f"<Program with {', '.join(self.kernels) or 'no kernels'}>"


class Kernel:
    """One kernel of a Program. `kernel.over(n)(a, b, c)` runs it; if its cell had `-g`, so does `kernel(a, b)`."""

    def __init__(self, program: Program, name: str) -> None:
        self.program, self.build, self.name = program, program.build, name

    @functools.cached_property
    def _known_launch(self) -> Callable[..., Launch]:
        """`kernel.over(n)(x)` in a loop finds its Launch again, and with it the checks already done."""
        return functools.lru_cache(64, typed=True)(self._launch)

    @property
    def signature(self) -> Signature:
        if (found := self.build.first.kernels.get(self.name)) is None:
            raise LaunchError(
                f"The source has no kernel `{self.name}` with this device and these headers. Build it again."
            )
        return found

    @property
    def params(self) -> tuple[Param, ...]:
        return self.signature.params

    def over(
        self,
        global_size: int | Sequence[int],
        *extra: NoReturn,
        local: int | Sequence[int] | None = None,
        offset: int | Sequence[int] | None = None,
        round_up: bool = False,
        device: object = None,
        repeat: int = 1,
        swap: str | Sequence[str] | Sequence[Sequence[str]] | None = None,
        counter: str | tuple[str, int] | None = None,
        pipeline: int | None = None,
        guard: str | None = None,
        timeout: float | None = None,
        check: bool = False,
        inputs: str | Sequence[str] = (),
        label: str | None = None,
        show: Callable[[], object] | None = None,
        every: int | None = None,
    ) -> Launch:
        """A Launch over a range of work-items. Entry d of `global_size` counts `get_global_id(d)`.

        The options are those of `%%cl`: `swap` names two array parameters, three to rotate, or a list of such
        groups; `counter` the parameter that receives the step number, as "t" or ("t", start); and `inputs` array
        parameters whose arguments must not change. `show` is called after each `every` steps.
        """
        if extra:
            raise _OneSize(
                f"`over` takes one size, not {1 + len(extra)}. Write `over((w, h))` for two dimensions, and "
                "`over(n, local=64)` for a local size."
            )
        sizes, chosen = (
            (global_size, local, offset, round_up),
            (repeat, swap, counter, pipeline, guard, timeout, check, inputs, label, show, every),
        )
        if device is not None or show is not None:
            resolve(device)
            return self._launch(device, 0, *sizes, *chosen)
        try:
            return self._known_launch(None, headers.edits, *sizes, *chosen)
        except TypeError:  # a list or an array, which cannot be a key
            return self._launch(None, 0, *sizes, *chosen)

    def _launch(
        self, device: object, _edits: int, size: Any, local: Any, offset: Any, round_up: bool, *chosen: Any
    ) -> Launch:
        checked = options.read([self.signature], *chosen)
        return Launch([(self, geometry.read(self.signature, size, local, offset, round_up))], checked, device)

    def __call__(self, /, *args: Any, **named: Any) -> Any:
        function = self.program.function
        if function and function.name == self.name:
            return function(args, named)
        way = f"{self.name}.over(n)({', '.join(param.name for param in self.params)})"
        if function:
            raise LaunchError(
                f"The flags run `{function.name}`, not `{self.name}` alone. For that, add `-n prog` and call "
                f"`prog(...)`.\nTo run `{self.name}` by itself, give it a range of work-items:  {way}"
            )
        raise LaunchError(f"A kernel needs a range of work-items first:  {way}\nOr give its cell a `-g`.")

    def __reduce__(self) -> tuple[Any, ...]:
        return kernel_of, (self.program, self.name)

    def __repr__(self) -> str:
        return f"<Kernel {self.name}({', '.join(map(str, self.params))})>"


def kernel_of(program: Program, name: str) -> Kernel:
    """It builds nothing. Pickles name this function."""
    return program._made.setdefault(name, Kernel(program, name))  # noqa: SLF001


def restore_program(version: int, *state: Any) -> Program:
    """Pickles name this function. Nothing is built yet: a cluster's scheduler may have no device."""
    pickling.check_format(version)
    source, function = state
    program = Program(Build(pickling.source_from(source), describe=None))
    program.function = function and Function.from_state(program, function)
    return program


def build(
    source: str | os.PathLike[str],
    *,
    options: str | Sequence[str] = "",
    defines: Mapping[str, Any] | None = None,
    include_dirs: Iterable[str | os.PathLike[str]] = (),
    device: object = None,
) -> Program:
    """Compile OpenCL C, given as text or as the Path of a file, for the current device or for `device`."""
    try:
        loaded = load(source, options, defines, include_dirs)
    except BuildError:  # such as a missing header
        unbuilt.add(source if isinstance(source, str) else "")
        raise
    return publish(Program(Build(loaded, device)))


def build_async(
    source: str | os.PathLike[str],
    *,
    options: str | Sequence[str] = "",
    defines: Mapping[str, Any] | None = None,
    include_dirs: Iterable[str | os.PathLike[str]] = (),
    device: object = None,
) -> concurrent.futures.Future[Program]:
    """As `build`, in the background. The Future raises what `build` would."""
    defines = dict(defines or {})
    return _builders.submit(build, source, options=options, defines=defines, include_dirs=include_dirs, device=device)


def publish(program: Program) -> Program:
    """Make a program's kernels the ones that `ClArray.compute` finds by name."""
    latest.update(program.kernels)
    unbuilt.settle(program.source, program.kernels)
    return program
