"""Cheap looks at source text, for hints and safe-side guesses. Types and layouts come from the compiler."""

from __future__ import annotations

import functools
import itertools
import re
from collections.abc import Iterator

_COMMENT_OR_STRING = re.compile(r"""//[^\n]*|/\*.*?(?:\*/|\Z)|"(?:\\.|[^"\\\n])*"?|'(?:\\.|[^'\\\n])*'?""", re.DOTALL)
_TOKEN = re.compile(r"""\w+|"(?:\\.|[^"\\\n])*"?|'(?:\\.|[^'\\\n])*'?|[=!<>+\-*/%&|^]=|##|\S""")
_TYPE = re.compile(r"u?(char|short|int|long|half|float|double)(2|3|4|8|16)?")
_BYTES = {"char": 1, "short": 2, "half": 2, "int": 4, "float": 4, "long": 8, "double": 8}
_CLOSERS = {"(": ")", "[": "]", "{": "}"}
MAX_ALIGNMENT = 128


def blank_comments(code: str) -> str:
    """The same text, with spaces where the comments were."""

    def blank(match: re.Match[str]) -> str:
        return re.sub(r"[^\n]", " ", match[0]) if match[0][0] == "/" else match[0]

    return _COMMENT_OR_STRING.sub(blank, code)


class Scan:
    """The tokens of a program and its headers, before preprocessing."""

    def __init__(self, code: str) -> None:
        self.code = blank_comments(code)
        self.tokens = [*_TOKEN.findall(self.code), "", "", ""]  # padded, so that looking ahead is safe
        self.words = frozenset(self.tokens)

    @functools.cached_property
    def _ends(self) -> dict[int, int]:
        """For each opening bracket, where it closes."""
        ends, stack = {}, []
        for index, token in enumerate(self.tokens):
            if token in _CLOSERS:
                stack.append(index)
            elif stack and token == _CLOSERS[self.tokens[stack[-1]]]:
                ends[stack.pop()] = index
        return ends

    @functools.cached_property
    def _functions(self) -> dict[str, tuple[range, range]]:
        """The token positions of each function's parameters and body."""
        found = {}
        for start, end in self._ends.items():
            name = self.tokens[start - 1]
            defines = self.tokens[start] == "(" and self.tokens[end + 1] == "{" and end + 1 in self._ends
            if defines and name not in ("if", "for", "while", "switch"):
                found[name] = range(start, end), range(end + 1, self._ends[end + 1])
        return found

    def body(self, function: str) -> list[str]:
        span = self._functions.get(function, (None, range(0)))[1]
        return self.tokens[span.start : span.stop]

    @functools.cached_property
    def cast_alignment(self) -> int:
        """The alignment of the widest type that the code might reach an array through, by a cast or so."""
        if self.words & {"##", "aligned", "__aligned__", "ext_vector_type", "vector_size"}:
            return MAX_ALIGNMENT
        signatures: set[int] = set()
        for parameters, _ in self._functions.values():
            if self.tokens[parameters.start - 3] in ("kernel", "__kernel"):
                signatures.update(parameters)
        widest = 1
        for index, token in enumerate(self.tokens):
            match = _TYPE.fullmatch(token.removeprefix("atomic_"))
            if match and index not in signatures and not self._is_value(index):
                widest = max(widest, _BYTES[match[1]] * {"3": 4}.get(match[2], int(match[2] or 1)))
        return widest

    def _is_value(self, index: int) -> bool:
        """The type at `index` declares a plain variable or function, or casts a value."""
        one, two = self.tokens[index + 1 : index + 3]
        declares = one.isidentifier() and two in ("=", "(") and self.tokens[index - 1] != "typedef"
        return declares or (one == ")" and self.tokens[index - 1] == "(" and two != "")

    @functools.cached_property
    def field_names(self) -> list[str]:
        """Every name that might be a struct's field."""
        names: list[str] = []
        for start, end in self._ends.items():
            before = self.tokens[max(start - 12, 0) : start]
            before = before[max((i for i, t in enumerate(before) if t in ";{}"), default=-1) + 1 :]
            if self.tokens[start] == "{" and {"struct", "union"} & set(before) and not self._is_body(start):
                names += self._declared(self.tokens[start : end + 1])
        for macro in re.findall(r"#[ \t]*define((?:\\\n|[^\n])*)", self.code):
            if ";" in macro:
                names += self._declared(_TOKEN.findall(macro))
        return list(dict.fromkeys(names))

    def _is_body(self, start: int) -> bool:
        return any(body.start == start for name, (_, body) in self._functions.items() if name[:2] != "__")

    @staticmethod
    def _declared(tokens: list[str]) -> Iterator[str]:
        for name, after in itertools.pairwise(tokens):
            if name.isidentifier() and after in (";", ",", "[", ")", "__attribute__") and name != "struct":
                yield name

    def only_assigns(self, function: str, pointer: str) -> bool:
        """Every use of `pointer` in `function` is a plain `pointer[...] = `."""
        uses = [i for i in self._functions.get(function, ((), ()))[1] if self.tokens[i] == pointer]
        return bool(uses) and all(
            self.tokens[i + 1] == "[" and self.tokens[self._ends.get(i + 1, i) + 1] == "=" for i in uses
        )

    def image_calls(self, function: str, image: str) -> set[str]:
        """The read_image and write_image functions that `function` calls on `image`."""
        body = self.body(function)
        calls = zip(body, body[2:], strict=False)
        return {call for call, first in calls if first == image and call.startswith(("read_im", "write_im"))}

    def recursive_functions(self) -> list[str]:
        calls = {name: self._functions.keys() & set(self.body(name)) for name in self._functions}
        found = []
        for name, direct in calls.items():
            reached, pending = set(direct), list(direct)
            while pending:
                pending += (new := calls[pending.pop()] - reached)
                reached |= new
            if name in reached:
                found.append(name)
        return found

    def local_arrays(self) -> set[str]:
        return set(re.findall(r"\b(?:__)?local\s+(?:\w+[\s*]+){1,3}(\w+)\s*[\[,;)]", self.code))
