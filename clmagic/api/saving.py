"""Writes a Program as a `.cl` file, whose `//cl:` lines make `clmagic.load` build and run it in the same way."""

from __future__ import annotations

import contextlib
import math
import os
import re
import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from clmagic import text
from clmagic.api.flags import arguments, expressions, files, grammar, outputs
from clmagic.api.flags.grammar import ParsedFlags
from clmagic.api.flags.table import BUILDING, CONTINUATION, DEBUGGING, FLAGS, RUNNING
from clmagic.api.function import Function
from clmagic.compiler.source import Source, is_shipped, write_whole
from clmagic.errors import BuildError, LaunchError
from clmagic.runtime.progress import notice_once

_OF_A_CALL = {flag.name for flag in (*RUNNING, *DEBUGGING)} - {
    "show",
    "every",
    "plot",
    "expect",
    "rtol",
    "atol",
    "explain",
}
_WITH_EXPRESSIONS = ("global", "local", "offset", "arg", "repeat", "pipeline", "timeout")
_HEADER_MARK = "// This file was saved from a header cell, and the next save replaces it."
_LONGEST_VALUE = 200  # A variable's value is written into the flags if it takes at most this many characters.


def save(path: object, source: Source, function: Function | None) -> None:
    """Write the source at `path`, and each header cell that it includes beside it."""
    if not isinstance(path, str | os.PathLike) or not Path(path).name:
        raise BuildError(f'`save` takes the path of a file, such as "blur.cl", not {text.brief(path)}.')
    target = Path(path).expanduser().absolute()
    if not target.parent.is_dir():
        raise BuildError(f"{str(path)!r} cannot be written, because there is no folder {str(target.parent)!r}.")
    headers, flags = _header_files(source, target), function.flags if function else ParsedFlags()
    building = _build_flags(source, target.parent, function.tuned if function else {})
    running, notes = _call_flags(flags, building, function) if function else ({}, [])
    unused = {name: flags.all(name) for name in flags.values.keys() - _OF_A_CALL - {flag.name for flag in BUILDING}}
    code = _without_flags(source.text)
    rows = [f"{CONTINUATION} {_line(each)}" for each in (running, building) if each]
    comments = [f"// {CONTINUATION} {_line(dict(sorted(unused.items())))}"] * bool(unused) + [f"// {n}" for n in notes]
    rows += [comment for comment in comments if comment not in code]
    for file, body in (headers | {target: "\n".join([*rows, code]).rstrip("\n") + "\n"}).items():
        try:
            write_whole(file.resolve(), body)
        except OSError as error:
            raise BuildError(f"{str(file)!r} cannot be written: {error.strerror or error}.") from None
    for note in notes:
        notice_once(f"{target.name}: {note}")


def _without_flags(code: str) -> str:
    """Remove the leading `//cl:` lines, since the flags that they held are written afresh."""
    start = grammar.continuations(code)[1]
    return (re.sub(rf"(?m)^[ \t]*{CONTINUATION}.*\n?", "", code[:start]) + code[start:]).lstrip("\n")


def _header_files(source: Source, target: Path) -> dict[Path, str]:
    """Return the file to write for each header cell. Only a file that an earlier save wrote may be replaced."""
    found = {}
    for header in source.files[1:]:
        if not (header.in_cell or header.path or is_shipped(Path(header.name))):
            raise BuildError(
                f"This Program came from a pickle, so it has no file for the header `{header.name}`. "
                "Save it where it was built."
            )
        if header.in_cell:
            file, body = Path(os.path.normpath(target.parent / header.name)), _HEADER_MARK + header.text
            is_ours = file.is_file() and file.read_bytes().startswith(_HEADER_MARK.encode())
            if (
                file == target
                or not file.is_relative_to(os.path.normpath(target.parent))
                or (file.exists() and not is_ours)
            ):
                raise BuildError(
                    f"The header cell `{header.name}` would be saved as {file}, which is taken or outside the "
                    "folder. Nothing was written. Rename the header, or save in another folder."
                )
            found[file] = body
    return found


def _build_flags(source: Source, home: Path, tuned: Mapping[str, str]) -> dict[str, list[str]]:
    """Return the flags that give this build. They are read from the source, where each `{expr}` is filled in."""
    macros = dict(word[2:].split("=", 1) for word in source.options if word.startswith("-D"))
    for line in source.preamble:
        if match := re.fullmatch(r"#define (\w+(?:\(.*?\))?) (.*)", line):
            macros[match[1]] = match[2]
    own = [path for path in source.paths[bool(source.files[0].path) :] if not is_shipped(path)]
    folders = [each for each in source.folders[1:] if each != home and any(path.is_relative_to(each) for path in own)]
    options = shlex.join(word for word in source.options if not word.startswith("-D"))
    found = {
        "define": [f"{name}={value}" for name, value in sorted({**macros, **tuned}.items())],
        "include": [_relative(folder, home) for folder in dict.fromkeys(folders)],
        "options": [options] * bool(options),
    }
    return {name: [grammar.escaped(value) for value in values] for name, values in found.items() if values}


def _relative(folder: Path, home: Path) -> str:
    with contextlib.suppress(ValueError):  # On Windows, no relative path leads to another drive.
        folder = Path(os.path.relpath(folder, home))
    return folder.as_posix()


def _call_flags(
    flags: ParsedFlags, building: dict[str, list[str]], function: Function
) -> tuple[dict[str, list[str]], list[str]]:
    """Return the flags of a call, with their variables' values written in, and notes for the user."""
    running = {name: values for name, values in flags.values.items() if name in _OF_A_CALL}
    macros = arguments.macros_of(ParsedFlags("", running | building), {})
    kept = {name: value for name, value in function.kept.items() if name not in macros}
    written = {name: literal for name, value in kept.items() if (literal := _literal(value))}
    saved = {name: [_with_values(name, value, written) for value in values] for name, values in running.items()}
    notes = []
    if missing := sorted(kept.keys() - written.keys()):
        notes.append(f"The flags use {text.names(missing)}, which a file cannot hold. Give `load` `{missing[0]}=...`.")
    if function.fixed_shapes:
        shapes = text.names(f"{name}.shape == {shape}" for name, shape in function.fixed_shapes.items())
        notes.append(f"The range or a macro is fixed for {shapes}, and a call of the file does not check that.")
    return saved, notes


def _literal(value: Any) -> str | None:
    """Return Python that gives this value in a file's flags, or None if there is none that is short."""
    found = next((name for name, module in files.MODULES.items() if module is value), None)
    if isinstance(value, np.generic) and value.dtype.kind in "iuf":
        found = f"np.{value.dtype.name}({_literal(value.item())})"
    elif isinstance(value, np.bool_):
        found = repr(bool(value))
    elif type(value) is float and not math.isfinite(value):
        found = f"float('{value}')"
    elif value is None or type(value) in (bool, int, float, str):
        found = repr(value)
    elif type(value) in (tuple, list) and len(value) <= _LONGEST_VALUE and all(items := [_literal(v) for v in value]):
        listed = "".join(f"{item}, " for item in items)
        found = f"({listed})" if type(value) is tuple else f"[{listed}]"
    return found if found and len(found) <= _LONGEST_VALUE else None


def _with_values(flag: str, value: str, written: Mapping[str, str]) -> str:
    """Put the `written` values in place of their variables, in the expressions of one flag."""
    if flag == "out":
        shapes = outputs.requested([value]).items()
        return ",".join(f"{name}[{expressions.replaced(size, written)}]" if size else name for name, size in shapes)
    if flag == "label":
        fields = iter(grammar.fields(value))
        plain = grammar.escaped(grammar.expand(value, lambda _: "\0"))
        return re.sub("\0", lambda _: f"{{{expressions.replaced(next(fields), written)}}}", plain)
    if flag in _WITH_EXPRESSIONS or (flag == "counter" and "=" in value):
        pairs = [(name, expressions.replaced(each, written)) for name, each in grammar.assignments(value)]
        return ", ".join(f"{name}={each}" if name else each for name, each in pairs)
    return value


def _line(flags: Mapping[str, list[str]]) -> str:
    return " ".join(_spelled(name, value) for name, values in flags.items() for value in values)


def _spelled(name: str, value: str) -> str:
    """Write one flag, in quotes if it takes those to be read back as it is."""
    for quote in ("", '"', "'"):
        words = f"{FLAGS[f'--{name}'].spelling} {quote}{value}{quote}".strip()
        with contextlib.suppress(LaunchError):
            if grammar.parse(words).values == {name: [value]}:
                return words
    raise BuildError(f"`--{name} {value[:80]}` cannot be written as a flag. Put it in the source, and save again.")
