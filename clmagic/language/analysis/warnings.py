"""The front end's own warnings, which are the same on every driver."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

from clmagic.compiler.diagnostics import Diagnostic
from clmagic.compiler.tokens import tokens
from clmagic.language.analysis.calls import callees_first, summary_of
from clmagic.language.analysis.flow.machine import Machine, Store
from clmagic.language.analysis.flow.values import GROUP, ITEM, MAYBE_ITEM
from clmagic.language.analysis.syntax import LOOPS, ancestors, assigns, changed_variable
from clmagic.language.read.parsing import Parsed
from clmagic.language.read.tree import Node


def divergent_barriers(parsed: Parsed, machine: Machine) -> dict[Node, Diagnostic]:
    """A warning of barrier divergence for each barrier that only some work-items reach in some launch."""
    found = {}
    for barrier, test in machine.barriers.items():
        line, statement = parsed.place(test.start).line, test.parent.kind if test.parent else ""
        if statement in LOOPS:
            reason = f"the loop on line {line} runs more often for some than for others"
            hint = "Give the loop the same bounds for the whole group, and test each work-item's index inside it."
        elif _encloses(test.parent, barrier) or not _has_exit(test.parent):
            reason = f"it depends on the condition on line {line}"
            hint = "Keep the loads and stores under the condition, and move the barrier out of it."
        else:
            reason = f"others leave early, on line {line}"
            hint = "Let every work-item go on to the barrier, and put only the loads and stores under the condition."
        message = f"only some work-items of a group reach this barrier: {reason}"
        found[barrier] = parsed.place(barrier.start).diagnostic("warning", message, hint)
    return found


def _encloses(statement: Node | None, node: Node) -> bool:
    return statement is not None and statement.start <= node.start < statement.end


def _has_exit(statement: Node | None) -> bool:
    return statement is not None and any(node.kind in ("return", "break", "continue") for node in statement.walk())


def shared_writes(parsed: Parsed, machine: Machine, space: str) -> Iterator[Diagnostic]:
    """Warns of plain stores by which every work-item, or in local memory a whole group, writes one element."""
    writers = Counter(region for store in machine.stores.values() for region in store.regions)
    has_own_output = any(store.spread & (ITEM | MAYBE_ITEM) for store in machine.stores.values())
    for node, store in machine.stores.items():
        if len(store.regions) != 1 or store.spread & (ITEM | MAYBE_ITEM):
            continue
        region = machine.memory.regions[next(iter(store.regions))]
        name, place = region.node.name, parsed.place(node.start)
        if region.type.space != space:
            continue
        is_variable = not region.is_argument and region.type.kind != "array"
        what = f"`{name}`" if is_variable else f"the same element of `{name}`"
        if space == "local":
            # Equal stores are harmless in themselves, but PoCL miscompiles a variable that then changes.
            if _conflicts(store) or (is_variable and (writers[region.node] > 1 or region.updated_atomically)):
                hint = "Let one of them do it, before a barrier:  if (get_local_id(0) == 0)"
                if _conflicts(store):
                    hint = "Use an atomic function such as atomic_add, or an element each:  [get_local_id(0)]"
                yield place.diagnostic("warning", f"every work-item of a group writes {what}", hint)
        elif repeated := _repeated_write(parsed, node, store):
            yield repeated
        elif store.value & ITEM if store.spread & GROUP else _conflicts(store) or not has_own_output:
            who = "every work-item of a group" if store.spread & GROUP else "every work-item"
            hint = "Give each its own element, by get_global_id(0), or use an atomic function such as atomic_add."
            yield place.diagnostic("warning", f"{who} writes {what}, without an atomic", hint)


def repeated_writes(parsed: Parsed, machine: Machine) -> Iterator[Diagnostic]:
    """Stores to global memory in a `for` loop of the kernel that every work-item runs in the same way."""
    for node, store in machine.stores.items():
        is_global = all(machine.memory.regions[region].type.space == "global" for region in store.regions)
        if is_global and (repeated := _repeated_write(parsed, node, store)):
            yield repeated


def _repeated_write(parsed: Parsed, node: Node, store: Store) -> Diagnostic | None:
    """A warning, if no id affects the store, and it indexes an array by the counter of a loop around it."""
    if store.spread or store.value:
        return None
    indices = {name.declaration for part in node.walk() if part.kind == "subscript" for name in part.walk()}
    for loop in ancestors(node):
        if loop.kind == "for" and (counter := changed_variable(loop.children[2])) and counter in indices:
            line = parsed.place(loop.start).line
            message = f"every work-item runs the whole loop on line {line}, so all of them do the same work"
            hint = f"The range takes the place of the loop. Drop it, and use get_global_id(0) for `{counter.name}`."
            return parsed.place(node.start).diagnostic("warning", message, hint)
    return None


def _conflicts(store: Store) -> bool:
    """Whether the result depends on the order of the work-items."""
    return store.updates or bool(store.value & ITEM)


def id_places(parsed: Parsed, kernel: Node) -> dict[int, Diagnostic]:
    """Where the kernel first asks for its place in the range, by dimension. The launch gives these their words."""
    nodes = [node for function in callees_first([kernel])[::-1] for node in summary_of(function).nodes]
    calls = [node for node in nodes if node.kind == "call" and node.name in ("get_global_id", "get_group_id")]
    axes = [(call.children[0].value, call) for call in reversed(calls) if call.children]
    return {axis: parsed.place(call.start).diagnostic("warning", "") for axis, call in axes if axis is not None}


def unset_variables(parsed: Parsed) -> Iterator[Diagnostic]:
    for remark in parsed.remarks:
        if remark.flag == "-Wuninitialized":
            name = next(tokens(parsed.text[remark.offset : remark.offset + 200])).text
            hint = f"A variable starts with whatever was in memory. Give it a value where it is declared:  {name} = 0"
            yield parsed.place(remark.offset).diagnostic("warning", f"`{name}` is read before it is set", hint)


def comma_indices(parsed: Parsed) -> Iterator[Diagnostic]:
    subscripts = [
        node for function in parsed.functions for node in summary_of(function).nodes if node.kind == "subscript"
    ]
    for index in [node.children[1] for node in subscripts if node.children[1].operator == ","]:
        first, last = index.children
        if index.parent and not any(map(assigns, first.walk())):
            array = index.parent.children[0]
            name, row, column = (" ".join(parsed.text_of(node).split())[:60] for node in (array, first, last))
            if index.parent.type.kind == "array":
                hint = f"Give each index its own brackets:  {name}[{row}][{column}]"
            else:
                row = f"({row})" if first.kind in ("binary", "conditional") else row
                hint = f"An array argument is flat. With `width` elements in a row:  {name}[{row} * width + {column}]"
            message = f"in C, a comma between indices drops the first, so this is `{name}[{column}]`"
            yield parsed.place(index.start).diagnostic("warning", message, hint)
