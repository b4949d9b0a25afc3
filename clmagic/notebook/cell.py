"""Runs a `%%cl` cell: reads its flags, builds it, binds and runs the launch, and shows the result."""

from __future__ import annotations

import contextlib
import keyword
import sys
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from IPython.display import display

from clmagic import plots, text
from clmagic.api import cells, outdated, supervision
from clmagic.api.flags import arguments, files, grammar
from clmagic.api.flags.scope import Scope
from clmagic.api.flags.table import NEED_ANOTHER
from clmagic.api.following import FollowingBuild
from clmagic.api.program import Kernel, Program, latest, publish
from clmagic.binding.request import Binding
from clmagic.compiler.source import Source
from clmagic.display import blocks, code
from clmagic.display.blocks import Block
from clmagic.display.document import block_of
from clmagic.errors import BuildError, ClError, KernelFault, LaunchError, MismatchError, amend, keep_to_headline
from clmagic.execute.run import Run, history
from clmagic.guard.launch import GuardedLaunch
from clmagic.instruments.numerics.nans import NanWatch
from clmagic.lab import causes, expect, host_script
from clmagic.measure import benchmark
from clmagic.measure.benchmark import Benchmark
from clmagic.notebook import header, logs, measuring, replaying, report, tracing
from clmagic.notebook.layout import FLAG_LINE
from clmagic.notebook.showing import show
from clmagic.notebook.watching import Watcher
from clmagic.runtime.progress import kind_of, still_running
from clmagic.runtime.settings import settings
from clmagic.tuning import space
from clmagic.tuning.outcome import Tuning
from clmagic.worker.process import warm_up


def run_cell(line: str, body: str | None, scope: Scope, *, quiet: bool, plot: bool) -> None:
    """Run `%%cl`, or `%cl FILE` if `body` is None. A failure before the build has ended outdates earlier kernels."""
    cell = None
    try:
        cell = Cell(line, body, scope, quiet=quiet, plot=plot)
        cell.run()
    except BaseException as error:
        if not (cell and cell.program):
            source, cause = cell and cell.source, outdated.cause_of(error)
            names = outdated.functions_in(source.text if source else body or "")
            outdated.kernels_failed(names, cause, source.digest if source else None)
            outdated.header_failed("\n".join([line, *FLAG_LINE.findall(body or "")]), cause)
            if cells.current:
                cells.current.failure = cause
        raise


class Cell:
    """Kernels are bound once they have been built, and outputs once they hold results, even if the cell then fails."""

    def __init__(self, line: str, body: str | None, scope: Scope, *, quiet: bool, plot: bool) -> None:
        self.flags = grammar.parse(line if body is None else grammar.with_continuations(line, body))
        self.body, self.scope, self._line = body, scope, self.flags
        self.source: Source | None = None
        self.program: Program | None = None
        self._runs = "global" in self.flags  # A file's own `-g` only makes it a function.
        self._check_lead()
        self._code = Path(scope.expand(self.flags.lead, "FILE")).expanduser() if body is None else body
        if isinstance(self._code, Path):
            self._add_files_flags(self._code)
        flags = self.flags
        self.quiet, self.plot = quiet or "quiet" in flags, plot or "plot" in flags
        self.page: list[Block] = []
        self.names: dict[str, Any] = {}  # These variables are set when the cell ends.
        self._printed = ""
        self._script = ""
        self._compiled: dict[str, str] = {}
        self._tuning: Tuning | None = None
        self._figures: list[Any] = []
        self._check_flags()

    def _add_files_flags(self, path: Path) -> None:
        if not self._runs:
            arguments.check_range(self.flags)
        self.flags = files.with_file(self.flags, path)
        if missing := {name: module for name, module in files.MODULES.items() if name not in self.scope}:
            self.scope = self.scope.with_names(missing)

    def _check_lead(self) -> None:
        flags = self.flags
        if self.body is None and not flags.lead:
            raise LaunchError(
                "`%cl` needs a file:  %cl kernels.cl [flags]\nFor source in the cell, start it with `%%cl`."
            )
        if self.body is not None and flags.lead:
            hint = grammar.stray_hint(flags.lead) or f" For a size, write `-g {flags.lead[:40]}`."
            raise LaunchError(f"`%%cl` takes only flags, but starts with {text.brief(flags.lead)}.{hint}")

    def _check_flags(self) -> None:
        flags = self.flags
        if "header" in flags and (self.body is None or flags.values.keys() - {"header", "quiet"}):
            raise LaunchError(
                "`--header` goes alone on a `%%cl` line, since a header is built by the cells that include it. "
                "Give the other flags to those."
            )
        arguments.check_range(flags)
        if "show" in flags and (timed := [f"--{name}" for name in ("bench", "flops", "bytes") if name in flags]):
            raise LaunchError(f"`--show` draws the arrays, but `{timed[0]}` runs on copies of them. Use two cells.")
        for helper, served in NEED_ANOTHER.items():
            if helper in flags and not any(each in flags for each in served):
                raise LaunchError(f"`--{helper}` would do nothing without `--{served[0]}`. Add that, or drop it.")
        name = flags.one("name")
        if name is not None and (not name.isidentifier() or keyword.iskeyword(name)):
            raise LaunchError(f"`-n` takes a variable's name, not {text.brief(name)}.{grammar.stray_hint(name)}")

    def run(self) -> None:
        warm_up()
        try:
            if name := self.flags.one("header"):
                self.page += header.define(name, self.body or "", self.quiet)
                outdated.header_defined(name)
                return
            program = self._build(self._search())
            try:
                self._launch(program) if self._runs else self._describe(program)
            except BaseException:
                with contextlib.suppress(ClError):  # The first error is the one to report.
                    self._define(program)
                raise
            self._define(program)
        except (BuildError, KernelFault) as error:
            self._explain(error)
            raise
        except MismatchError as error:
            if error.mask is not None and not error.mask.all():
                self._figures.insert(0, plots.plot(error))
            raise
        finally:
            self._show()

    def _source_in(self, scope: Scope) -> Source:
        return arguments.source_of(self.flags, self._code, scope, self._compiled)

    def _search(self) -> Mapping[str, Any]:
        """Return the best values of `--tune`, or no values if the cell runs no search."""
        if "tune" not in self.flags or not self._runs:
            return {}
        scope = self.scope.with_names(arguments.macros_of(self.flags, {}))
        try:
            self._tuning = measuring.tune(self.flags, scope, self._source_in, self._tolerances())
        except ClError:
            with contextlib.suppress(ClError):  # The search's error is the one to report.
                self._define_first_candidate(scope)
            raise
        return self._tuning.best.values

    def _define_first_candidate(self, scope: Scope) -> None:
        """A search can fail though its kernel is right, as with a wrong `--expect`. That kernel is still bound."""
        expressions, rules = measuring.tuned_expressions(self.flags), self.flags.all("restrict")
        axes = space.read({name: scope.evaluate(each, "--tune") for name, each in expressions.items()})
        first = space.combinations(
            axes, lambda values: all(scope.with_names(values).evaluate(rule, "--restrict") for rule in rules)
        )[0]
        self._define(self._build(first))
        chosen = text.names(f"{name}={value}" for name, value in first.items())
        self.page.append(blocks.remark("note", f"The search has no winner, so the kernel was built with {chosen}."))

    def _build(self, values: Mapping[str, Any]) -> Program:
        """Build the source, with these values for the names of `--tune`."""
        flags, self.scope = self.flags, self.scope.with_names(values)
        source = self._source_in(self.scope)
        self.source = space.source_for(source, dict(values)) if values else source
        # From here on, the tuned values stand in for any `-D` of their names.
        tuned = [f"{name}={grammar.escaped(grammar.as_text(value))}" for name, value in values.items()]
        file, run = None, cells.current
        if isinstance(self._code, Path):
            file = files.FlaggedFile(self._code, _with_defines(self._line, tuned), flags, self.scope, self._compiled)
        self.scope = arguments.with_macros(_with_defines(flags, tuned), self.scope, self._compiled)
        self._compiled |= {name: grammar.as_text(value) for name, value in values.items()}
        home = run if run and self.body and self.body.strip() in run.text else None
        device = arguments.selector_of(flags.one("device"), self.scope)
        program = Program(FollowingBuild(self.source, device, file=file, by_magic=True, cell=home))
        self._note_missing_kernels(program, home)
        if home:
            home.builds |= dict.fromkeys(program.kernels, program.build)
        self.program = publish(program)
        return program

    def _note_missing_kernels(self, program: Program, run: cells.CellRun | None) -> None:
        """Record the functions that may have lost their `__kernel`.

        Where cells have no ids, a cell counts as an edit of an earlier one if the two have a kernel in common.
        """
        kernels, has_id = program.kernels.keys(), run and run.id
        plain = outdated.functions_in(program.source, only_void=True) - kernels
        for name in plain:
            earlier = latest.get(name)
            if not kernels or not earlier or (not has_id and kernels & _built_with(earlier)):
                outdated.kernels_failed([name], outdated.NO_KERNEL)
        if run and (plain or not kernels):
            run.failure = outdated.NO_KERNEL if not kernels or plain & latest.keys() else ""

    def _describe(self, program: Program) -> None:
        self.page += report.built(program, self.quiet)
        if not program.kernels:
            self.page.append(blocks.remark("warning", f"The source defines no kernel. {outdated.NO_KERNEL}"))
        if not self.quiet:
            self.page += report.signatures(program)
        self._inspect(program, None)

    def _launch(self, program: Program) -> None:
        began = time.perf_counter()
        try:
            binding, made = arguments.binding_of(self.flags, program, self.scope)
            expectations = self._expectations()
            aims = measuring.aims_of(self.flags, self.scope)
            watch = self._watcher(made)
        except Exception:
            self.page += report.built(program, quiet=True)
            raise
        self.page += report.built(program, self.quiet, binding)
        if not self.quiet:
            self.page.append(report.bindings(binding))
        script = host_script.script(binding) if "show-host" in self.flags else ""

        trace = tracing.before_run(binding) if "trace" in self.flags else None
        aims = tracing.with_counts(aims, trace)
        asked = replaying.Asked(each, self.scope, binding) if (each := self.flags.one("explain")) is not None else None

        def launch(copied: Binding) -> Run:
            # A benchmark changes no array of the user's, unless it is of a search's winner, whose results are kept.
            running = binding if self._tuning else copied
            kept = causes.KeptLaunch(running) if expectations else None
            start = time.perf_counter() if expectations or aims or script or trace or asked or watch else began
            try:
                run = self._run(running, start, binding, watch)
            except KeyboardInterrupt as interrupt:  # Under `--show`, the arrays keep the steps that were done.
                self.names |= made if getattr(interrupt, "steps_done", 0) else {}
                raise
            self.names |= made
            if asked:
                asked.after(run, running)
                self._figures.append(replaying.Output(asked.explanation, quiet=self.quiet))
            try:
                self._verify(expectations, run, lambda got: self._after(running, binding, made, got), kept)
            except MismatchError:
                run.mismatched = True
                run.trace = trace
                self._figures += tracing.outputs(trace, self.quiet)
                history.append(run)
                raise
            if not self.quiet:
                self.page += measuring.left_alone(binding, running)
            return run

        run = benchmark.measure(binding, aims, launch) if aims else launch(binding)
        run.tuning, run.trace = self._tuning, trace
        replaying.keep(run, asked.explanation if asked else None)
        self._figures += tracing.outputs(trace, self.quiet)
        history.append(run)
        if self.plot and not run.checked and binding.plan.running:
            self._figures.append(plots.plot(run))
        self._add_measurements(run.benchmark)
        self._inspect(program, binding)
        self._script = script

    def _watcher(self, made: dict[str, Any]) -> Watcher | None:
        if (expression := self.flags.one("show")) is None:
            return None
        return Watcher(expression, self.scope.value_of(self.flags, "every"), self.scope.with_names(made))

    def _run(self, running: Binding, began: float, binding: Binding, watch: Watcher | None) -> Run:
        looked = time.perf_counter()
        nans = NanWatch(running)
        began += time.perf_counter() - looked  # That look is no part of the launch's time.
        with still_running(", ".join(step.kernel for step in running.plan.steps)):
            run = watch.run(running, began) if watch else GuardedLaunch(running).first(running, began, in_cell=True)
        self._printed = run.printed
        if not self.quiet:
            self.page.append(report.ran(binding, run))
        drawn = set(map(str, binding.warnings))
        self.page += [blocks.remark(*kind_of(note)) for note in (*run.notes, nans.note()) if note and note not in drawn]
        return run

    def _after(self, ran: Binding, binding: Binding, made: dict[str, Any], expression: str) -> Scope:
        return self.scope.with_names(made) if ran is binding else measuring.as_if_run(self.scope, ran, expression)

    def _add_measurements(self, result: Benchmark | None) -> None:
        if self._tuning and (self.plot or not self.quiet):
            self._figures.append(plots.plot(self._tuning))
        if result:
            self.page.append(blocks.spaced(block_of(result)))
            if self.plot or (result.flops and result.bytes and not self.quiet):
                self._figures.append(plots.plot(result))

    def _inspect(self, program: Program, binding: Binding | None) -> None:
        for found in measuring.inspections(program, binding) if "inspect" in self.flags else ():
            self.page.append(blocks.spaced(block_of(found)))

    def _tolerances(self) -> dict[str, Any]:
        found = {name: self.scope.value_of(self.flags, name) for name in ("rtol", "atol")}
        for name, value in found.items():
            expect.check_tolerance(value, f"--{name}")
        return found

    def _expectations(self) -> list[tuple[str, str, Any]]:
        """Return the two sides of each `--expect`, and the value that the right side has before the run."""
        pairs = [grammar.sides(value, "--expect") for value in self.flags.all("expect")]
        self._tolerances()
        return [(got, want, expect.snapshot(self.scope.evaluate(want, "--expect"))) for got, want in pairs]

    def _verify(
        self,
        expectations: list[tuple[str, str, Any]],
        run: Run,
        after: Callable[[str], Scope],
        kept: causes.KeptLaunch | None,
    ) -> None:
        if run.checked and not self.quiet:
            warned = any(kind_of(note)[0] == "warning" for note in run.notes)
            self.page.append(blocks.remark("ok", f"The checker found no {'other ' * warned}problem."))
        for got, want, value in expectations:
            actual = after(got).evaluate(got, "--expect")
            try:
                expect.expect(actual, value, name=f"`{got}`", **self._tolerances())
            except MismatchError as error:
                if kept and error.mask is not None and not supervision.current:  # An exercise makes its own search.
                    self._search_cause(error, actual, kept, run)
                raise
            if not self.quiet:
                self.page.append(blocks.remark("ok", f"`{got}` matches `{want}`."))

    def _search_cause(self, error: MismatchError, actual: Any, kept: causes.KeptLaunch, run: Run) -> None:
        kept.notes = run.notes
        search = causes.Search(error, actual, [kept])
        search.run(causes.SECONDS, is_fresh=True)
        self.page.append(search.details())
        if search.explanation and search.explanation.record and not run.explanation:
            self._figures.append(replaying.Output(search.explanation, picture=True))
        replaying.keep(run, search.explanation)

    def _define(self, program: Program) -> None:
        program.build.unpin()  # `-d` is for this cell. From now on, its kernels follow the current device.
        holder = self.flags.one("name")
        if holder:
            self.names[holder] = program
        for name, kernel in program.kernels.items():
            is_free = name not in self.names and not self.scope.is_reserved(name)
            if is_free and (name not in self.scope or isinstance(self.scope[name], Kernel)):
                self.names[name] = kernel
            else:
                way = (
                    f"The kernel is `{holder or 'prog'}.kernels['{name}']`{'' if holder else ', if you add `-n prog`'}."
                )
                self.page.append(blocks.remark("note", f"The name `{name}` is taken, and was left alone. {way}"))
        self.scope.variables.update(self.names)
        program.take_flags(self.flags, self.scope, self._compiled, ran=self._runs)

    def _explain(self, error: BuildError | KernelFault) -> None:
        self._printed = getattr(error, "printed", "")
        # A fault that the checker did not find quotes its own line.
        is_listed = isinstance(error, BuildError) or "check" in self.flags or settings.check
        # Python makes a tuple of `{3,5,7}`, where C's own braces were probably meant.
        if isinstance(error, BuildError) and any(len(grammar.split(field)) > 1 for field in self._compiled):
            self.page.append(blocks.hint(grammar.BRACES))
            amend(error, grammar.BRACES)
        if is_listed and any(found.severity == "error" for found in error.diagnostics):
            self.page.append(blocks.varying(logs.as_block(error.diagnostics, {"": getattr(error, "log", "")})))
            keep_to_headline(error)

    def _show(self) -> None:
        show(*([measuring.after_tuning(self._tuning, self.page)] if self._tuning else self.page))
        if self._printed:
            sys.stdout.write(self._printed)
            sys.stdout.flush()
        if self._script:
            show(code.listing(self._script, "python"))  # It is a separate output, so that it can be copied.
        for figure in self._figures:
            display(figure)


def _with_defines(flags: grammar.ParsedFlags, defines: list[str]) -> grammar.ParsedFlags:
    return grammar.ParsedFlags(flags.lead, flags.values | {"define": flags.all("define") + defines})


def _built_with(kernel: Kernel) -> set[str]:
    """Return the names of the kernels that were built together with this one. This builds nothing."""
    return {name for description in kernel.build.described.values() for name in description.kernels}
