"""Makes the checked build of a program.

Kernels keep their names. A function that touches memory or loops gets a checked copy, which takes the work-item's
state and the bounds of each pointer. In front of it all go those pieces of the runtime folder that are needed.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from clmagic.compiler.source import NO_WARNINGS, File, Source
from clmagic.language.analysis.calls import called_back, callees_first
from clmagic.language.analysis.proof import packing
from clmagic.language.analysis.samplers import sampler_parameters
from clmagic.language.analysis.survey import Survey
from clmagic.language.analysis.syntax import callee, pointee
from clmagic.language.read.parsing import Parsed, Unreadable, room_to_recurse
from clmagic.language.read.target import Target
from clmagic.language.read.tree import Node
from clmagic.language.rewrite import functions, runtime
from clmagic.language.rewrite.calls import can_be_helper, pointer_parameters
from clmagic.language.rewrite.catalogue import Catalogue
from clmagic.language.rewrite.frame import Frame
from clmagic.language.rewrite.hooks import AllHooks, HookMaker, Hooks
from clmagic.language.rewrite.report import CheckedSource, array_bits
from clmagic.language.rewrite.syntax import splice

# Each of these may use those before it.
_PIECES = ("ids", "state", "bounds", "loops", "groups", "division", "asserts", "observed")


def add_checks(parsed: Parsed, hooks: Sequence[Hooks] = (), only: Node | None = None) -> CheckedSource:
    """Make the checked build of all kernels, or of `only` one, with the C that these `hooks` add.

    The compiler's warnings are turned off, since the plain build gives the user's own.
    """
    kernels, together = {only.name: only} if only else parsed.kernels, AllHooks(hooks)
    program = _Program(parsed, kernels, together)
    with room_to_recurse(frames_per_level=10):
        text = program.text()
    catalogue = program.catalogue
    preamble = [*_runtime(catalogue, together, parsed.target), *map(functions.limits_definition, kernels.values())]
    # Static functions, which the runtime has, came with OpenCL C 1.2.
    options = [option for option in parsed.options if option.upper() not in ("-CL-STD=CL1.0", "-CL-STD=CL1.1")]
    vote_bytes = functions.vote_bytes(catalogue)
    return CheckedSource(
        Source((File(parsed.source.files[0].name, text),), tuple(options), (NO_WARNINGS, *preamble)),
        gaps={name: program.gaps(kernel) for name, kernel in kernels.items()},
        local_bytes={name: vote_bytes * program.surveys[kernel].has_barrier for name, kernel in kernels.items()},
        pointers={
            name: tuple(pointee(each.type).size or 1 for each in pointer_parameters(kernel))
            for name, kernel in kernels.items()
        },
        sites=tuple(catalogue.sites),
        arrays=tuple(catalogue.arrays),
        original=parsed.source,
        target=parsed.target,
        trees=b"" if hooks else packing.pack(kernels.values()),
    )


def add_hooks(parsed: Parsed, name: str, makers: Sequence[HookMaker]) -> tuple[CheckedSource, list[Any]]:
    """Make one kernel's checked build with the hooks of some instruments. Return it, and the `table` of each."""
    kernel = parsed.kernels[name]
    with room_to_recurse(frames_per_level=10):
        hooks = [make(parsed, kernel) for make in makers]
        checks = add_checks(parsed, hooks, kernel)
        return checks, [each.table(checks) for each in hooks]


class _Program:
    def __init__(self, parsed: Parsed, kernels: Mapping[str, Node], hooks: AllHooks) -> None:
        self._parsed, self._kernels, self._hooks = parsed, kernels, hooks
        self.catalogue = Catalogue(parsed)
        self.surveys: dict[Node, Survey] = {}
        self._frames: dict[Node, Frame] = {}
        self._rewritten: dict[Node, bool] = {}  # This says whether each function seen so far has a checked copy.
        self._reached: dict[Node, list[Frame]] = {}  # This has each kernel's own frame and its callees'.

    def text(self) -> str:
        parsed = self._parsed
        order = callees_first(self._kernels.values())
        for function in order:
            self.surveys[function] = Survey(function, self.surveys)
            if self._hooks.meeting_host(function):  # Its callers must know that it may leave.
                self.surveys[function].breakable.add(function)
        called = {callee(call) for survey in self.surveys.values() for call in survey.calls}
        recursive = called_back(order)
        bodies = {}
        for function in order:
            if not function.is_kernel or (function in called and can_be_helper(function)):
                frame = self._frames[function] = Frame(parsed, self.catalogue, self.surveys[function], self._hooks)
                bodies[function] = functions.helper_body(frame, self._rewritten)
                has_pointers = bool(pointer_parameters(function)) or function.type.kind == "pointer"
                has_samplers = bool(sampler_parameters(function))
                if has_pointers:
                    self.catalogue.pieces.add("bounds")
                self._rewritten[function] = frame.uses_state or has_pointers or has_samplers or function in recursive
            self._rewritten[function] = function.is_kernel or self._rewritten[function]
        declarations = [node for node in parsed.tree.children if node.kind == "function"]
        edits = [(node.start, node.end, self._declaration(node, bodies.get(node))) for node in declarations]
        edits += self.catalogue.alignment.edits(parsed.tree.children)
        return splice(parsed.text, 0, len(parsed.text), sorted(edits))

    def gaps(self, kernel: Node) -> tuple[str, ...]:
        return tuple(dict.fromkeys(gap for frame in self._reached[kernel] for gap in frame.gaps))

    def _declaration(self, function: Node, helper_body: str | None) -> str:
        """Return what takes the place of a function's definition or prototype."""
        text, body = self._parsed.text, function.body
        if body is None:
            if function.name in self._kernels:
                return functions.kernel_header(text, function, function.end, self._hooks)
            return text[function.start : function.end]
        header = text[function.start : body.start]
        if function not in self.surveys:
            return f"{header};"
        later = {called: None for call in self.surveys[function].calls if (called := callee(call))}
        parts = [
            f"{functions.helper_header(text, called)};"
            for called in later
            if called.start > function.start and self._rewritten[called] and called in self._frames
        ]
        if not function.is_kernel:
            parts.append(f"{header};" if self._rewritten[function] else f"{header}{helper_body}")
        if helper_body and self._rewritten[function]:
            parts.append(f"{functions.helper_header(text, function)}{helper_body}")
        if function.name in self._kernels:  # An instrument builds one kernel, which may call another.
            header = functions.kernel_header(text, function, body.start, self._hooks)
            parts.append(f"{header}{self._kernel_body(function)}")
        return "\n".join(parts)

    def _kernel_body(self, kernel: Node) -> str:
        frame = Frame(self._parsed, self.catalogue, self.surveys[kernel], self._hooks, as_kernel=True)
        body = functions.KernelBody(frame, self._rewritten)
        helpers = [self._frames[each] for each in callees_first([kernel]) if each in self._frames]
        frames = self._reached[kernel] = [frame, *helpers]
        return body.text(
            has_unknown_pointers=any([each.has_unknown_pointers for each in frames]),
            divides=any([each.divides for each in frames]),
        )


def _runtime(catalogue: Catalogue, hooks: AllHooks, target: Target) -> list[str]:
    if hooks.watches:
        catalogue.pieces |= {"bounds", "observed"}
    added = hooks.added("runtime", catalogue)
    bits = array_bits(len(catalogue.arrays))
    if (len(catalogue.sites) + 2) << bits >> 32:
        raise Unreadable("it has too many arrays and accesses to check")
    lines = [f"#define CLMAGIC_ARRAY_BITS {bits}"]
    if target.fragile_barriers:
        lines.append("#define CLMAGIC_FRAGILE_BARRIERS")
    if "asserts" in catalogue.pieces:
        lines.append("#define CLMAGIC_ASSERTS")
    if catalogue.known_arrays:
        lines.append(f"#define CLMAGIC_KNOWN_ARRAYS {catalogue.known_arrays}")
    if catalogue.largest_struct:
        lines.append(f"#define CLMAGIC_LARGEST_STRUCT {catalogue.largest_struct}")
    lines += [line for piece in _PIECES if piece in catalogue.pieces for line in runtime.piece(piece)]
    lines += [f"CLMAGIC_{'VECTOR_' * vector}DIVISOR({name})" for name, vector in sorted(catalogue.divisors)]
    for struct, fields in (("array", ["uint whole; size_t shift;"] * hooks.watches), ("state", hooks.listed("fields"))):
        end = lines.index(f"}} clmagic_{struct};")
        lines[end:end] = fields
    return lines + added
