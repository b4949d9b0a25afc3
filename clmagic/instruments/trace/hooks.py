"""Writes the C that the tracer adds to a kernel: a probe at each access and each branch."""

from __future__ import annotations

from importlib import resources
from typing import NamedTuple

from clmagic.instruments.trace import arrays, layout
from clmagic.instruments.trace.flops import flops
from clmagic.instruments.trace.layout import Listing, Probe, TracedArray, TracedKernel
from clmagic.instruments.trace.moments import Moments
from clmagic.language.analysis.builtins import Kind, builtin, touches
from clmagic.language.analysis.calls import called_back, callees_first, summary_of
from clmagic.language.analysis.syntax import LOOPS, callee
from clmagic.language.read.parsing import Parsed, Unreadable
from clmagic.language.read.tree import Node
from clmagic.language.rewrite.catalogue import Catalogue
from clmagic.language.rewrite.frame import Frame
from clmagic.language.rewrite.hooks import Hooks, Use
from clmagic.language.rewrite.report import CheckedSource
from clmagic.language.rewrite.syntax import sequence

_CONSTANTS = ("COUNTING", "LOGGING", "SKIPPING", "MOST", "STRIPES", "MODE", "HEADER", "BARRIER")
_STATE = ("__global uint *words;", "uint mode, end;", "ulong next, flops;")


class _Placed(NamedTuple):
    """A probe in the function of `frame`. `array` is its array's number, if that is known before the launch."""

    probe: Probe
    frame: Frame
    array: int | None


class TraceHooks(Hooks):
    """Puts a probe at each access and each branch, which counts or logs it."""

    watches = True
    parameters = ("__global uint *clmagic_trace",)

    def __init__(self, parsed: Parsed, kernel: Node) -> None:
        self._placed: list[_Placed] = []
        self._numbers: dict[tuple[Frame, Node, str], int] = {}
        self._moments = Moments()
        self._counters: list[str] = []  # This has the C for each of the kernel's `counters`.
        self._most_arrays = 1

    def access(self, frame: Frame, use: Use) -> list[str]:
        node, array = use.node, arrays.known_array(frame, use) if use.elements is None else None
        # An atomic function is a read and a write, unless it only loads or only stores.
        reads = not use.writes or (use.is_atomic and builtin(node).reads)
        nbytes = sum([length for _, length in use.parts]) or use.nbytes
        is_placed = use.space != "image" or use.writes or node.children[-1].converted.is_integer
        told = []
        for kind in ["read"] * reads + ["write"] * use.writes:
            what = arrays.name_of(frame, use), use.space, nbytes, use.nbytes, use.is_atomic, is_placed
            number = self._probe(frame, node, kind, what, array)
            function = "_copy" if use.elements else "_among" if array is None else ""
            state, moment = frame.state(), self._moments.at(frame, node)
            where = [str(array or use.array), moment, use.offset, *filter(None, (use.elements, use.stride))]
            told.append(f"clmagic_count{function}({state}, {state}->count{number}, {number}, {', '.join(where)})")
        return told

    def barrier(self, frame: Frame, call: Node, flags: str) -> list[str]:
        return [f"clmagic_log({frame.state()}, CLMAGIC_BARRIER, 0, 0, 0)"]

    def expression(self, frame: Frame, node: Node, text: str) -> str:
        if function := callee(node):
            return sequence(self._moments.before_call(frame, node, function), text)
        return sequence(f"clmagic_flops({frame.state()}, {count})", text) if (count := flops(node)) else text

    def condition(self, frame: Frame, node: Node, text: str) -> str:
        choice = node.parent
        assert choice
        if choice.kind == "conditional" and not self._has_probes(frame, choice.children[1:]):
            return text  # It only selects a value, for which no device need branch.
        is_switch = choice.kind == "switch"
        way = frame.variable(node.type) if is_switch else frame.declare("bool {};")
        number = self._probe(frame, node, "branch", ("?:" if choice.kind == "conditional" else choice.kind,), None)
        steps = [f"{way} = {'' if is_switch else '!!'}({text})"]
        steps.append(f"clmagic_log({frame.state()}, {number}, 0, {self._moments.at(frame, node)}, {way})")
        if choice.kind in LOOPS:
            steps += self._moments.after_test(frame, choice, way)
        return sequence(*steps, way)

    def begin(self, frame: Frame) -> list[str]:
        functions = callees_first([frame.survey.function])
        among = arrays.arrays_of(frame, functions)
        self._most_arrays = len(among) or 1
        obstacle = _obstacle(functions, [frame, *[placed.frame for placed in self._placed]])
        found, counters = dict(among), {}
        first = ["clmagic_trace_begin(clmagic, clmagic_trace);", "CLMAGIC_CLEAR_CALLS"]
        first += [f"CLMAGIC_CLEAR(arrays, {layout.BARRIER});"]
        first += [f"clmagic->arrays[{which}] = {array};" for which, array in enumerate(among)]
        for number, (probe, its_frame, array) in enumerate(self._placed):
            if probe.kind == "branch":
                continue
            first.append(f"CLMAGIC_CLEAR(count{number}, 0);")
            for which, each in enumerate(among if array is None else [array]):
                if array is not None or probe.space in (among[each].space, "generic"):
                    counters[number, each] = f"clmagic->count{number}[{which}]"
            if probe.space == "image" and array is not None and not obstacle:
                names = arrays.images_behind(its_frame.survey.function, probe.name, functions)
                if len(names) > 1:
                    obstacle = f"`{probe.name}` on line {probe.line} stands for several images"
                found[array] = TracedArray(min(names), "image", 1, True)
        if obstacle:
            raise Unreadable(obstacle)
        self._counters = list(counters.values())
        probes = {number: placed.probe for number, placed in enumerate(self._placed)}
        listings = [listing_of(frame.parsed, function) for function in sorted(functions, key=lambda each: each.start)]
        self._traced = TracedKernel(probes, found, tuple(counters), tuple(listings))
        return first

    def end(self, frame: Frame) -> list[str]:
        kernel, counters = self._traced, self._counters
        columns: dict[str, list[str]] = {name: [] for name in layout.COLUMNS}
        for (probe, array), counter in zip(kernel.counters, counters, strict=True):
            space = kernel.arrays[array].space.replace("image", "global") if array in kernel.arrays else ""
            columns.get(f"{space}_{kernel.probes[probe].kind}s", []).append(counter)
        columns["events"].append("clmagic->next")
        totals = [*counters, "clmagic->flops"]
        sums = [" + ".join(terms) or "0" for terms in columns.values()]
        return [
            "if (clmagic_trace_end(clmagic)) {",
            *[f"clmagic_total(clmagic, {len(totals)}, {which}, {count});" for which, count in enumerate(totals)],
            *[f"clmagic_column(clmagic, {len(totals)}, {column}, {count});" for column, count in enumerate(sums)],
            "}",
        ]

    def runtime(self, catalogue: Catalogue) -> list[str]:
        if max(len(self._placed), len(catalogue.arrays)) >= layout.BARRIER:
            raise Unreadable("it has too many arrays and accesses")
        called, most = self._moments.fields.values(), self._most_arrays
        counts = [
            f"ulong count{number}[{most if placed.array is None else 1}];"
            for number, placed in enumerate(self._placed)
            if placed.probe.kind != "branch"
        ]
        self.fields = [*_STATE, f"uint arrays[{most}];", *[f"uint {name};" for name in called], *counts]
        return [
            *[f"#define CLMAGIC_{name} {getattr(layout, name)}u" for name in _CONSTANTS],
            f"#define CLMAGIC_ARRAYS {most}",
            f"#define CLMAGIC_CLEAR_CALLS {' '.join([f'clmagic->{name} = 0;' for name in called])}",
            *(resources.files(__package__) / "trace.h").read_text(encoding="utf-8").splitlines(),
        ]

    def table(self, checks: CheckedSource) -> TracedKernel:
        return self._traced

    def _probe(self, frame: Frame, node: Node, kind: str, what: tuple, array: int | None) -> int:
        """Return a probe's number. It is the same if the rewriter comes to one node twice."""
        if (frame, node, kind) not in self._numbers:
            self._numbers[frame, node, kind] = len(self._placed)
            self._placed.append(_Placed(Probe(kind, *frame.parsed.place(node.start)[:3], *what), frame, array))
        return self._numbers[frame, node, kind]

    def _has_probes(self, frame: Frame, arms: list[Node]) -> bool:
        """Return whether these branches touch memory that is not private."""
        types = [node.type for arm in arms for node in arm.walk() if node.value is None]
        return any([ctype.space in ("global", "local", "constant", "generic") for ctype in types])


def _obstacle(functions: list[Node], frames: list[Frame]) -> str:
    """Return what would let some accesses go uncounted, or nothing."""
    if recursive := called_back(functions):
        return f"`{min([function.name for function in recursive])}` calls itself"
    nodes = [node for function in functions for node in summary_of(function).nodes]
    for call in [node for node in nodes if node.kind == "call" and not callee(node)]:
        if builtin(call).kind not in (Kind.COPY, Kind.WAIT) and touches(call) is None:
            return f"only the driver knows what `{call.name}` does with its pointer"
    return next((gap for frame in frames for gap in frame.gaps if gap.startswith("an access")), "")


def listing_of(parsed: Parsed, function: Node) -> Listing:
    first, last = parsed.place(function.start), parsed.end_place(function.end)
    text = next((file.text for file in parsed.source.files if file.name == first.file), "")
    return Listing(first.file, first.line, tuple(text.split("\n")[first.line - 1 : max(last.line, first.line)]))
