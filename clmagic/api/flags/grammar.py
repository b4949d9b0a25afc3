"""Reads a magic's line. A value runs to the next known flag outside brackets and quotes."""

from __future__ import annotations

import functools
import itertools
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field

from clmagic import text
from clmagic.api.flags.table import CONTINUATION, FLAGS, Flag
from clmagic.compiler.tokens import tokens
from clmagic.errors import LaunchError

BRACES = "Braces in a flag hold Python, and are replaced by its value. For C's own, double them:  -D TAPS={{3,5,7}}"
_CLOSERS = {"(": ")", "[": "]", "{": "}"}
_WORD = re.compile(r"--?[A-Za-z][\w-]*")
_ASSIGNED = re.compile(r"\s*(\w+(?:\.\w+)?)\s*=(?!=)")
_WITH_A_SPACE = re.compile(r"//\s+cl:\s*-")  # Some editors make this of `//cl:` when they comment a line again.
_FIELD = re.compile(r"\{\{|\}\}|\$\$|\$([A-Za-z_]\w*)|\$?\{")


@dataclass
class ParsedFlags:
    """`lead` is what stands before the first flag. `values` are by the flag's long name, without dashes."""

    lead: str = ""
    values: dict[str, list[str]] = field(default_factory=dict)

    def __contains__(self, name: str) -> bool:
        return name in self.values

    def all(self, name: str) -> list[str]:
        return self.values.get(name, [])

    def one(self, name: str) -> str | None:
        return self.values[name][0] if name in self.values else None


def with_continuations(line: str, cell: str) -> str:
    """Add the flags of the `//cl:` lines that stand before the cell's first line of code."""
    return "\n".join([line, *continuations(cell)[0]])


def continuations(source: str) -> tuple[list[str], int]:
    """Return the flags in each leading `//cl:` comment, and the position at which the code starts."""
    rows: list[str] = []
    for token in tokens(source):
        if token.kind not in ("comment", "newline"):
            return rows, token.start
        if token.text.startswith(CONTINUATION):
            rows.append(token.text.removeprefix(CONTINUATION).strip())
        elif _WITH_A_SPACE.match(token.text):
            raise LaunchError(
                f"The flags in {text.brief(token.text.strip())} would be ignored. Write `{CONTINUATION}` with no "
                f"space, or `// {CONTINUATION}` to switch them off."
            )
    return rows, len(source)


def _outside(line: str, start: int = 0, *, prose: bool = False) -> Iterator[int]:
    """Yield the positions outside brackets and quotes. In `prose`, an apostrophe inside a word opens no quote."""
    open_brackets: list[str] = []
    quote, escaped = "", False
    for position in range(start, len(line)):
        character = line[position]
        if quote:
            quote = "" if character == quote and not escaped else quote
            escaped = character == "\\" and not escaped and not prose
        elif character in "'\"" and not (prose and position and line[position - 1].isalnum()):
            quote = character
        elif character in _CLOSERS:
            open_brackets.append(character)
        elif open_brackets:
            if character == _CLOSERS[open_brackets[-1]]:
                open_brackets.pop()
        else:
            yield position
    if quote or open_brackets:
        raise LaunchError(f"The {quote or open_brackets[-1]} in {text.brief(line[start:].strip())} is never closed.")


def _flag_at(line: str, position: int) -> tuple[Flag, int] | None:
    """Return the flag that starts at this position, if one does, and the position at which its value starts."""
    match = _WORD.match(line, position) if position == 0 or line[position - 1].isspace() else None
    if not match:
        return None
    word, end = match[0], match.end()
    following = line[end : end + 1]
    if word in FLAGS and (not following.strip() or (following == "=" and word.startswith("--"))):
        return FLAGS[word], end + (following == "=")
    if word[:2] in ("-D", "-I"):
        return FLAGS[word[:2]], position + 2
    if word.startswith("--"):
        raise LaunchError(f"There is no flag {text.brief(word)}.{_near(word)} `%%cl?` lists them all.")
    return None


def _near(word: str) -> str:
    return text.near(word, [name for name in FLAGS if name.startswith(word)] or FLAGS) or "".join(
        f" Did you mean `{name}`?" for name in FLAGS if name.startswith(word)
    )


@functools.lru_cache(maxsize=64)
def parse(line: str) -> ParsedFlags:
    """Split a line into its flags. The result is cached, so callers must not change it."""
    parsed = ParsedFlags()
    flag: Flag | None = None
    start, pieces = 0, []
    while True:
        found, end = None, len(line)
        for position in _outside(line, start, prose=flag is None or flag.text):
            is_comment = (
                line[position] == "#" and not line[position - 1 : position].strip() and not (flag and flag.text)
            )
            if is_comment or (line[position] == "-" and (found := _flag_at(line, position))):
                end = position
                break
        pieces.append(line[start:end])
        if found is None and end < len(line) and (start := line.find("\n", end)) >= 0:
            continue  # The same flag's value goes on after the comment.
        _keep(parsed, flag, "".join(pieces).replace("\n", " ").strip())
        if found is None:
            return parsed
        (flag, start), pieces = found, []


def _keep(parsed: ParsedFlags, flag: Flag | None, value: str) -> None:
    if flag is None:
        parsed.lead = unquoted(value)
        return
    if value and not flag.takes:
        raise LaunchError(f"`{flag.spelling}` takes no value, but {text.brief(value)} follows it.{stray_hint(value)}")
    if flag.takes and not value:
        raise LaunchError(f"`{flag.spelling}` needs a value:  {flag.spelling} {flag.takes}")
    if flag.name in parsed and flag.takes and not flag.repeats:
        raise LaunchError(f"`{flag.spelling}` is given twice. Keep one.")
    parsed.values.setdefault(flag.name, []).append(unquoted(value) if flag.text else value)


def stray_hint(value: str) -> str:
    """Return a sentence about a word in the value that looks like a flag, or "" if it has none."""
    match = re.search(r"(?:^|\s)(-[A-Za-z]\w*|[–\u2014]\w+)", value)
    if not match:
        return ""
    word = match[1]
    if word[0] != "-":
        return f" The dash in `{word[:40]}` is a typographic one: type - or --."
    if "-" + word in FLAGS:
        return f" Did you mean `-{word}`?"
    return f" `{word[:40]}` is not a flag{f': put a space after `{word[:2]}`' if word[:2] in FLAGS else ''}."


def unquoted(value: str) -> str:
    is_quoted = len(value) >= 2 and value[0] in "'\"" and value.find(value[0], 1) == len(value) - 1
    return value[1:-1] if is_quoted else value


def split(value: str) -> list[str]:
    """Split a list at the commas that are outside brackets and quotes."""
    cuts = [-1, *(position for position in _outside(value) if value[position] == ","), len(value)]
    return [item for a, b in itertools.pairwise(cuts) if (item := value[a + 1 : b].strip())]


def assignments(value: str) -> list[tuple[str | None, str]]:
    """Read `a=1, b=2,3` as [("a", "1"), ("b", "2,3")]. A value with no name comes with None."""
    cuts = [p for p in _outside(value) if value[p] == "," and _ASSIGNED.match(value, p + 1)]
    pieces = [value[a + 1 : b] for a, b in zip([-1, *cuts], [*cuts, len(value)], strict=True)]
    return [
        (m[1], piece[m.end() :].strip()) if (m := _ASSIGNED.match(piece)) else (None, piece.strip()) for piece in pieces
    ]


def sides(value: str, flag: str) -> tuple[str, str]:
    """Return the two expressions around the first `=` or `==` outside brackets."""
    for position in _outside(value):
        if value[position] == "=" and value[position - 1 : position] not in ("<", ">", "!"):
            left, right = value[:position].strip(), value[position + 1 :].removeprefix("=").strip()
            if left and right:
                return left, right
            break
    quotes = ", with no quotes around them" if value.startswith(("'", '"')) else ""
    raise LaunchError(f"`{flag} {value[:80]}` needs two sides{quotes}, as in `{flag} c=a+b`.")


def expand(value: str, evaluate: Callable[[str], object]) -> str:
    """Fill in `$name` and `{expr}`. `{{`, `}}` and `$$` stand for themselves."""
    pieces, position = [], 0
    while match := _FIELD.search(value, position):
        pieces.append(value[position : match.start()])
        position = match.end()
        if match[0] in ("{{", "}}", "$$"):
            pieces.append(match[0][0])
        elif match[1]:
            pieces.append(as_text(evaluate(match[1])))
        else:
            end = _closing(value, position)
            pieces.append(as_text(evaluate(value[position:end])))
            position = end + 1
    return "".join([*pieces, value[position:]])


def fields(value: str) -> list[str]:
    """Return the expressions that `expand` would fill in."""
    found: list[str] = []
    expand(value, found.append)
    return found


def words_in(values: Iterable[str]) -> set[str]:
    """Return every word of these values that could be a variable."""
    return {word for value in values for word in re.findall(r"\w+", value)}


def escaped(value: str) -> str:
    """Return the text that `expand` turns into `value`."""
    return value.replace("$", "$$").replace("{", "{{").replace("}", "}}")


def _closing(value: str, start: int) -> int:
    for position in _outside(value, start):
        if value[position] == "}":
            return position
    raise LaunchError(f"The {{ in {text.brief(value)} is never closed. Write {{{{ for a brace.")


def as_text(value: object) -> str:
    is_flag = isinstance(value, bool) or type(value).__name__ in ("bool", "bool_")
    return str(int(bool(value))) if is_flag else str(value)
