"""Rewrites statements so that every loop can be left, and so that leaving never splits a group at a barrier.

In a function without barriers, a work-item that must leave returns. In one with barriers it only breaks out of its
loop, after which its variables mean nothing. So before the next barrier, or anything that decides whether one is
reached, the group votes, and leaves together.

A helper, or a kernel with many such loops, leaves by running on to its end with each condition that decides a barrier
false. PoCL copies the rest of the kernel for every way past a barrier, so each would multiply the time to compile.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence

from clmagic.language.analysis.accesses import find_access
from clmagic.language.analysis.private_memory import is_private_array, is_word_array
from clmagic.language.analysis.syntax import LOOPS, body_of, pointee
from clmagic.language.read.tree import Node
from clmagic.language.rewrite.expressions import ExpressionRewriter
from clmagic.language.rewrite.frame import Frame, address_of
from clmagic.language.rewrite.hoisting import Hoisting
from clmagic.language.rewrite.joins import Joins
from clmagic.language.rewrite.syntax import sequence, splice, statement_end

RETURN, LEAVE = "clmagic_return", "clmagic_leave"  # These label the end of a function that `ends_once`.
_TAIL = "clmagic_tail"  # Returns after the last barrier join here first, apart from those that skip a barrier.
RESULT, RESULT_BOUNDS = "clmagic_result", "clmagic_result_bounds"
GATHER = "CLMAGIC_GATHER;"
_JUMPS = ("switch", "conditional", "goto")
_LABELLED = ("label", "case", "default")
_PATIENCE = 64  # After a fault, a counted loop goes on for this many reads of the stop flag.


class Statements:
    """Rewrites the body of one function."""

    skipped = LEAVE  # A group that must not run goes to this label.

    def __init__(self, frame: Frame, rewritten: Mapping[Node, bool]) -> None:
        self._frame, self._survey, self._text = frame, frame.survey, frame.parsed.text
        self.ends_once = frame.as_kernel or frame.survey.has_barrier
        self._gather = GATHER if frame.survey.has_barrier else ""
        self.expressions = ExpressionRewriter(frame, self.statement, rewritten)
        self._value = self.expressions.value
        barrier_control = frame.survey.barrier_control
        jumps = any([node.kind in _JUMPS or node.operator in ("&&", "||") for node in barrier_control])
        has_many_loops = len(frame.survey.watched & frame.survey.with_barrier) > 2
        self._runs_on = bool(barrier_control) and not jumps and (has_many_loops or not frame.as_kernel)
        self._may_differ = False  # If true, some work-items may have broken out of a loop since the last vote.
        self._votes: set[Node] = set()  # These barriers of the user's are to be votes as well.
        self.shared_variables: list[Node] = []  # Unknown pointers may point into these __local and __constant ones.
        parameters = frame.survey.function.parameters
        frame.declarations += self._owned(parameters)
        self._entry = [
            text for each in parameters if each.name for text in frame.hooks.added("declaration", frame, each)
        ]

    def statement(self, node: Node) -> str:
        """Return C for the statement, with its semicolon."""
        return self._announced(node, self._with_vote)

    def _announced(self, node: Node, rewrite: Callable[[Node], str]) -> str:
        """Return what `rewrite` makes of the statement, after the instruments' `statement` hooks."""
        inner = without_attributes(node)
        is_silent = inner.kind in ("block", "empty", *_LABELLED) or (inner is not node and inner.kind not in LOOPS)
        told = [] if is_silent else self._frame.hooks.added("statement", self._frame, inner)
        if not told:
            return rewrite(node)
        text = f"{sequence(*told)}; {rewrite(node)}"
        return text if node.parent and node.parent.kind == "block" else f"{{ {text} }}"

    def _with_vote(self, node: Node) -> str:
        """Return the statement, after a vote if it decides whether a barrier is reached and some work-items may have
        left.
        """
        survey, parent = self._survey, node.parent
        if parent not in survey.with_barrier or (node.kind in ("block", *_LABELLED) and node in survey.with_barrier):
            return self._rewritten(node)
        if self._is_barrier(node) and (self._may_differ or node in self._votes):
            return self._vote(self.expressions.flags(node))
        vote = self._vote() if self._may_differ and node in survey.barrier_control else ""
        if node.kind in _LABELLED:  # Nothing can reach a vote in front of a label that is only jumped to.
            vote = ""
        text = self._rewritten(node)
        is_followed = node in survey.with_barrier and node.kind in ("if", "attributed", *LOOPS)
        self._may_differ |= node in survey.breakable and not is_followed
        return text if not vote else f"{vote}\n{text}" if parent.kind == "block" else f"{{ {vote}\n{text} }}"

    def beginning(self) -> str:
        """Return what comes before a function's first statement, once all have been rewritten."""
        return "".join([f"{text};" for text in self._entry])

    def ending(self) -> str:
        """Return what follows the last statement of a function that `ends_once`."""
        return f"{self._gather} {_TAIL}: {self._gather} {RETURN}: {self._gather} {LEAVE}:;"

    def leave(self) -> str:
        if self.ends_once:
            return f"goto {LEAVE};"
        result = self._survey.function.type
        return "return;" if result.kind == "void" else f"return {self._frame.zero(result)};"

    def _rewritten(self, node: Node) -> str:
        kind, children = node.kind, node.children
        if kind == "block":
            return self._block(node)
        if kind == "switch" and self._joins.is_rewritten(node):
            before, between, after = self._joins.around_switch(node)
            return f"{before}{self.condition(children[0])}{between}{self.statement(children[1])}{after}"
        if self._joins.is_rewritten(node):
            return self.statement(children[-1]).join(self._joins.around_case(node))
        if kind in _LABELLED:
            return self._with(node, [], children[-1:])
        if kind == "switch":
            return self._with(node, children[:1], children[1:])
        if kind == "if":
            return self._if(node)
        if kind in LOOPS or kind == "attributed":
            return self._loop(node)
        if kind == "declarations":
            return self._declarations(node)
        if kind == "return":
            return self._return(node)
        if detour := self._joins.detour(node):
            return detour
        if kind == "goto" and node in self._survey.watched:
            return self._backward_goto(node)
        if kind in ("break", "continue", "goto") and node in self._survey.barrier_control:
            return f"{{ {GATHER} {self._with(node, [], [])} }}"
        if kind in ("break", "continue", "goto", "empty"):
            return self._with(node, [], [])
        return f"{self._value(node)};"

    @functools.cached_property
    def _joins(self) -> Joins:
        with_barrier = self._survey.with_barrier if self._frame.parsed.target.miscompiles_barriers else ()
        joins = Joins(self._text, self._survey.function, with_barrier, f"{GATHER} goto {RETURN};")
        self._frame.declarations += joins.declarations
        return joins

    def _block(self, node: Node) -> str:
        survey, edits = self._frame.survey, []
        is_value = node.parent and node.parent.kind == "other"  # In ({ ... }), the last statement must stay last.
        must_keep = self._frame.parsed.target.fragile_barriers and not is_value
        declared = list(survey.function.parameters) if node is survey.function.body else []
        for child in node.children:
            parts = [self.statement(child)]
            declared += child.children if child.kind == "declarations" else []
            if must_keep and child in survey.with_barrier:
                parts += [f"CLMAGIC_KEEP({each.name});" for each in declared if each.name and is_private_array(each)]
            edits.append((child.start, statement_end(self._text, child), " ".join(parts)))
        return splice(self._text, node.start, statement_end(self._text, node), edits)

    def _with(self, node: Node, conditions: list[Node], statements: list[Node]) -> str:
        edits = [(child.start, child.end, self.condition(child)) for child in conditions]
        edits += [(child.start, statement_end(self._text, child), self.statement(child)) for child in statements]
        return splice(self._text, node.start, statement_end(self._text, node), edits)

    def condition(self, node: Node) -> str:
        text, statement = self.expressions.condition(node), node.parent
        if not self._runs_on or statement is None or statement not in self._survey.barrier_control:
            return text
        vote = ""
        if statement in self._survey.watched and statement in self._survey.with_barrier:
            # With a barrier before its test, a loop has one way out, and PoCL has nothing to copy.
            looks = self._looks(statement, self._survey.iteration_cost(statement))
            vote = f"{looks}, clmagic_group_leaves({self._frame.state('groups')}, 0), "
        return f"({vote}{text or 1}) && !{self._frame.state()}->left"

    def _if(self, node: Node) -> str:
        condition, *branches = node.children
        edits = [(condition.start, condition.end, self.condition(condition))]
        before = after = self._may_differ or condition in self._survey.breakable
        for branch in branches:
            self._may_differ = before
            text = self.statement(branch)
            if (arrivals := self._joins.arrivals(branch)) or branch in self._survey.with_barrier:
                text = f"{{\n{text} {arrivals}{GATHER} }}"
            edits.append((branch.start, statement_end(self._text, branch), text))
            after |= self._may_differ
        self._may_differ = after
        text = splice(self._text, node.start, statement_end(self._text, node), edits)
        return f"{{ {text} {GATHER}{onward} }}" if (onward := self._joins.departures(*branches)) else text

    def _declarations(self, node: Node) -> str:
        frame, pointers, after = self._frame, self.expressions.pointers, ""
        edits = frame.catalogue.alignment.edits(node.children)
        for variable in [child for child in node.children if child.kind == "variable"]:
            if variable.type.space in ("local", "constant"):
                after += f" CLMAGIC_KNOW({len(self.shared_variables)}, {pointers.whole(variable)});"
                self.shared_variables.append(variable)
            elif variable.children and variable.type.space == "private":
                source = variable.children[0]
                if frame.follows(variable):
                    source = source.children[0] if source.kind == "list" else source
                    text = pointers.passed(source, pointee(variable.type).space, frame.shadow(variable))
                else:
                    text = self._value(source)
                edits.append((source.start, source.end, text))
            if variable.type.kind != "sampler" and (told := frame.hooks.added("declaration", frame, variable)):
                # One more variable, whose initialiser runs the hooks, fits between two others and in a `for`.
                name, end = f"clmagic_after_{variable.name_start}", _declarator_end(self._text, variable)
                edits.append((end, end, f", *{name} = {sequence(*told, f'(__typeof__({name}))0')}"))
        return " ".join([splice(self._text, node.start, node.end, edits) + after, *self._owned(node.children)])

    def _owned(self, nodes: Sequence[Node]) -> list[str]:
        """Return statements that keep the work-items of a group from sharing any of these variables."""
        is_shared = is_private_array if self._frame.parsed.target.fragile_barriers else is_word_array
        at_risk = [node for node in nodes if self._frame.survey.has_barrier and is_shared(node) and node.name]
        return [f"CLMAGIC_OWN({node.name});" for node in at_risk]

    def _return(self, node: Node) -> str:
        result, text = self._survey.function.type, ""
        if node.children and result.kind == "pointer":
            text = self.expressions.pointers.passed(node.children[0], pointee(result).space, f"*{RESULT_BOUNDS}")
        elif node.children:
            text = self._value(node.children[0])
        if not self.ends_once:
            return f"return {text};"
        text = f"{RESULT} = ({text})" if text and result.kind != "void" else text
        label = _TAIL if self._follows_all_barriers(node) else RETURN
        return f"{{ {text}; {self._joins.detour(node) or f'{self._gather} goto {label};'} }}"

    def _follows_all_barriers(self, node: Node) -> bool:
        body = self._survey.function.body
        assert body
        ends = [child.end for child in body.children if child in self._survey.with_barrier]
        return bool(ends) and node.start >= ends[-1]

    def _is_barrier(self, node: Node) -> bool:
        return node.kind == "call" and node.name == "barrier" and not node.declaration

    def _vote(self, flags: str = "0") -> str:
        self._may_differ = False
        leaves = f"clmagic_group_leaves({self._frame.state('groups')}, ({flags}))"
        return f"{leaves};" if self._runs_on else f"{{ if ({leaves}) {self.leave()} }}"

    def _looks(self, node: Node, cost: int) -> str:
        """Return C that says whether this work-item should leave, at a loop or a goto."""
        frame, counter = self._frame, self._survey.counters.get(node)
        if node in self._survey.with_sub_group and not self._survey.repeats_barrier(node):
            frame.gap("a loop with a sub-group function, which cannot be stopped,", node)
            return "false"
        end = {"goto": node.end, "do": node.start + 2}.get(node.kind)
        site = frame.catalogue.site(node, "stopped", end=end or self._text.rindex(")", 0, body_of(node).start) + 1)
        patience = _PATIENCE if counter and counter.is_linear and self._survey.has_barrier else 0
        return f"clmagic_leaves({frame.state('loops')}, {cost}, {patience}, {site})"

    def _backward_goto(self, node: Node) -> str:
        looks, jump = self._looks(node, 1), f"goto {node.name};"
        if not self._survey.has_barrier:
            return f"{{ if ({looks}) {self.leave()} {jump} }}"
        if not self._survey.repeats_barrier(node):
            return f"{{ if (!{looks}) {jump} }}"
        return f"{{ {looks}; {self._vote()} {jump} }}"

    def _loop(self, statement: Node) -> str:
        loop = without_attributes(statement)
        if loop.kind not in LOOPS:
            return self._with(statement, [], statement.children[-1:])
        hint = f"\n{self._text[statement.start : loop.start]}"
        if loop.kind == "do":
            body = self._body(loop)
            return f"{hint}do {body} while ({self.condition(loop.children[1])});"
        if loop.kind == "while":
            return f"{hint}while ({self.condition(loop.children[0])}) {self._body(loop)}"
        start, condition, step, _ = loop.children
        first = self._declarations(start) if start.kind == "declarations" else f"{self._value(start)};"
        rest = f"{self.condition(condition)}; {self._value(step)}"
        hoisting = None if self._frame.hooks.members else self._hoisting(loop)
        if hoisting:
            return self._twice(loop, hoisting, first, f"{hint}for (; {rest})")
        if self._owned(start.children):
            return f"{{ {first} {hint}for (; {rest}) {self._body(loop)} }}"
        return f"{hint}for ({first} {rest}) {self._body(loop)}"

    def _body(self, loop: Node) -> str:
        survey, body = self._survey, body_of(loop)
        looks = self._looks(loop, survey.iteration_cost(loop)) if loop in survey.watched else ""
        if loop not in survey.with_barrier:
            leave = "break;" if survey.has_barrier else self.leave()
            return f"{{ {f'if ({looks}) {leave}' if looks else ''}\n{self.statement(body)} }}"
        before = ""
        if looks and not self._runs_on:
            before = f"{looks};"
            barriers = [child for child in body.children if body.kind == "block" and self._is_barrier(child)]
            if barriers and not any([node.kind in ("continue", "goto") for node in body.walk()]):
                self._votes.add(barriers[0])
            else:
                before += self._vote()
        text = self.statement(body)
        return f"{{ {before}\n{text} {self._vote() if self._may_differ else ''} {GATHER} }}"

    def _hoisting(self, loop: Node) -> Hoisting | None:
        """Find the checks that can leave a loop.

        It must be an innermost counted one, in which work-items need not keep together.
        """
        survey, body = self._survey, body_of(loop)
        counter = survey.counters.get(loop)
        if not counter or not counter.is_linear or loop in survey.with_barrier or loop in survey.with_sub_group:
            return None
        if body in survey.breakable or any([node.kind in ("for", "while") for node in body.walk()]):
            return None
        hoisting = Hoisting(self._frame, counter, body, self.expressions.guards.needs_check)
        return hoisting if hoisting.accesses else None

    def _twice(self, loop: Node, hoisting: Hoisting, start: str, head: str) -> str:
        """Write the loop twice: without its hoisted checks if their test passes, and otherwise with every check."""
        self._frame.catalogue.pieces |= {"bounds", "loops"}
        cost = self._survey.iteration_cost(loop)
        declarations, condition = hoisting.test(cost)
        for access in map(find_access, sorted(hoisting.accesses, key=lambda node: node.start)):
            if aligned := self.expressions.guards.alignment_in_doubt(access):
                condition += f" & ({address_of(access.root.name, access.space)} % {aligned.nbytes} == 0)"
        slow = self._body(loop)
        self.expressions.guards.proven = hoisting.accesses
        fast = f"{head} {{ {self.statement(body_of(loop))} }}"
        self.expressions.guards.proven = set()
        if loop in self._survey.watched:
            # Once the fuel is spent, the slow loop looks at the stop flag, unless a loop around it does so first.
            state = self._frame.state("loops")
            fast = f"clmagic_spend({state}, clmagic_count * {cost}); {fast}"
            condition += f" && clmagic_may_run({state})"
        return f"{{ {start} {declarations}\nif ({condition}) {{ {fast} }} else {{ {head} {slow} }} }}"


def without_attributes(statement: Node) -> Node:
    """Return the statement under any `#pragma unroll` or attribute."""
    while statement.kind == "attributed":
        statement = statement.children[-1]
    return statement


def _declarator_end(text: str, variable: Node) -> int:
    """Return the offset of the comma or semicolon after a variable's declarator, and after any attribute of it."""
    position, depth = variable.end, 0
    while depth or text[position] not in ",;":
        depth += {"(": 1, ")": -1}.get(text[position], 0)
        position += 1
    return position
