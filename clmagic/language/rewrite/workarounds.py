"""Makes the text of the plain build: the preprocessed program, edited so that it avoids the faults of PoCL's compiler.

No edit changes what the program means. runtime/quirks.py describes each fault. A checked build avoids the same
faults as it is rewritten, and execute/narrow_groups.py has the one workaround that depends on the launch.
"""

from __future__ import annotations

from collections.abc import Iterable

from clmagic.compiler.tokens import code_tokens
from clmagic.language.analysis.builtins import Kind, builtin
from clmagic.language.analysis.calls import callees_first, summary_of
from clmagic.language.analysis.private_memory import changed_structs, is_private_array, is_word_array
from clmagic.language.analysis.syntax import LOOPS, ancestors, body_of
from clmagic.language.read.parsing import Parsed
from clmagic.language.read.prelude import UNTESTED_ASSERT
from clmagic.language.read.tree import Node
from clmagic.language.rewrite import runtime
from clmagic.language.rewrite.alignment import aligning_edits
from clmagic.language.rewrite.frame import unqualified
from clmagic.language.rewrite.joins import GATHER, Joins, target_of
from clmagic.language.rewrite.syntax import splice, statement_end

_RESULT = "clmagic_result"
_GIVEN = "clmagic_given_"
_LINKAGE = ("static", "inline", "__inline", "__inline__")
_WITH_BARRIERS = (Kind.BARRIER, Kind.WAIT, Kind.COLLECTIVE, Kind.SUB_GROUP)  # PoCL puts barriers in all of these.
_MACROS = {
    "CLMAGIC_GATHER": (
        "Makes paths join here. Otherwise PoCL can send a whole group along the path of its first work-item.",
        " (void)(volatile uint){0}",
    ),
    "CLMAGIC_ALWAYS": (
        "Is true, but keeps PoCL from adding barriers of its own to the loop that follows.",
        " (get_local_id(0) != (size_t)-1)",
    ),
    "CLMAGIC_OWN": (
        "Makes PoCL keep a copy of a private array for each work-item.",
        "(array) (void)*(volatile size_t[]){(size_t)&(array)}",
    ),
    "CLMAGIC_KEEP": (
        "Tells PoCL 7 that a private array is still in use after a barrier.",
        "(array) (void)*(const volatile __private void *volatile[]){&(array)}",
    ),
}


def work_around(parsed: Parsed) -> tuple[list[str], str]:
    """Return the lines to put in front, and `parsed.text` with its edits. Most programs and drivers need neither."""
    target, edits = parsed.target, _Edits(parsed.text)
    variables = [node for function in parsed.functions for node in summary_of(function).variables]
    if target.shares_lent_locals and any(node.type.space == "local" for node in variables):
        _drop_static(parsed, edits)
    if target.shares_struct_arguments:
        for kernel in parsed.kernels.values():
            _copy_structs(kernel, edits)
    if target.miscompiles_barriers:
        _protect_barriers(parsed, edits)
    needs_ids = target.fragile_barriers and (edits.mention("CLMAGIC_") or _may_get_wrong_ids(parsed))
    head = [*runtime.piece("ids")] if needs_ids else []
    head += [UNTESTED_ASSERT] * parsed.has_assert
    for name, (why, body) in _MACROS.items():
        head += [f"/* {why} */", f"#define {name}{body}"] if edits.mention(name) else []
    for start, end, text in aligning_edits(parsed):
        edits.replace(start, end, text)
    return head, edits.apply()


class _Edits:
    """Collects edits to a text. Of two that wrap the same statement, the one that was made first is on the outside."""

    def __init__(self, text: str) -> None:
        self.text = text
        self._edits: list[tuple[int, int, int, str]] = []  # Each is a start, a rank, an end and the new text.

    def replace(self, start: int, end: int, text: str) -> None:
        self._edits.append((start, len(self._edits), end, text))

    def append(self, end: int, text: str) -> None:
        """Put `text` after something that ends at `end`."""
        self._edits.append((end, -1 - len(self._edits), end, text))

    def wrap(self, statement: Node, before: str, after: str) -> None:
        """Put a statement into a new block, between `before` and `after`."""
        line_end = "\n" if self.text.startswith("#", statement.start) else " "  # A #pragma needs its own line.
        self.replace(statement.start, statement.start, f"{{ {before}{line_end}")
        self.append(statement_end(self.text, statement), f" {after} }}")

    def mention(self, name: str) -> bool:
        return any(name in text for *_, text in self._edits)

    def apply(self) -> str:
        return splice(self.text, 0, len(self.text), [(start, end, text) for start, _, end, text in sorted(self._edits)])


def _drop_static(parsed: Parsed, edits: _Edits) -> None:
    """Take `static` from each function that could be passed a __local variable, so that it may have other callers."""
    functions = [node for node in parsed.tree.children if node.kind == "function"]
    specifiers = {node: code_tokens(parsed.text[node.start : node.name_start]) for node in functions}
    static = {node.name for node in functions if any(word.text == "static" for word in specifiers[node])}
    for node in functions:
        if node.name in static and any(each.type.kind in ("pointer", "struct", "union") for each in node.parameters):
            for word in specifiers[node]:
                if word.text in _LINKAGE:
                    edits.replace(node.start + word.start, node.start + word.end, "")


def _copy_structs(kernel: Node, edits: _Edits) -> None:
    """Rename each struct argument that the kernel changes, and give the body a copy under the old name."""
    for parameter in changed_structs(kernel):
        assert kernel.body
        given, start = _GIVEN + parameter.name, kernel.body.children[0].start
        edits.replace(parameter.name_start, parameter.name_start, _GIVEN)
        edits.replace(start, start, f"__typeof__({given}) {parameter.name} = {given};\n")


def _may_get_wrong_ids(parsed: Parsed) -> bool:
    """Return whether there is a barrier, a variable axis, or two axes of one function that the compiler could merge."""
    if any(map(_is_barrier, parsed.tree.walk())):
        return True
    calls = [node for node in parsed.tree.walk() if builtin(node).kind is Kind.WORK_ITEM and node.children]
    asked = {(call.name, call.children[0].value) for call in calls}
    return any(axis is None for _, axis in asked) or len(asked) > len(dict(asked))


def _protect_barriers(parsed: Parsed, edits: _Edits) -> None:
    """Edit the functions that PoCL will cut at barriers: the user's, or those that it adds to loops."""
    direct = {node for node in parsed.functions if any(map(_is_barrier, node.walk()))}
    with_barrier = {node for node in parsed.functions if not direct.isdisjoint(callees_first([node]))}
    is_fragile = parsed.target.fragile_barriers
    for function in callees_first([each for each in parsed.kernels.values() if is_fragile or each in with_barrier]):
        calls = [node for node in function.walk() if node.kind == "call"]
        barriers = [call for call in calls if call.declaration in with_barrier or _is_barrier(call)]
        _Function(function, _with_ancestors(barriers), edits, is_fragile).edit()


def _is_barrier(node: Node) -> bool:
    return builtin(node).kind in _WITH_BARRIERS


def _with_ancestors(nodes: Iterable[Node]) -> set[Node]:
    return {each for node in nodes for each in (node, *ancestors(node))}


class _Function:
    """Edits the statements of one function. `with_barrier` are its nodes that can reach a barrier."""

    def __init__(self, function: Node, with_barrier: set[Node], edits: _Edits, is_fragile: bool) -> None:
        self._function, self._with_barrier, self._edits = function, with_barrier, edits
        self._is_fragile = is_fragile
        self._may_be_shared = is_private_array if is_fragile else is_word_array
        jumps = [node for node in function.walk() if target_of(node) in with_barrier]
        self._deciding = with_barrier | _with_ancestors(jumps)  # These nodes decide which barrier comes next.
        self._result = "" if function.type.kind == "void" else _RESULT
        self._joins = Joins(edits.text, function, with_barrier, f"{GATHER} return {self._result};")

    def edit(self) -> None:
        edits, function, body = self._edits, self._function, self._function.body
        assert body
        if declarations := self._joins.declarations:
            result = [f"{unqualified(function.type).declare(_RESULT)};"] if self._result else []
            edits.replace(body.children[0].start, body.children[0].start, " ".join([*result, *declarations, "\n"]))
        if not function.is_kernel and function in self._with_barrier:  # A caller's paths may join after it.
            edits.replace(body.end - 1, body.end - 1, f"{GATHER}\n")
        for node in body.walk():
            if node.kind == "block" and function in self._with_barrier:
                self._keep_arrays(node)
            if node in self._deciding and (node.kind in (*LOOPS, "if", "switch") or target_of(node)):
                self._gather_around(node)
            if node.kind in LOOPS and node not in self._with_barrier and self._may_gain_barriers(node):
                edits.wrap(_with_pragmas(node), "if (CLMAGIC_ALWAYS)", "")
            if node.kind == "label" and node.parent in self._deciding:
                edits.wrap(node, GATHER, "")
            self._rewrite_jumps(node)

    def _rewrite_jumps(self, node: Node) -> None:
        """Make the edits that rewrite/joins.py describes."""
        edits, joins = self._edits, self._joins
        if detour := joins.detour(node):
            end = statement_end(edits.text, node)
            if node.children:
                edits.replace(node.start, node.children[0].start, f"{self._result} = (" if self._result else "(")
                edits.replace(node.children[0].end, end, f"); {detour}")
            else:
                edits.replace(node.start, end, detour)
        elif node.kind == "switch" and joins.is_rewritten(node):
            (value, cases), (before, between, after) = node.children, joins.around_switch(node)
            edits.replace(node.start, value.start, before)
            edits.replace(value.end, cases.start, between)
            edits.append(statement_end(edits.text, cases), after)
        elif joins.is_rewritten(node):
            before, after = joins.around_case(node)
            edits.replace(node.start, node.children[-1].start, before)
            edits.append(statement_end(edits.text, node), after)

    def _may_gain_barriers(self, loop: Node) -> bool:
        """Return whether this is the outermost of some loops with no barrier, in which PoCL could misplace its own.

        Before version 7 that takes a loop within a loop. A single one is left alone, as those barriers make it quicker.
        """
        if any(each.kind in LOOPS and each not in self._with_barrier for each in ancestors(loop)):
            return False
        inside = [node for child in loop.children for node in child.walk()]
        return self._is_fragile or any(
            node.kind in LOOPS or (node.kind == "call" and node.declaration) for node in inside
        )

    def _gather_around(self, node: Node) -> None:
        """Give each way into and out of this statement a single edge."""
        branches = node.children[1:] if node.kind == "if" else []
        after = "" if target_of(node) else GATHER + self._joins.departures(*branches)
        self._edits.wrap(_with_pragmas(node), GATHER, after)
        for branch in branches:
            self._edits.wrap(branch, GATHER, self._joins.arrivals(branch) + GATHER)
        if node.kind in LOOPS:
            declared = node.children[0].children if node.children[0].kind == "declarations" else []
            self._edits.wrap(body_of(node), self._each("OWN", declared) + GATHER, self._kept(declared) + GATHER)

    def _keep_arrays(self, block: Node) -> None:
        """Keep the work-items of a group from sharing the private arrays that this block declares."""
        if block.parent and block.parent.kind == "other":  # The last statement of `({ ... })` gives its value.
            return
        declared = self._function.parameters if block is self._function.body else []
        if block.children and (owned := self._each("OWN", declared)):
            self._edits.replace(block.children[0].start, block.children[0].start, f"{owned}\n")
        for child in block.children:
            new = child.children if child.kind == "declarations" else []
            declared += new
            if text := self._each("OWN", new) + (self._kept(declared) if child in self._with_barrier else ""):
                self._edits.append(statement_end(self._edits.text, child), f" {text}")

    def _kept(self, declared: list[Node]) -> str:
        return self._each("KEEP", declared) if self._is_fragile else ""

    def _each(self, macro: str, declared: list[Node]) -> str:
        return "".join(
            [f"CLMAGIC_{macro}({each.name}); " for each in declared if each.name and self._may_be_shared(each)]
        )


def _with_pragmas(statement: Node) -> Node:
    """Return the statement with any `#pragma unroll` or attribute in front of it."""
    while statement.parent and statement.parent.kind == "attributed":
        statement = statement.parent
    return statement
