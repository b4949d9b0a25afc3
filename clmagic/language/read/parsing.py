"""Reads a Source with clang.

    parsed = parse(source, Target.of(device))
    for node in parsed.kernels["add"].walk():
        if node.kind == "subscript":
            print(parsed.text_of(node), node.type.space, parsed.place(node.start).line)

tree.py describes the nodes. Importing this module loads libclang, which can crash on a hostile source: use it in a
worker process. Nothing is read from or written to a temporary folder.
"""

from __future__ import annotations

import contextlib
import functools
import sys
from collections.abc import Iterator
from dataclasses import dataclass

from clmagic.compiler.diagnostics import SHOWN, Diagnostic
from clmagic.compiler.hints import hint_for
from clmagic.compiler.source import Source
from clmagic.compiler.tokens import code_tokens
from clmagic.language.read import libclang, prelude
from clmagic.language.read.conditions import Consulted
from clmagic.language.read.expansion import Expansion, expand
from clmagic.language.read.places import Origins, Place, Unreadable
from clmagic.language.read.target import Target
from clmagic.language.read.tree import MAX_DEPTH, Node
from clmagic.language.read.tree_reader import Refused, character_offsets, read_tree

__all__ = ["Parsed", "Place", "Target", "Unreadable", "parse", "room_to_recurse"]

_MAIN, _PRELUDE = f"{libclang.FOLDER}/program.cl", f"{libclang.FOLDER}/prelude.h"
_FUNCTION_NAME = ("__func__", "__FUNCTION__", "__PRETTY_FUNCTION__")
_NO_ASSERT = "use of undeclared identifier 'assert'"
_WARNINGS = ("-Wuninitialized",)
# Drivers with an older clang only warn of these.
_TOLERATED = ("int-conversion", "implicit-int", "incompatible-pointer-types", "return-type")


@dataclass(frozen=True, eq=False)
class Parsed:
    """A Parsed is a source as clang read it.

    `text` is the whole program, ready to be edited by offset and built with `options`. The user's headers are
    inlined and the user's macros expanded. It has no comments, and no directives but #pragma lines. The driver's
    macros (CLK_LOCAL_MEM_FENCE, FLT_MAX, M_PI) are still there by name, except that integer limits and version
    numbers have become their values inside the user's macros. Its line numbers are not the user's: ask `place`.

    `tree` is its syntax tree, `consulted` what its #if lines asked about a vendor's macros, and `remarks` are
    clang's own warnings, each with its flag and offset.
    """

    source: Source
    target: Target
    text: str
    tree: Node
    consulted: Consulted
    remarks: tuple[libclang.Message, ...]
    origins: Origins
    may_hide_warnings: bool  # See Expansion.
    has_assert: bool = False  # It calls `assert`, and has none of its own.

    @property
    def options(self) -> tuple[str, ...]:
        """Return the source's build options, less the -D options, which `text` has already applied."""
        return tuple(option for option in self.source.options if not option.startswith("-D"))

    @functools.cached_property
    def functions(self) -> list[Node]:
        """Return the functions that have a body, in the order of the text."""
        return [node for node in self.tree.children if node.kind == "function" and node.body]

    @functools.cached_property
    def kernels(self) -> dict[str, Node]:
        return {node.name: node for node in self.functions if node.is_kernel}

    def text_of(self, node: Node) -> str:
        return self.text[node.start : node.end]

    def place(self, offset: int) -> Place:
        """Return where the character at `offset` was written. A macro's expansion is placed at the start of its use."""
        return self.origins.place(offset)

    def end_place(self, offset: int) -> Place:
        """Return the place just after something that ends at `offset`, or just after the use of the macro that it ends
        in.
        """
        return self.origins.place(offset, closing=True)


def parse(source: Source, target: Target, *, bodies: bool = True) -> Parsed:
    """Parse `source`. Raise Unreadable if it has errors, or something that only a driver knows, such as inline
    assembly.

    Without `bodies`, it reads what it can of the declarations, and passes over errors.
    """
    parsed = _parse(source, target, expand(source, target), bodies)
    if bodies and any(name in parsed.text for name in _FUNCTION_NAME):
        return _parse(source, target, _with_function_names(parsed), bodies)
    return parsed


def _with_function_names(parsed: Parsed) -> Expansion:
    """Return the text with each `__func__` replaced by a string, because a checked build renames functions."""
    text, origins = parsed.text, parsed.origins
    for function in reversed(parsed.functions):
        for token in reversed(code_tokens(parsed.text_of(function))):
            if token.text in _FUNCTION_NAME:
                start, end, name = function.start + token.start, function.start + token.end, f'"{function.name}"'
                text, origins = text[:start] + name + text[end:], origins.after_replacing(start, end, len(name))
    return Expansion(text, origins, parsed.consulted, parsed.may_hide_warnings)


def _parse(source: Source, target: Target, expansion: Expansion, bodies: bool) -> Parsed:
    """Parse the expanded text. If clang finds `assert` undeclared, parse it again with the built-in one."""
    with contextlib.suppress(_LacksAssert):
        return _parse_once(source, target, expansion, bodies, has_assert=False)
    try:
        return _parse_once(source, target, expansion, bodies, has_assert=True)
    except Unreadable as unreadable:
        unreadable.has_assert = True
        raise


class _LacksAssert(Exception):
    pass


def _parse_once(source: Source, target: Target, expansion: Expansion, bodies: bool, *, has_assert: bool) -> Parsed:
    text, origins = expansion.text, expansion.origins
    files = {_MAIN: text, _PRELUDE: prelude.header(text, target, source.options) + prelude.ASSERT * has_assert}
    with libclang.translation_unit(files, _arguments(source, target), 0 if bodies else libclang.WITHOUT_BODIES) as unit:
        if not unit:
            raise Unreadable("clang could not parse the source")
        characters = character_offsets(text)
        messages = [
            message._replace(offset=characters(message.offset) if message.path == _MAIN else -1)
            for message in libclang.messages(unit)
        ]
        if not has_assert and any([message.text == _NO_ASSERT for message in messages]):
            raise _LacksAssert
        if errors := [message for message in messages if message.is_error and bodies]:
            raise Unreadable.because([_error(message, text, origins, target) for message in errors[:SHOWN]])
        known = prelude.known_macros(target, source.options)
        macros = prelude.constants(target).keys() | {name for name, value in known.items() if value != name}
        try:
            tree = read_tree(unit, text, target.address_bits // 8, macros)
        except Refused as refused:
            what, offset = refused.args
            error = origins.place(offset).diagnostic("error", f"only the driver can read {what}")
            raise Unreadable.because([error]) from None
        except RecursionError:
            raise Unreadable("a type is nested too deeply") from None
    remarks = tuple(message for message in messages if message.offset >= 0)
    return Parsed(
        source, target, text, tree, expansion.consulted, remarks, origins, expansion.may_hide_warnings, has_assert
    )


@contextlib.contextmanager
def room_to_recurse(frames_per_level: int = 5) -> Iterator[None]:
    """Raise the recursion limit, so that Python functions can walk the deepest tree that `parse` gives."""
    before = sys.getrecursionlimit()
    sys.setrecursionlimit(before + frames_per_level * MAX_DEPTH)
    try:
        yield
    finally:
        sys.setrecursionlimit(before)


def _arguments(source: Source, target: Target) -> list[str]:
    language, features = min(target.language_for(source.options), 300), target.features_for(source.options)
    supported = ",".join(f"+{name}" for name in (*target.extensions, *features))
    return [
        *("-x", "cl", f"-cl-std=CL{language // 100}.{language // 10 % 10}"),
        *("-target", "spir64" if target.address_bits == 64 else "spir"),
        *("-cl-no-stdinc", "-nostdinc", "-undef", "-include", _PRELUDE, "-fno-spell-checking"),
        *("-Xclang", "-fdeclare-opencl-builtins", "-Xclang", f"-cl-ext=-all,{supported}".rstrip(",")),
        *("-Wno-everything", *(f"-Wno-{name}" for name in _TOLERATED), *_WARNINGS),
        *(option for option in source.options if option == "-cl-single-precision-constant"),
    ]


def _error(message: libclang.Message, text: str, origins: Origins, target: Target) -> Diagnostic:
    if message.offset < 0:
        return Diagnostic("error", None, None, None, message.text)
    last = len(text.rstrip())
    place = origins.place(message.offset) if message.offset < last else origins.place(last, closing=True)
    return place.diagnostic(
        "error", message.text, hint_for(message.text, place.code, "cl_khr_fp64" in target.extensions, place.column)
    )
