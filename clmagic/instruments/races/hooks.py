"""Writes the C that the checker adds to a kernel.

The kernel is rewritten twice. The first time only lists its accesses, which says which arrays need shadow memory,
and in what pieces.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from importlib import resources

from clmagic.instruments.races import idioms
from clmagic.instruments.races.layout import LAYOUT_FIELDS, RaceBuild, Shadowed, Watched
from clmagic.instruments.races.pieces import Shadow, pieces
from clmagic.instruments.races.private import PrivateMemory
from clmagic.instruments.races.reach import Reach
from clmagic.language.analysis.builtins import Kind, builtin, is_barrier
from clmagic.language.analysis.calls import callees_first
from clmagic.language.analysis.phases import GLOBAL_FENCE, LOCAL_FENCE, Phases
from clmagic.language.analysis.survey import Survey
from clmagic.language.analysis.syntax import LOOPS, ancestors, innermost
from clmagic.language.analysis.uniformity import Uniformity
from clmagic.language.read.parsing import Parsed, Unreadable
from clmagic.language.read.tree import Node
from clmagic.language.rewrite.catalogue import Catalogue
from clmagic.language.rewrite.frame import Frame, Held
from clmagic.language.rewrite.hooks import Hooks, Use
from clmagic.language.rewrite.program import add_checks
from clmagic.language.rewrite.report import Array, CheckedSource, Site
from clmagic.language.rewrite.syntax import sequence

_KINDS = {"read": 1, "write": 2, "atomic": 4}
_BY_GROUP = 8
_HOLDERS = ("block", "if", "switch", "case", "default", "label", *LOOPS)  # The children of these nodes are statements.
_MOST = 1 << 15  # There must be fewer sites than this, and fewer arrays.
_BOTH_FENCES = "CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE"


class _Inventory(Hooks):
    """Lists a kernel's accesses, and adds nothing to it."""

    watches, sees_repeats = True, False

    def __init__(self, parsed: Parsed, kernel: Node) -> None:
        self.uses: list[Use] = []
        self.has_fence = False

    def access(self, frame: Frame, use: Use) -> list[str]:
        self.uses.append(use)
        self.has_fence |= use.is_atomic and idioms.is_ordered_atomic(frame.parsed, use.node)
        return []

    def fence(self, frame: Frame, call: Node, flags: str) -> list[str]:
        self.has_fence = True
        return []


class RaceHooks(Hooks):
    """Notes each access in shadow memory.

    Each of the `aliases` names parameters that are given one array. In the parameters named by `apart`, each
    work-item keeps to its own element, or races are meant, so they need no shadow. A `racy` array in local memory
    keeps its shadow, which says only what has been set. With `only_barriers`, no memory is watched at all.
    """

    watches, sees_repeats = True, False
    parameters = ("__global ulong *clmagic_memory", "clmagic_layout clmagic_where", "__local ulong *clmagic_words")

    def __init__(
        self,
        parsed: Parsed,
        kernel: Node,
        aliases: Sequence[Collection[str]],
        apart: Collection[str],
        racy: Collection[str],
        only_barriers: bool,
    ) -> None:
        gaps = add_checks(parsed, [found := _Inventory(parsed, kernel)], kernel).gaps[kernel.name]
        self._racy, uses = racy, [] if only_barriers else found.uses
        surveys: dict[Node, Survey] = {}
        for function in callees_first([kernel]):
            surveys[function] = Survey(function, surveys)
        self.nodes = [node for function in surveys for node in function.walk()]
        self._parsed, self._reach = parsed, Reach(kernel)
        self._phases, self._uniformity = Phases(kernel, surveys), Uniformity(surveys)
        self._writes = [(use.node, set(self._reach.arrays(use))) for use in uses if use.writes]
        self._pieces = pieces(kernel, self._reach, uses, aliases, apart)
        self.has_fences = found.has_fence and any([use.is_atomic for use in uses])
        self.spares = 2 if any(map(_orders_global_memory, self.nodes)) else 1
        self._cooperates = surveys[kernel].has_barrier or "local" in self._reach.spaces.values()
        functions = [] if only_barriers else [*surveys]
        self._private = PrivateMemory(functions, bool(gaps), lambda frame, node: self._watch(frame, node, "read"))
        self.watches_private = bool(self._private)
        self._copies = any([use.elements for use in uses])
        self.shadowed: list[Shadowed] = []
        self.watched: list[Watched] = []
        self.points: list[Site] = []
        self.fields = [
            "#ifdef CLMAGIC_SPILLS",
            "#define CLMAGIC_LOCAL_SHADOW __global",
            "#else",
            "#define CLMAGIC_LOCAL_SHADOW __local",
            "#endif",
            "__global ulong *table, *shadow; volatile __global uint *marks; CLMAGIC_LOCAL_SHADOW ulong *local_shadow;",
            f"ulong stamp[2], first[2], apart[2], bases[{len(self._pieces) or 1}];",
            "uint zero, item, size, items, found, unset, unset_at, poison, fenced, marked, meetings, parted, waiting;",
            "bool has_acquired; volatile __local uint *meeting;",
            *self._private.fields,
            *["uint events, last_copy, uneven, digest; volatile __local uint *digests;"] * self._copies,
        ]
        if any([self._uniformity.hides_barrier(function, node) for function in surveys for node in function.walk()]):
            raise Unreadable("it has a barrier inside an expression that only some work-items may evaluate")

    def table(self, checks: CheckedSource) -> RaceBuild:
        if max(len(self.watched), len(checks.arrays)) >= _MOST:
            raise Unreadable("it has too many arrays and accesses to check")
        flags = [node.children[0].value for node in self.nodes if is_barrier(node)]
        fences = {"local": LOCAL_FENCE, "global": GLOBAL_FENCE}
        ordered = {space for space, bit in fences.items() for each in flags if each is None or each & bit}
        variables = [node.type for node in self.nodes if node.kind == "variable"]
        return RaceBuild(
            checks,
            tuple(self.shadowed),
            tuple(self.watched),
            tuple(self.points),
            self.spares,
            self.has_fences,
            sum([each.size for each in variables if innermost(each).space == "local"]),
            frozenset(ordered) if flags else None,
        )

    def runtime(self, catalogue: Catalogue) -> list[str]:
        for (array, for_lanes), size in self._pieces.items():
            known = catalogue.arrays[self._number(catalogue, array)]
            self.shadowed.append(Shadowed(known, size.bit_length() - 1, for_lanes))
        bits, count = len(self.watched).bit_length(), len(self._pieces) or 1
        kinds = [_KINDS[each.kind] | _BY_GROUP * each.is_copy for each in self.watched]
        lines = [
            f"#define CLMAGIC_SITE_BITS {bits}",
            f"#define CLMAGIC_SPARES {self.spares}",
            f"#define CLMAGIC_SHADOWED {count}",
            f"#define CLMAGIC_COOPERATES {self._cooperates:d}",
            *["#define CLMAGIC_FENCES"] * self.has_fences,
            f"__constant uchar clmagic_kinds[{1 << bits}] = {{{', '.join(map(str, [0, *kinds]))}}};",
            f"typedef struct {{ ulong {', '.join(LAYOUT_FIELDS)}, bases[{count}]; }} clmagic_layout;",
        ]
        for name in (
            "shadow.h",
            "barrier_divergence.h",
            *["private.h"] * bool(self._private),
            *["copies.h"] * self._copies,
        ):
            lines += (resources.files(__package__) / name).read_text(encoding="utf-8").splitlines()
        return lines

    def begin(self, frame: Frame) -> list[str]:
        first = ["clmagic_start(clmagic, clmagic_memory, clmagic_where);", *self._private.begin(frame)]
        if self._copies:
            first.append("volatile __local uint clmagic_digests[2]; clmagic->digests = clmagic_digests;")
            first.append("clmagic->events = clmagic->last_copy = clmagic->uneven = clmagic->digest = clmagic->zero;")
        if self.points:
            first.append("volatile __local uint clmagic_meetings[CLMAGIC_MEETING_WORDS];")
            first.append("clmagic_clear_meetings(clmagic, clmagic_meetings);")
        if any([self._reach.spaces[shadow.array] == "local" for shadow in self._pieces]):
            first.append("clmagic_clear_local(clmagic, clmagic_words, clmagic_where.local_words);")
            # Otherwise a vote follows, which is a barrier.
            first += ["barrier(CLK_LOCAL_MEM_FENCE);"] * (not frame.survey.has_barrier)
        return first

    def end(self, frame: Frame) -> list[str]:
        return [*["clmagic_finish_copies(clmagic);"] * self._copies, "clmagic_finish(clmagic);"]

    def declaration(self, frame: Frame, variable: Node) -> list[str]:
        return self._private.declaration(frame, variable)

    def update(self, frame: Frame, target: Node, old: str) -> list[str]:
        return self._private.whole_read(frame, target)

    def access(self, frame: Frame, use: Use) -> list[str]:
        arrays, told = [array for array in self._reach.arrays(use) if Shadow(array) in self._pieces], []
        if use.space in ("private", "generic"):
            told += self._private.access(frame, use)
        if use.elements and self._copies:
            told += self._copy(frame, use)
        if use.space == "image":  # An image has no bounds that follow it into a function.
            arrays = arrays if len(self._reach.arrays(use)) == 1 else []
            use = use._replace(array=str(self._number(frame.catalogue, arrays[0]))) if arrays else use
        if use.is_atomic and self.has_fences:
            fenced = [f"clmagic_fence(clmagic, {_BOTH_FENCES})"] * idioms.is_ordered_atomic(self._parsed, use.node)
            told += [*fenced, f"clmagic_synchronise({frame.state()}, {idioms.is_used(use.node):d})"]
        alike: dict[tuple[bool, bool], list[Node]] = {}
        for array in arrays:
            alike.setdefault((self._reach.spaces[array] == "local", array.name in self._racy), []).append(array)
        for (is_local, is_racy), chosen in sorted(alike.items(), key=lambda each: each[0]):
            told += self._touch(frame, use, chosen, is_local, is_racy)
        return told

    def barrier(self, frame: Frame, call: Node, flags: str) -> list[str]:
        return [f"clmagic_barrier({frame.state()}, {flags})", *self._private.barrier(frame)]

    def fence(self, frame: Frame, call: Node, flags: str) -> list[str]:
        return [f"clmagic_fence({frame.state()}, {flags})"] * self.has_fences

    def expression(self, frame: Frame, node: Node, text: str) -> str:
        if builtin(node).kind is Kind.WAIT:
            events = node.children[0].value  # A count that only the launch knows is taken to cover all.
            ended = [f"clmagic_copies_end(clmagic, {'UINT_MAX' if events is None else events})"] * self._copies
            return sequence(
                text, *ended, f"clmagic_barrier({frame.state()}, {_BOTH_FENCES})", f"barrier({_BOTH_FENCES})"
            )
        return self._private.expression(frame, node, text)

    def meets(self, function: Node) -> bool:
        return self._uniformity.may_diverge(function)

    def meeting_point(self, frame: Frame, call: Node) -> int:
        self.points.append(_place(frame, call, "barrier"))
        return len(self.points)

    def meet(self, frame: Frame, point: str) -> str:
        return f"clmagic_meet({frame.state()}, {point})"

    def _copy(self, frame: Frame, use: Use) -> list[str]:
        """Return C that checks how an asynchronous copy is made. Its read is seen first, and then its write."""
        may_differ = self._uniformity.may_differ(use.node)
        told = [
            f"clmagic_digest({frame.state()}, {use.array}, {use.offset}, {use.elements}, {use.stride})"
        ] * may_differ
        if use.writes:
            site, has_new_event = self._watch(frame, use.node, "write", True), use.node.children[-1].value == 0
            told += [f"clmagic_compare_copies(clmagic, {site})"] * may_differ
            told.append(f"clmagic_copy_begins({frame.state()}, {site}, {has_new_event:d})")
        return told

    def _touch(self, frame: Frame, use: Use, arrays: list[Node], is_local: bool, is_racy: bool) -> list[str]:
        """Return C that notes a use of one of these arrays, which are alike in being local, and in being racy."""
        head, shift = self._choice(frame, use, [Shadow(array) for array in arrays], is_local)
        kind = "atomic" if use.is_atomic or idioms.is_guess_for_exchange(use) else "write" if use.writes else "read"
        site, code = self._watch(frame, use.node, kind, bool(use.elements)), _KINDS[kind]
        reads = not idioms.overwrites(use.node) if use.is_atomic else not use.writes
        unset = reads * (2 if use.elements or idioms.has_padding(use.node.type) else 1)
        place = f"CLMAGIC_LOCAL_AT({use.address if is_local else 0})"
        if is_racy:  # Atomics never race with each other, and a code of 0 only asks whether a piece is set.
            code = _KINDS["atomic"] * use.writes
        if use.elements:
            each = f"{use.offset}, {use.nbytes >> shift}, {shift}, {site}, {code and code | _BY_GROUP}"
            return [f"clmagic_copy({head}, {each}, {use.elements}, {use.stride}, {unset}, {place})"]
        if is_local and not use.writes and not self._may_meet_a_write(use, arrays):
            code = 0
        told, value = _value(frame, use)
        for skip, nbytes in use.parts or [(0, use.nbytes)]:
            each = f"{use.offset} + {skip}, {nbytes >> shift}, {shift}, {site}, {code}"
            told.append(f"clmagic_access({head}, {each}, {value}, {unset}, {place} + {skip})")
        # This counts as a write of one value, so that it draws only a warning.
        if not is_racy and (size := idioms.vector_bytes(use)):
            head, shift = self._choice(frame, use, [Shadow(array, True) for array in arrays], is_local)
            site = self._watch(frame, use.node, kind, for_lanes=True)
            each = f"{use.offset} & ~{size - 1}ul, {size >> shift}, {shift}, {site}, {code}"
            told.append(f"clmagic_access({head}, {each}, CLMAGIC_BYTES({frame.declare('uchar {} = 0;')}), 1, 0, 0)")
        return told

    def _choice(self, frame: Frame, use: Use, shadows: list[Shadow], is_local: bool) -> tuple[str, int]:
        """Return the first arguments of clmagic_access, which pick the shadow of the array in use, and the pieces'
        shift.
        """
        base = "0"
        for shadow in shadows:
            where = f"{frame.state()}->bases[{list(self._pieces).index(shadow)}]"
            base = f"{use.array} == {self._number(frame.catalogue, shadow.array)} ? {where} : {base}"
        shift = self._pieces[shadows[0]].bit_length() - 1
        return f"clmagic, {is_local:d}, {use.inside} ? ({base}) : 0, {use.array}", shift

    def _may_meet_a_write(self, use: Use, arrays: list[Node]) -> bool:
        return any([self._phases.may_share(use.node, node) for node, into in self._writes if into.intersection(arrays)])

    def _watch(self, frame: Frame, node: Node, kind: str, is_copy: bool = False, for_lanes: bool = False) -> int:
        """List a new site, and return its number."""
        updates = idioms.updates(self._parsed, node)
        in_loop = any([outer.kind in LOOPS for outer in ancestors(node)])
        place = _place(frame, node, kind)
        statement = next(each for each in [node, *ancestors(node)] if each.parent and each.parent.kind in _HOLDERS)
        self.watched.append(Watched(place, kind, updates, in_loop, is_copy, for_lanes, statement.start))
        return len(self.watched)

    def _number(self, catalogue: Catalogue, array: Node) -> int:
        if array.type.kind == "image":
            return catalogue.number(Array(array.name, "image", parameter=array.name))
        return catalogue.parameter(array) if array.kind == "parameter" else catalogue.array(array)


def _place(frame: Frame, node: Node, kind: str) -> Site:
    place = frame.parsed.place(node.start)
    return Site(kind, place.file, place.line, place.column, 1, place.code)


def _value(frame: Frame, use: Use) -> tuple[list[str], str]:
    """Return expressions that put what is written in a variable, and C for that variable's address and size."""
    if use.value is None or use.parts or use.space == "image" or "_half" in use.node.name:
        return [], "0, 0"
    if use.node.kind != "call":
        held, ctype = Held([], use.value), use.node.type
    else:
        held, ctype = frame.hold(use.value, use.node.children[0].converted), use.node.children[0].converted
    nbytes = ctype.size * 3 // 4 if ctype.kind == "vector" and ctype.length == 3 else ctype.size
    return held.setup, f"CLMAGIC_BYTES({held.text}), {nbytes}"


def _orders_global_memory(node: Node) -> bool:
    if is_barrier(node):
        return node.children[0].value not in (0, LOCAL_FENCE)
    return builtin(node).kind is Kind.WAIT
