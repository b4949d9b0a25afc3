"""Defines `Program` and `Kernel`, and `build`, which makes them from source."""

from __future__ import annotations

import concurrent.futures
import functools
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NoReturn

import numpy as np

from clmagic import text
from clmagic.api import outdated, pickling, saving
from clmagic.api.build import Build
from clmagic.api.flags import files
from clmagic.api.flags.grammar import ParsedFlags
from clmagic.api.flags.scope import Scope
from clmagic.api.following import FollowingBuild, no_kernel
from clmagic.api.function import Function
from clmagic.api.launch import Launch
from clmagic.api.measurable import Measurable
from clmagic.binding import geometry, options
from clmagic.binding.request import Binding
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
from clmagic.runtime.settings import changes

latest: dict[str, Kernel] = {}  # This has the latest kernel that was built under each name.
_builders = concurrent.futures.ThreadPoolExecutor(thread_name_prefix="clmagic-build")


class _ByName(dict[str, "Kernel"]):
    def __missing__(self, name: str) -> Kernel:
        raise _NoKernel(f"There is no kernel `{name}`; the program has {text.names(self)}.{text.near(str(name), self)}")


class _NoKernel(LaunchError, KeyError):
    __str__ = LaunchError.__str__


class _OneSize(LaunchError, TypeError):
    pass


_NoKernel.__name__ = _OneSize.__name__ = LaunchError.__name__  # Tracebacks show the public name.


class Program(Measurable):
    """Built source. After a change of device, of a header cell or, in a notebook, of its files, it is built again.

    One from a cell or a file with `-g` can be called, and then runs what those flags say.
    """

    def __init__(self, built: Build) -> None:
        self.build = built
        self._function: Function | None = None
        self._file = built.file if isinstance(built, FollowingBuild) else None
        self._flags = self._file and self._file.flags
        self._made: dict[str, Kernel] = {}
        self._listed: tuple[Description | None, dict[str, Kernel]] = None, {}

    @property
    def kernels(self) -> dict[str, Kernel]:
        if self._listed[0] is not (first := self.build.first):
            self._listed = first, _ByName({name: kernel_of(self, name) for name in first.kernels})
        return self._listed[1]

    @property
    def function(self) -> Function | None:
        """What a call runs, if the flags have `-g`. It follows an edit to a file's flags."""
        if (file := self._file) and self.build.first and self._flags is not file.flags:
            with files.blamed(file.path):
                self.take_flags(file.flags, file.scope, file.compiled)
        return self._function

    @function.setter
    def function(self, function: Function | None) -> None:
        self._function = function

    def take_flags(self, flags: ParsedFlags, scope: Scope, compiled: dict[str, str], *, ran: bool = False) -> None:
        """Make calls run these flags. If they cannot work, this raises the reason, and so does each call."""
        earlier, self._function = self._function, None
        if "global" in flags:
            self._function = Function(self, flags, {}, {}, compiled)
            self._function.capture(scope, ran=ran, earlier=earlier)
        self._flags = flags

    def __call__(self, /, *args: Any, **named: Any) -> Any:
        return self._own_function()(args, named)

    def _bind(self, args: Sequence[Any], named: Mapping[str, Any]) -> Binding:
        return self._own_function().bind(args, named)

    def _own_function(self) -> Function:
        if (function := self.function) is None:
            raise LaunchError(
                "Only a Program whose flags have `-g` can be called. Add one to the cell, or to a `//cl:` line at the "
                f"top of the file, or launch a kernel:  prog.kernels[{next(iter(self.kernels), 'name')!r}].over(n)(...)"
            )
        return function

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a `.cl` file that `clmagic.load` reads back: the source, its flags and the winning values of `--tune`.

        Each header cell that it includes becomes a file beside it.
        """
        if isinstance(self.build, FollowingBuild):
            self.build.check_readable()
        saving.save(path, self.build.given, self.function)

    def __reduce__(self) -> tuple[Any, ...]:
        if isinstance(self.build, FollowingBuild):
            self.build.check_readable()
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


class Kernel(Measurable):
    """One kernel of a Program. If its cell had `-g`, `kernel(a, b)` runs it, and `kernel.bench(a, b)` times that call.

    `kernel.over(n)` gives a Launch, which ignores the flags and takes every parameter.
    """

    def __init__(self, program: Program, name: str) -> None:
        self.program, self.build, self.name = program, program.build, name
        self._cache: tuple[int, Callable[..., Launch]] | None = None

    @property
    def _known_launch(self) -> Callable[..., Launch]:
        """A cache of Launches, so that `kernel.over(n)(x)` in a loop skips binding and the checks that have passed.

        It lasts until the next cell or edit of a header, since a Launch keeps its devices' contexts open.
        """
        now = headers.edits + changes.cells
        if not self._cache or self._cache[0] != now:
            self._cache = now, functools.lru_cache(64, typed=True)(self._launch)
        return self._cache[1]

    @property
    def signature(self) -> Signature:
        if (found := self.build.first.kernels.get(self.name)) is None:
            raise no_kernel(self.name)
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
        racy: str | Sequence[str] = (),
        inputs: str | Sequence[str] = (),
        label: str | None = None,
        show: Callable[[], object] | None = None,
        every: int | None = None,
    ) -> Launch:
        """A Launch over a range of work-items. Entry d of `global_size` counts `get_global_id(d)`.

        The options are those of `%%cl`: `swap` names two array parameters, three to rotate, or a list of such
        groups; `counter` the parameter that receives the step number, as "t" or ("t", start); and `inputs` array
        parameters whose arguments must not change. `show` is called after each `every` steps. `racy` names the arrays
        whose races are meant, which the checker then allows.
        """
        if extra:
            raise _OneSize(
                f"`over` takes one size, not {1 + len(extra)}. Write `over((w, h))` for two dimensions, and "
                "`over(n, local=64)` for a local size."
            )
        sizes, chosen = (
            (global_size, local, offset, round_up),
            (repeat, swap, counter, pipeline, guard, timeout, check, inputs, label, show, every, racy),
        )
        if device is not None or show is not None:
            resolve(device)
            return self._launch(device, *sizes, *chosen)
        try:
            return self._known_launch(None, *sizes, *chosen)
        except TypeError:  # A list or an array cannot be a key of the cache.
            return self._launch(None, *sizes, *chosen)

    def _launch(self, device: object, size: Any, local: Any, offset: Any, round_up: bool, *chosen: Any) -> Launch:
        checked = options.read([self.signature], *chosen)
        return Launch([(self, geometry.read(self.signature, size, local, offset, round_up))], checked, device)

    def __call__(self, /, *args: Any, **named: Any) -> Any:
        return self._own_function()(args, named)

    def _bind(self, args: Sequence[Any], named: Mapping[str, Any]) -> Binding:
        return self._own_function().bind(args, named)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the kernel's whole Program as a `.cl` file, as `Program.save` does."""
        self.program.save(path)

    def _own_function(self) -> Function:
        function = self.program.function
        if function and function.name == self.name:
            return function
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
    """Return the Program's Kernel of this name, without building anything. Pickles name this function."""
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
    loaded = None
    try:
        loaded = load(source, options, defines, include_dirs)
        return publish(Program(FollowingBuild(loaded, device)))
    except (BuildError, KeyboardInterrupt) as error:
        names = outdated.functions_in(loaded.text if loaded else source if isinstance(source, str) else "")
        outdated.kernels_failed(names, outdated.cause_of(error), loaded.digest if loaded else None, by_magic=False)
        raise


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
    outdated.kernels_built(program.kernels)
    return program
