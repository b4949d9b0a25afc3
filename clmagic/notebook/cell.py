"""One run of a `%%cl` cell: flags, build, bind, run, show."""

from __future__ import annotations

import keyword
import sys
import time
from typing import Any

from IPython.display import display

from clmagic import plots, text
from clmagic.errors import BuildError, KernelFault, LaunchError, MismatchError
from clmagic.execute.run import Run
from clmagic.guard.process import warm_up
from clmagic.lab import expect
from clmagic.launch import dispatch
from clmagic.launch.program import Kernel, Program, publish
from clmagic.notebook import grammar, logs, report, request
from clmagic.notebook.flags import NEED_A_RANGE
from clmagic.notebook.page import Page
from clmagic.notebook.scope import Scope
from clmagic.runtime.config import settings


class Cell:
    """`body` is None for `%cl FILE`. No name is bound until everything has succeeded."""

    def __init__(self, line: str, body: str | None, scope: Scope, *, quiet: bool, plot: bool) -> None:
        self.flags = flags = grammar.parse(line if body is None else grammar.with_continuations(line, body))
        self.body, self.scope = body, scope
        self.quiet, self.plot = quiet or "quiet" in flags, plot or "plot" in flags
        self.page = Page()
        self.names: dict[str, Any] = {}  # to be bound
        self._printed = ""
        self._figures: list[Any] = []
        self._check_flags()

    def _check_flags(self) -> None:
        flags = self.flags
        if self.body is None and not flags.lead:
            raise LaunchError(
                "`%cl` needs a file:  %cl kernels.cl [flags]\nFor source in the cell, start it with `%%cl`."
            )
        if self.body is not None and flags.lead:
            hint = grammar.stray_hint(flags.lead) or f" For a size, write `-g {flags.lead[:40]}`."
            raise LaunchError(f"`%%cl` takes only flags, but starts with {text.brief(flags.lead)}.{hint}")
        if "global" not in flags and (idle := [flag.spelling for flag in NEED_A_RANGE if flag.name in flags]):
            raise LaunchError(
                f"{text.names(idle)} would do nothing, since only a cell with `-g` runs. Add one, such as `-g a.size`."
            )
        name = flags.one("name")
        if name is not None and (not name.isidentifier() or keyword.iskeyword(name)):
            raise LaunchError(f"`-n` takes a variable's name, not {text.brief(name)}.{grammar.stray_hint(name)}")

    def run(self) -> None:
        if settings.guard != "never":
            warm_up()
        try:
            program = self._build()
            if "global" in self.flags:
                self._launch(program)
            else:
                report.built(self.page, program, self.quiet)
                if not self.quiet:
                    report.signatures(self.page, program)
            self._define(program)
        except (BuildError, KernelFault) as error:
            self._explain(error)
            raise
        except MismatchError as error:
            if error.mask is not None and error.mask.size > 1:
                self._figures = [plots.plot(error)]
            raise
        finally:
            self._show()

    def _build(self) -> Program:
        source = request.source_of(self.flags, self.body, self.scope)
        return Program(source, request.selector_of(self.flags.one("device"), self.scope))

    def _launch(self, program: Program) -> None:
        began = time.perf_counter()
        try:
            job, made = request.job_of(self.flags, program, self.scope)
            expectations = self._expectations()
        except Exception:
            report.built(self.page, program, quiet=True)
            raise
        report.built(self.page, program, self.quiet, job)
        if not self.quiet:
            report.bindings(self.page, job)
        run, _ = dispatch.run(job, time.perf_counter() if expectations else began)
        self._printed = run.printed
        if not self.quiet:
            report.ran(self.page, job, run)
        for note in run.notes:
            self.page.remark("note", note)
        self._verify(expectations, made, run)
        if self.plot and not run.checked and not job.is_empty:
            self._figures.append(plots.plot(run))
        self.names |= made

    def tolerances(self) -> dict[str, Any]:
        found = {
            name: self.scope.evaluate(value, f"--{name}")
            for name in ("rtol", "atol")
            if (value := self.flags.one(name))
        }
        for name, value in found.items():
            expect.check_tolerance(value, f"--{name}")
        return found

    def _expectations(self) -> list[tuple[str, str, Any]]:
        """The two sides of each `--expect`, and the value of the right one."""
        pairs = [grammar.sides(value, "--expect") for value in self.flags.all("expect")]
        self.tolerances()
        return [(got, want, expect.snapshot(self.scope.evaluate(want, "--expect"))) for got, want in pairs]

    def _verify(self, expectations: list[tuple[str, str, Any]], made: dict[str, Any], run: Run) -> None:
        if run.checked and not self.quiet:
            self.page.remark("ok", "Oclgrind found no bad access, race, divergent barrier or uninitialised value.")
        after = self.scope.with_names(made)
        for got, want, value in expectations:
            expect.expect(after.evaluate(got, "--expect"), value, name=f"`{got}`", **self.tolerances())
            if not self.quiet:
                self.page.remark("ok", f"`{got}` matches `{want}`.")

    def _define(self, program: Program) -> None:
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
                self.page.remark("note", f"The name `{name}` is taken, and was left alone. {way}")
        self.scope.variables.update(self.names)
        publish(program)

    def _explain(self, error: BuildError | KernelFault) -> None:
        self._printed = getattr(error, "printed", "")
        if any(found.severity == "error" for found in error.diagnostics):
            self.page.add(*logs.as_blocks(error.diagnostics, {"": getattr(error, "log", "")}), volatile=True)
            error._headline_only = True

    def _show(self) -> None:
        self.page.show()
        if self._printed:
            sys.stdout.write(self._printed)
            sys.stdout.flush()
        for figure in self._figures:
            display(figure)
