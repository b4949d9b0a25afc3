"""Reads the checks from a teacher's notebook, and sets them among a submission's cells."""

from __future__ import annotations

import ast
import builtins
from pathlib import Path
from typing import NamedTuple

import nbformat

from clmagic import text
from clmagic.errors import ClError, LaunchError
from clmagic.notebook.exercising import as_python
from clmagic.teach.exercises import check_points

_LARGEST = 256 << 20


class NotANotebook(ClError):
    pass


class CodeCell(NamedTuple):
    """A code cell. `number` counts all cells, from 1."""

    number: int
    source: str
    tags: tuple[str, ...]


class Exercise(NamedTuple):
    """One of the teacher's exercises. `setup` is the teacher's code between the exercise before and this one."""

    name: str
    points: float
    source: str
    setup: list[str]


class Assignment(NamedTuple):
    """What the teacher's notebook asks. `borrowed` are its functions that the checks take from each submission."""

    exercises: list[Exercise]
    imports: list[str]
    borrowed: list[str]


class Snippet(NamedTuple):
    """Code to run: part of the student's `cell`, or else the teacher's, which may be the check of an `exercise`."""

    source: str
    cell: int | None = None
    exercise: Exercise | None = None


def read_cells(path: Path) -> list[CodeCell]:
    try:
        if not path.is_file():
            raise NotANotebook("there is no such file")
        if not 0 < (size := path.stat().st_size) <= _LARGEST:
            raise NotANotebook(f"it is larger than {text.size(_LARGEST)}" if size else "it is empty")
        notebook = nbformat.convert(nbformat.reader.reads(path.read_bytes()), 4)
        if odd := {cell.cell_type for cell in notebook.cells} - {"code", "markdown", "raw"}:
            raise NotANotebook(f"it has a cell of the unknown type {text.brief(odd.pop())}")
        return [
            CodeCell(number, "".join(cell.source), tuple(cell.get("metadata", {}).get("tags", ())))
            for number, cell in enumerate(notebook.cells, 1)
            if cell.cell_type == "code"
        ]
    except NotANotebook:
        raise
    except OSError as error:
        raise NotANotebook((error.strerror or str(error)).lower()) from None
    except Exception:  # nbformat raises errors of many classes.
        raise NotANotebook("it is damaged, or is another kind of file") from None


def read_assignment(path: Path) -> Assignment:
    """Read the checks, which are the cells that have an exercise or the tag `check`. No other cell is ever run."""
    try:
        cells = read_cells(path)
    except NotANotebook as error:
        raise LaunchError(f"{path} cannot be read as a notebook: {error}. Give the teacher's .ipynb file.") from None
    exercises: list[Exercise] = []
    setup: list[str] = []
    used: set[str] = set()
    others: list[tuple[CodeCell, ast.stmt]] = []
    for cell in cells:
        python, body = _parsed(cell.source)
        nodes = [node for statement in body for node in ast.walk(statement)]
        found = sum(1 for node in body if _decorator(node))
        written = sum(line.startswith("@clmagic.exercise") for line in cell.source.splitlines())
        if found < max(written, sum(1 for node in nodes if _decorator(node))):
            raise LaunchError(
                f"Cell {cell.number} of {path} has an exercise that cannot be marked. Define it at the top level of a "
                "cell that is valid Python, with no `%%` magic."
            )
        if not found and "check" not in cell.tags:
            others += [(cell, statement) for statement in body]
            continue
        used |= {node.id for node in nodes if isinstance(node, ast.Name)}
        for source, node in _pieces(python, body):
            if node is None:
                setup.append(source)
                continue
            if node.name in ("file", "total", *[each.name for each in exercises]):
                raise LaunchError(
                    f"In cell {cell.number} of {path}, the name `{node.name}` already heads a column of the marks. "
                    "Give each exercise a name of its own."
                )
            exercises.append(Exercise(node.name, _points(node), source, setup))
            setup = []
    if not exercises:
        raise LaunchError(f"{path} has no exercise. Put `@clmagic.exercise(points=1)` above each check's function.")
    imports = [line for _, statement in others for name, line in _imports(statement) if name in used]
    # A student's variable `sum` must not hide Python's from a check, unless the teacher's notebook has one too.
    defined = {_name_bound_by(node) for _, statement in others for node in ast.walk(statement)}
    if shadowable := sorted((used & vars(builtins).keys()) - defined - {"__name__"}):
        imports.insert(0, f"from builtins import {', '.join(shadowable)}")
    functions = [
        node.name for cell, node in others if isinstance(node, ast.FunctionDef) and "exercise" not in cell.tags
    ]
    return Assignment(exercises, imports, sorted(used.intersection(functions)))


def steps_of(cells: list[CodeCell], assignment: Assignment) -> tuple[list[Snippet], dict[str, str]]:
    """Return the steps to run, and a remark on each check that the submission has changed or lacks.

    The teacher's check stands where the student's last copy of it stood, or else at the end.
    """
    exercises = {each.name: each for each in assignment.exercises}
    theirs: list[Snippet] = []
    copies: dict[str, ast.FunctionDef] = {}
    for cell in cells:
        pieces = _pieces(*_parsed(cell.source)) if "exercise" in cell.source else []
        if not any(node for _, node in pieces):
            theirs.append(Snippet(cell.source, cell.number))
            continue
        for source, node in pieces:
            if node is None:
                theirs.append(Snippet(source, cell.number))
            elif exercise := exercises.get(node.name):
                copies[node.name] = node
                theirs = [step for step in theirs if step.exercise is not exercise]
                theirs.append(Snippet(exercise.source, exercise=exercise))
    remarks = {}
    for name, exercise in exercises.items():
        if name not in copies:
            theirs.append(Snippet(exercise.source, exercise=exercise))
            remarks[name] = "The submission lacks this check, so the teacher's was run after the last cell."
        elif ast.dump(copies[name]) != ast.dump(ast.parse(exercise.source).body[0]):
            remarks[name] = "The submission's copy of this check differs, so the teacher's was run in its place."
    steps, waiting = [], list(assignment.exercises)
    imports = [Snippet(line) for line in assignment.imports]
    for step in theirs:
        while step.exercise in waiting:
            steps += [*imports, *map(Snippet, waiting.pop(0).setup)]
            imports = []
        steps.append(step)
    return steps, remarks


def _parsed(cell: str) -> tuple[str, list[ast.stmt]]:
    """Return a cell's text as Python, and its statements. A cell with a syntax error has no statements."""
    try:
        python = as_python(cell).replace("\r\n", "\n")
        return python, ast.parse(python).body
    except (SyntaxError, ValueError, RecursionError):
        return cell, []


def _pieces(python: str, body: list[ast.stmt]) -> list[tuple[str, ast.FunctionDef | None]]:
    """Split a cell into its exercises, each with its function, and the code between them, with None."""
    lines, done = python.split("\n"), 0
    pieces: list[tuple[str, ast.FunctionDef | None]] = []
    for node in body:
        if isinstance(node, ast.FunctionDef) and _decorator(node):
            start, end = node.decorator_list[0].lineno - 1, node.end_lineno or 0
            pieces += [("\n".join(lines[done:start]), None), ("\n".join(lines[start:end]), node)]
            done = end
    return [piece for piece in [*pieces, ("\n".join(lines[done:]), None)] if piece[0].strip()]


def _decorator(node: ast.AST) -> ast.expr | None:
    """Return the decorator that makes this node an exercise, if it has one."""
    for decorator in node.decorator_list if isinstance(node, ast.FunctionDef) else ():
        if ast.unparse(decorator.func if isinstance(decorator, ast.Call) else decorator).split(".")[-1] == "exercise":
            return decorator
    return None


def _points(function: ast.FunctionDef) -> float:
    points = 1
    for keyword in getattr(_decorator(function), "keywords", ()):
        if keyword.arg in ("points", None):
            try:
                points = ast.literal_eval(keyword.value)
            except ValueError:
                raise LaunchError(
                    f"`{function.name}` has `{ast.unparse(keyword)}`, which a submission could change. "
                    "Write the number itself, as in `points=2`."
                ) from None
    check_points(points)
    return points


def _name_bound_by(node: ast.AST) -> str | None:
    if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
        return node.id
    if isinstance(node, ast.alias):
        return node.asname or node.name
    return node.name if isinstance(node, ast.FunctionDef | ast.ClassDef) else None


def _imports(statement: ast.stmt) -> list[tuple[str, str]]:
    """List each module or name of clmagic's that is imported, with a line for it. Other imports might be answers."""
    if isinstance(statement, ast.Import):
        return [(each.asname or each.name.split(".")[0], f"import {ast.unparse(each)}") for each in statement.names]
    if isinstance(statement, ast.ImportFrom) and statement.module == "clmagic":
        return [(each.asname or each.name, f"from clmagic import {ast.unparse(each)}") for each in statement.names]
    return []
