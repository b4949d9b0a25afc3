"""Writes the C that tests a kernel's arithmetic, and records the operands wherever a test fails."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator

from clmagic.instruments.numerics.floats import FloatRules
from clmagic.instruments.numerics.integers import IntegerRules
from clmagic.instruments.numerics.intent import Intent
from clmagic.instruments.numerics.notes import NEWS_WORDS, Number, Tested, record_words
from clmagic.instruments.numerics.rules import Test
from clmagic.instruments.numerics.variables import Variables
from clmagic.language.analysis.calls import callees_first, summary_of
from clmagic.language.analysis.numbers import lane, spelt
from clmagic.language.analysis.syntax import ancestors
from clmagic.language.read.parsing import Parsed
from clmagic.language.read.tree import Node
from clmagic.language.rewrite.catalogue import Catalogue
from clmagic.language.rewrite.frame import Frame
from clmagic.language.rewrite.hooks import Hooks
from clmagic.language.rewrite.report import CheckedSource
from clmagic.language.rewrite.syntax import sequence

_HOLD_STATEMENTS = ("block", "case", "default", "label", "attributed")
_RUNTIME = """\
/* A record's first word has the serial of the first kernel to use it, so that a later round does not replace it. */
static __attribute__((noinline)) void clmagic_record_numbers(
    volatile __global uint *record, uint count, uint serial, ulong item, uint8 news
) {
    if (serial && clmagic_claims(record, serial)) clmagic_offer(record + 1, count - 1, item, as_ulong4(news));
}

/* After a fault the numbers mean nothing, since a stray read gives 0. */
#define CLMAGIC_NUMBERS(state, at, count, news) \\
    clmagic_record_numbers(state->records + at, count, state->clean ? state->serial : 0, state->number, news)

CLMAGIC_INLINE ulong clmagic_item_number(void) {
    ulong x = get_global_id(0) - get_global_offset(0), y = get_global_id(1) - get_global_offset(1);
    return x + get_global_size(0) * (y + get_global_size(1) * (get_global_id(2) - get_global_offset(2)));
}"""


class _Function:
    """The tests of one function, by the expression or statement that they go with, and the variables that they use."""

    def __init__(self, parsed: Parsed, function: Node, intent: Intent) -> None:
        self.variables = Variables(parsed)
        self.after: dict[Node, list[Test]] = defaultdict(list)
        self.before: dict[Node, list[Test]] = defaultdict(list)
        rules = FloatRules(parsed, self.variables, intent), IntegerRules(parsed, function, self.variables, intent)
        for node in _inner_first(function):
            if node.kind in ("paren", "variable", "parameter", "function", "typedef", "enum") or node.type.atomic:
                continue
            for test in [test for rule in rules for test in rule.tests(node)]:
                if test.after.value is None:
                    self.after[test.after].append(test)
                else:  # The rewriter has no hook for a constant.
                    self.before[_statement_of(node)].append(test)


class ArithmeticHooks(Hooks):
    """Keeps the operands of each operation that can go wrong, and tests them once it has been evaluated."""

    sees_repeats = False
    parameters = ("__global uint *clmagic_records",)
    fields = ("__global uint *records; ulong number;",)

    def __init__(self, parsed: Parsed, kernel: Node) -> None:
        functions = callees_first([kernel])
        intent = Intent([node for function in functions for node in summary_of(function).nodes])
        self._parsed, self._functions = parsed, {each: _Function(parsed, each, intent) for each in functions}
        self._tested: list[Tested] = []
        self._words = 0  # The records so far take this many.
        self._kept: dict[Frame, set[Node]] = {}  # This has the expressions whose values each frame has kept.

    def begin(self, frame: Frame) -> list[str]:
        return [f"{frame.state()}->records = clmagic_records; clmagic->number = clmagic_item_number();"]

    def statement(self, frame: Frame, node: Node) -> list[str]:
        return [self._test(frame, test) for test in self._of(frame).before.get(node, ())]

    def update(self, frame: Frame, target: Node, old: str) -> list[str]:
        if not (variable := self._of(frame).variables.olds.get(target)):
            return []
        self._kept[frame].add(target)
        return [f"{variable.text} = {old}"]

    def expression(self, frame: Frame, node: Node, text: str) -> str:
        function = self._of(frame)
        if not (result := function.variables.results.get(node)):
            return text
        kept = self._kept[frame]
        kept.add(node)
        # An operand is missing where the rewriter reuses a value, which was tested where it was first worked out.
        tests = [self._test(frame, test) for test in function.after.get(node, ()) if kept.issuperset(test.needs)]
        return sequence(f"{result.text} = {text}", *tests, result.text)

    def runtime(self, catalogue: Catalogue) -> list[str]:
        return _RUNTIME.splitlines()

    def table(self, checks: CheckedSource) -> list[Tested]:
        return self._tested

    def _of(self, frame: Frame) -> _Function:
        function = self._functions[frame.survey.function]
        if frame not in self._kept:
            self._kept[frame] = set()
            frame.declarations += function.variables.declarations
        return function

    def _test(self, frame: Frame, test: Test) -> str:
        """Return C for a test, and give it room for its records."""
        values, calls, start = [*test.operands, test.result], [], self._words
        words = [word for value in values for word in value.words()]
        for first in range(0, len(words), NEWS_WORDS):
            news = words[first : first + NEWS_WORDS]
            count, vector = record_words(len(news)), ", ".join(news + ["0u"] * (NEWS_WORDS - len(news)))
            calls.append(f"CLMAGIC_NUMBERS({frame.state()}, {self._words}, {count}, ((uint8)({vector})))")
            self._words += count
        numbers = tuple([Number(lane(value.type).name, value.type.length) for value in values])
        place, expression = self._parsed.place(test.about.start), spelt(self._parsed, test.about)
        self._tested.append(
            Tested(test.kind, place, expression, test.formula, test.detail, numbers, start, self._words)
        )
        return f"CLMAGIC_RARELY({test.condition}) ? {sequence(*calls)} : (void)0"


def _inner_first(function: Node) -> Iterator[Node]:
    """Yield the nodes from left to right, each after its children."""
    order, pending = [], [function]
    while pending:
        order.append(node := pending.pop())
        pending += node.children
    return reversed(order)


def _statement_of(node: Node) -> Node:
    """Return the innermost statement around an expression. The body of an `if` or a loop is one, even with no block."""
    for each in (node, *ancestors(node)):
        outer = each.parent
        assert outer
        heads = {
            "if": outer.children[:1],
            "while": outer.children[:1],
            "for": outer.children[:3],
            "do": outer.children[1:],
        }
        if outer.kind in _HOLD_STATEMENTS or each not in heads.get(outer.kind, [each]):
            return each
    raise AssertionError(node)
