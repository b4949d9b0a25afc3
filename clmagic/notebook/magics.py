"""The magics. Each imports what it needs when it is first used, so that loading them costs nothing."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from IPython.core.error import UsageError
from IPython.core.magic import Magics, line_cell_magic, line_magic, magics_class, needs_local_scope, no_var_expand
from traitlets import Bool, Enum, Integer, TraitType

from clmagic.api import cells
from clmagic.errors import DeviceError
from clmagic.notebook import flags, hooks
from clmagic.notebook.console import NotebookConsole, keep_figures_sharp
from clmagic.notebook.editor import editor_of
from clmagic.notebook.layout import magic_first
from clmagic.runtime import progress, stops, tracebacks
from clmagic.runtime.settings import GUARD_MODES, settings

if TYPE_CHECKING:
    from clmagic.api.flags.scope import Scope


class _Setting(TraitType):
    """A trait whose value lives in `clmagic.settings`, so that the two cannot disagree."""

    def get(self, obj: Any, cls: Any = None) -> Any:
        return getattr(settings, str(self.name))

    def set(self, obj: Any, value: Any) -> None:
        setattr(settings, str(self.name), self._validate(obj, value))


class _EnumSetting(_Setting, Enum): ...


class _IntegerSetting(_Setting, Integer): ...


class _BoolSetting(_Setting, Bool): ...


@magics_class
class ClMagics(Magics):
    """The magics of clmagic. Its traits are the defaults of `%%cl`."""

    guard = _EnumSetting(GUARD_MODES, "auto", help="Which launches are checked.").tag(config=True)
    guard_limit = _IntegerSetting(1 << 30, min=0, help="The most bytes of arrays that the guard copies.").tag(
        config=True
    )
    check = _BoolSetting(False, help="Run every launch under the checker, as --check does.").tag(config=True)
    zero_copy = _BoolSetting(True, help="Use arrays in place on devices that share host memory.").tag(config=True)
    plot = Bool(False, help="Draw the timeline of every run, as --plot does.").tag(config=True)
    quiet = Bool(False, help="Show only problems and printf output, as -q does.").tag(config=True)

    def _scope(self, local: dict[str, Any] | None) -> Scope:
        from clmagic.api.flags.scope import Scope

        assert self.shell is not None
        return Scope(self.shell.user_ns, self.shell.user_ns_hidden, local=local)

    @no_var_expand
    @needs_local_scope
    @line_cell_magic
    def cl(self, line: str, cell: str | None = None, local_ns: dict[str, Any] | None = None) -> None:
        from clmagic.notebook.cell import run_cell

        run_cell(line, cell, self._scope(local_ns), quiet=self.quiet, plot=self.plot)

    cl.__doc__ = flags.reference()

    @no_var_expand
    @needs_local_scope
    @line_magic
    def cl_device(self, line: str, local_ns: dict[str, Any] | None = None) -> None:
        """Choose the device for later cells, and for kernels already built.

        %cl_device            the picker
        %cl_device SELECTOR   an index, cpu, gpu, accelerator, part of a name, all, or a comma list
        %cl_device --list     a table of the devices
        %cl_device --reset    leave a lost or busy context behind, and start afresh
        """
        from clmagic import text
        from clmagic.api.flags import arguments, grammar
        from clmagic.notebook import picker
        from clmagic.notebook.showing import show
        from clmagic.runtime import selection

        words = line.strip()
        if not words:
            picker.picker().show()
        elif words == "--list":
            show(picker.listing())
        elif words == "--reset":
            selection.reset()
            show(picker.in_use())
        elif words.startswith("--"):
            raise DeviceError(
                f"`%cl_device` has no flag {text.brief(words)}. It takes `--list`, `--reset` or a selector."
            )
        else:
            selection.use(arguments.selector_of(grammar.unquoted(words), self._scope(local_ns)))
            show(picker.in_use())

    @no_var_expand
    @line_magic
    def cl_timings(self, line: str) -> None:
        """Compare this notebook's runs, across edits and devices.

        %cl_timings              all kernels
        %cl_timings KERNEL...    these kernels, or the runs with these labels
        """
        from clmagic.notebook import measuring

        measuring.show_timings(line)

    @line_magic
    def cl_doctor(self, line: str) -> None:
        """Say what is installed, what is missing, and which command fixes it."""
        from clmagic.display import blocks
        from clmagic.guard.doctor import examine
        from clmagic.notebook.showing import show

        show(blocks.varying(blocks.checklist(examine().checks)))


def _next_cell(_: object) -> None:
    stops.absorbed.clear()


def _notice_lost_magic(result: Any) -> None:
    """A cell of OpenCL C that has lost its `%%cl` line fails in IPython, and leaves its earlier kernels in place."""
    error = result and (result.error_before_exec or result.error_in_exec)
    if isinstance(error, SyntaxError | UsageError) and result.info:
        from clmagic.api import outdated

        names = outdated.functions_in(result.info.raw_cell, only_void=True)
        outdated.kernels_failed(names, "It did not run as OpenCL C: its first line must start with `%%cl`.")


def _stop_the_queue(result: Any) -> None:
    """A cell that answered Stop with its results so far shows no error, but the cells queued behind it must not run."""
    if stops.absorbed.is_set() and result is not None and result.success:
        result.error_in_exec = KeyboardInterrupt("The cell was stopped.")


def load_ipython_extension(shell: Any) -> None:
    unload_ipython_extension(shell)
    shell.register_magics(ClMagics)
    cells.watch()
    tracebacks.shorten()
    shell.events.register("pre_run_cell", _next_cell)
    shell.events.register("post_run_cell", _notice_lost_magic)
    shell.input_transformers_cleanup.insert(0, magic_first)
    hooks.install(shell)
    keep_figures_sharp(shell)
    if hasattr(shell, "kernel"):
        progress.console = NotebookConsole()
        editor_of(shell).connect()
        shell.events.register("post_run_cell", _stop_the_queue)


def unload_ipython_extension(shell: Any) -> None:
    manager = shell.magics_manager
    magics = manager.registry.pop("ClMagics", None)
    if magics is None:
        return
    for kind, table in magics.magics.items():
        for name in table:
            manager.magics[kind].pop(name, None)
    shell.configurables.remove(magics)
    shell.events.unregister("pre_run_cell", _next_cell)
    shell.events.unregister("post_run_cell", _notice_lost_magic)
    shell.input_transformers_cleanup.remove(magic_first)
    hooks.remove(shell)
    if hasattr(shell, "kernel"):
        editor_of(shell).disconnect()
        shell.events.unregister("post_run_cell", _stop_the_queue)
    progress.console = progress.Console()
