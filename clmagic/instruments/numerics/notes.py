"""Reads the records that the arithmetic tests leave, and puts each into words.

This is plain data that crosses between processes, so it imports no parser.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from clmagic import text
from clmagic.language.analysis.intervals import INTEGERS
from clmagic.language.read.places import Place
from clmagic.language.rewrite.report import offered
from clmagic.plan.plan import Step
from clmagic.runtime.progress import WARNING

NEWS_WORDS = 8  # One record holds this many 32-bit words of operands. A test may need several records.
_LAST_ITEM = 2**30 - 2  # Work-items from this one on cannot be told apart.
_DTYPES = {"float": "f4", "double": "f8", "long": "i8", "ulong": "u8", "uint": "u4"}  # Others travel as an int.


class Number(NamedTuple):
    """The type of a recorded operand. A scalar has 0 `lanes`."""

    scalar: str
    lanes: int


class Tested(NamedTuple):
    """One test in a build, as in rules.Test. Its records lie from word `start` to word `stop`.

    `numbers` are the types of its operands, and then of its result.
    """

    kind: str
    place: Place
    expression: str
    formula: str
    detail: str
    numbers: tuple[Number, ...]
    start: int
    stop: int


class ArithmeticNote(str):
    """One of `run.notes`, which also has its facts as attributes.

    `kind` is "nan", "infinity", "overflow", "narrowing", "float to integer", "below zero" or "stalled sum". An operand
    or a result is a number, or a tuple for a vector. `work_item` is the lowest that met it, or None past 2**30.
    """

    kind: str
    kernel: str
    file: str
    line: int
    column: int
    expression: str
    operands: tuple[Any, ...]
    result: Any
    work_item: tuple[int, ...] | None


def record_words(news: int) -> int:
    """Return the length of a record for this many words of news: a serial, and what `clmagic_offer` needs."""
    return 1 + 4 + 16 * news


def read(step: Step, tests: Sequence[Tested], words: np.ndarray) -> list[ArithmeticNote]:
    """Return a note for the first test of each kind that failed on each line, in the order of the source."""
    failed = [(*_recorded(test, words[test.start : test.stop]), test) for test in tests if words[test.start]]
    first: dict[tuple[str, int, str], ArithmeticNote] = {}
    for item, values, test in sorted(failed, key=lambda each: each[0]):
        note = _note(step, test, item, values)
        first.setdefault((note.file, note.line, note.kind), note)
    notes = sorted(first.values(), key=lambda note: (note.file, note.line))
    # A NaN that came from an infinity is news only if no note says where an infinity came from.
    has_infinity = any([note.kind == "infinity" for note in notes])
    return [note for note in notes if not (has_infinity and note.kind == "nan" and _has_infinity(note.operands))]


def _has_infinity(operands: Sequence[Any]) -> bool:
    return any([np.isinf(np.array(each, float)).any() for each in operands])


def _recorded(test: Tested, words: np.ndarray) -> tuple[int, list[np.ndarray]]:
    """Return the number of the work-item, and the lanes of each operand and of the result."""
    size = record_words(NEWS_WORDS)
    records = [offered(words[start + 1 : start + size]) for start in range(0, len(words), size)]
    data, values = b"".join([news[: 4 * NEWS_WORDS] for _, news in records]), []
    for number in test.numbers:
        values.append(np.frombuffer(data, _DTYPES.get(number.scalar, "i4"), number.lanes or 1))
        data = data[values[-1].nbytes :]
    return records[0][0], values


def _note(step: Step, test: Tested, item: int, values: list[np.ndarray]) -> ArithmeticNote:
    *operands, result = values
    kind = "infinity" if test.kind == "nan" and not np.isnan(result).any() else test.kind
    work_item = None
    if item < _LAST_ITEM:
        ids = np.unravel_index(item, step.global_size, order="F")
        work_item = tuple([int(at) + start for at, start in zip(ids, step.offset or (0, 0, 0), strict=False)])
    who = f" in work-item {text.extent(work_item)}" if work_item else ""
    did, advice = _words(kind, test, test.formula.format(*map(_shown, operands)), _shown(result))
    where = test.place.diagnostic("warning", "").place or "a -D option"
    note = ArithmeticNote(f"{WARNING}In `{step.kernel}`, on {where}{who}, `{test.expression}` {did}. {advice}".strip())
    note.kind, note.kernel, note.expression, note.work_item = kind, step.kernel, test.expression, work_item
    note.file, note.line, note.column = test.place[:3]
    *numbers, note.result = [tuple(each.tolist()) if each.size > 1 else each.item() for each in values]
    note.operands = tuple(numbers)
    return note


def _words(kind: str, test: Tested, computed: str, result: str) -> tuple[str, str]:
    """Return what the expression did, and any advice."""
    gave = f"{computed} {'became' if test.formula == '{}' else 'gave'} {result}"
    if kind in ("nan", "infinity"):
        return f"made {'a NaN' if kind == 'nan' else 'an infinity'}: {gave}", ""
    if kind == "stalled sum":
        advice = (
            f"Each term is now too small to change a `{test.detail}`. Add in blocks, and then add the blocks' sums."
        )
        return f"stopped growing: {gave}", advice
    if kind == "below zero":
        what = "went below zero as an unsigned number" if test.formula != "{}" else "was converted to unsigned"
        advice = "Ids and sizes are unsigned. Add before you subtract, or compute with `int`."
        return f"{what}: {gave}, which changed `{test.detail}`", advice
    room = INTEGERS[test.detail]
    holds = f"`{test.detail}` holds {room.low} to {room.high}."
    if kind == "float to integer":
        advice = f"Clamp it first, or use `convert_{test.detail}_sat`."
        return f"was out of range as an integer: {gave}", f"{holds} {advice}"
    advice = "Use a wider type" + (", or a cast if the rest is meant to go." if kind == "narrowing" else ".")
    return f"{'overflowed' if kind == 'overflow' else 'did not fit'}: {gave}", f"{holds} {advice}"


def _shown(lanes: np.ndarray) -> str:
    """Return a number with all its digits, or a vector's in parentheses."""
    words = [str(int(each)) if -1e9 < each < 1e9 and each == math.floor(each) else str(each) for each in lanes]
    return words[0] if len(words) == 1 else f"({', '.join(words)})"
