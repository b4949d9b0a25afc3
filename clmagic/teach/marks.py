"""What a submission earned, as a row of the CSV file and as a page of feedback."""

from __future__ import annotations

import csv
import io
import math
from collections.abc import Sequence
from dataclasses import dataclass, field

from clmagic import text
from clmagic.display import blocks, page
from clmagic.teach.notebooks import Exercise

_MOST_PROBLEMS = 20


@dataclass
class Marks:
    """One submission's result. `reasons` says why each exercise has not passed, and `ending` why the run ended early.

    `problems` are the errors of other cells, each under a heading, and `changed_checks` has a remark for each check
    that the student changed. `clashes` are the student's files that differ from the teacher's of the same name.
    """

    file: str
    exercises: Sequence[Exercise]
    reasons: dict[str, str]
    changed_checks: dict[str, str] = field(default_factory=dict)
    problems: list[tuple[str, str]] = field(default_factory=list)
    ending: str = ""
    clashes: list[str] = field(default_factory=list)

    @property
    def name(self) -> str:
        """The file's name as text, even where the locale cannot decode it."""
        return self.file.encode("utf-8", "surrogateescape").decode("utf-8", "backslashreplace")

    @property
    def points(self) -> list[float]:
        return [0 if each.name in self.reasons else each.points for each in self.exercises]

    @property
    def total(self) -> float:
        return _sum(self.points)

    def feedback(self) -> str:
        content = [page.verdict("error", self.ending)] if self.ending else []
        if self.clashes:
            words = f"The submission has its own {text.names(self.clashes)}. The checks used the teacher's."
            content.append(blocks.card("note", page.message(words)))
        for exercise, points in zip(self.exercises, self.points, strict=True):
            reason = self.reasons.get(exercise.name)
            kind, word = ("ok", "Passed") if reason is None else ("warning", "Not yet")
            parts = [page.verdict(kind, word, f": `{exercise.name}`, {points:g} of {exercise.points:g}")]
            parts += [page.message(reason)] if reason else []
            parts += [blocks.line(self.changed_checks[exercise.name])] if exercise.name in self.changed_checks else []
            content.append(blocks.card(kind, blocks.stack(parts)))
        for heading, error in self.problems[:_MOST_PROBLEMS]:
            content.append(blocks.card("note", blocks.stack([blocks.heading(heading), page.message(error)])))
        return page.page(f"{self.name}: {self.total:g} of {full_marks(self.exercises):g}", content)


def full_marks(exercises: Sequence[Exercise]) -> float:
    return _sum([each.points for each in exercises])


def _sum(points: Sequence[float]) -> float:
    total = round(math.fsum(points), 9)
    return int(total) if total.is_integer() else total


def as_csv(exercises: Sequence[Exercise], marks: Sequence[Marks]) -> bytes:
    """Return the table of marks. Unless it is ASCII it starts with a byte-order mark, which Excel needs for UTF-8."""
    file = io.StringIO()
    rows = csv.writer(file, quoting=csv.QUOTE_NONNUMERIC)
    rows.writerow(["file", *[each.name for each in exercises], "total"])
    rows.writerows([_as_text(each.name), *each.points, each.total] for each in marks)
    return file.getvalue().encode("utf-8" if file.getvalue().isascii() else "utf-8-sig")


def _as_text(name: str) -> str:
    """Put a quote before a name that a spreadsheet would take for a formula."""
    return f"'{name}" if name.lstrip().startswith(("=", "+", "-", "@")) or name[0] in "\t\r\n" else name
