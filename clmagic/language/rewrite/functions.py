"""Writes a checked function: its extra parameters, and what a kernel does first and last."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from clmagic.compiler.tokens import tokens
from clmagic.language.analysis.private_memory import changed_structs
from clmagic.language.analysis.samplers import sampler_parameters
from clmagic.language.analysis.syntax import innermost, pointee
from clmagic.language.read.tree import Node
from clmagic.language.rewrite.barrier_divergence import statements_for
from clmagic.language.rewrite.calls import checked_name, limits_type, pointer_parameters
from clmagic.language.rewrite.catalogue import Catalogue
from clmagic.language.rewrite.frame import Frame, address_of, unqualified
from clmagic.language.rewrite.hooks import AllHooks
from clmagic.language.rewrite.statements import LEAVE, RESULT, RESULT_BOUNDS
from clmagic.language.rewrite.syntax import splice

_LINKAGE = ("static", "extern", "inline", "__inline", "__inline__")
_GIVEN = "clmagic_given_"


def limits_definition(kernel: Node) -> str:
    """Return the type of a kernel's last parameter, as `CheckedSource.limits` packs it."""
    spans = [f"ulong start{n}, size{n}; uint first{n}, count{n}; " for n in range(len(pointer_parameters(kernel)))]
    spans += [f"ulong sampler{n}; " for n in range(len(sampler_parameters(kernel)))]
    return f"typedef struct {{ uint serial, zero; {''.join(spans)}}} {limits_type(kernel)};"


def vote_bytes(catalogue: Catalogue) -> int:
    """Return the bytes of local memory for a group's votes.

    One word is used; the rest keeps `__local` arguments aligned.
    """
    return max(catalogue.alignment.widest("local"), 4)


def kernel_header(text: str, declaration: Node, end: int, hooks: AllHooks) -> str:
    """Return a kernel's declaration up to the offset `end`, with the hidden parameters.

    A struct that it changes gets another name, and the body a copy: see quirks.shares_struct_arguments.
    """
    hidden = ["__global clmagic_report *clmagic_shared", f"{limits_type(declaration)} clmagic_limits"]
    hidden += hooks.listed("parameters")
    opening, closing = _parameter_list(text, declaration)
    parameters = _parameters(text, declaration, hidden, changed_structs(declaration))
    return f"{text[declaration.start : opening]}{parameters}{text[closing:end]}"


def helper_header(text: str, function: Node) -> str:
    """Return the header of a function's checked copy. It is not `inline`, since such a one need not be defined."""
    assert function.body
    extra = ["clmagic_state *clmagic"]
    extra += [f"clmagic_array clmagic_of_{function.parameters.index(each)}" for each in pointer_parameters(function)]
    extra += [f"uint clmagic_of_{function.parameters.index(each)}" for each in sampler_parameters(function)]
    extra += [f"clmagic_array *{RESULT_BOUNDS}"] if function.type.kind == "pointer" else []
    parameters = _parameters(text, function, extra)
    # Mesa's compiler crashes on an image that is passed to a function which it has not inlined.
    takes_image = any([each.type.kind in ("image", "sampler") for each in function.parameters])
    helper = "CLMAGIC_HELPER" + " __attribute__((always_inline))" * takes_image
    if function.is_kernel:
        return f"{helper} void {checked_name(function)}{parameters}"
    opening, closing = _parameter_list(text, function)
    words = [token.text for token in tokens(text[function.start : function.name_start])]
    before = " ".join([word for word in words if word not in _LINKAGE])
    between, after = text[function.name_start + len(function.name) : opening], text[closing : function.body.start]
    return f"{helper} {before} {checked_name(function)}{between}{parameters}{after}"


def helper_body(frame: Frame, rewritten: Mapping[Node, bool]) -> str:
    function, statements = frame.survey.function, statements_for(frame, rewritten)
    assert function.body
    body = statements.statement(function.body)
    first = last = ""
    if statements.ends_once and function.type.kind != "void":
        first = f"{unqualified(function.type).declare(RESULT)} = {frame.zero(function.type)};"
        same_for_all = frame.either(f"!{frame.state()}->left", RESULT, function.type)
        last = f"{statements.ending()} return {same_for_all};"
    elif statements.ends_once:
        last = statements.ending()
    return _block(frame, body, [first, *frame.declarations, statements.beginning()], [last])


class KernelBody:
    """A kernel's checked body. Its statements are rewritten at once, and `text` adds what depends on its callees."""

    def __init__(self, frame: Frame, rewritten: Mapping[Node, bool]) -> None:
        self._frame, self._kernel = frame, frame.survey.function
        self._statements = statements_for(frame, rewritten)
        assert self._kernel.body
        self._body = self._statements.statement(self._kernel.body)

    def text(self, *, has_unknown_pointers: bool, divides: bool) -> str:
        frame, pointers = self._frame, pointer_parameters(self._kernel)
        copied = [each.name for each in changed_structs(self._kernel)]
        first = [f"__typeof__({_GIVEN}{name}) {name} = {_GIVEN}{name};" for name in copied]
        first += ["clmagic_state clmagic_own, *clmagic = &clmagic_own;", *frame.declarations]
        first += [self._bounds(parameter, number) for number, parameter in enumerate(pointers)]
        for number, sampler in enumerate(sampler_parameters(self._kernel)):
            first.append(f"uint {frame.shadow(sampler)} = clmagic_limits.sampler{number};")
        first.append("clmagic_begin(clmagic, clmagic_shared, clmagic_limits.serial);")
        if has_unknown_pointers:
            first += self._known_arrays(pointers)
        first += frame.hooks.added("begin", frame)
        if frame.survey.has_barrier:
            skips = f"clmagic_group_skips({frame.state('groups')}, clmagic_last_vote)"
            first.append(f"volatile __local uint clmagic_last_vote[{vote_bytes(frame.catalogue) // 4}];")
            first.append(f"if ({skips}) goto {self._statements.skipped};")
        else:
            first.append(f"if (clmagic_skips(clmagic)) goto {LEAVE};")
        limits = [
            f"if (CLMAGIC_ARRAY(clmagic->tag) == {frame.catalogue.parameter(parameter)}) "
            f"clmagic_start = clmagic_limits.start{number}, clmagic_size = clmagic_limits.size{number};"
            for number, parameter in enumerate(pointers)
        ]
        last = [self._statements.ending(), *frame.hooks.added("end", frame)]
        last.append("if (clmagic_must_report(clmagic, clmagic_limits.zero)) {")
        last += ["ulong clmagic_start = 0, clmagic_size = 0;", *limits]
        last += ["clmagic_end(clmagic, clmagic_start, clmagic_start + clmagic_size);", "}"]
        last += ["clmagic_note_division(clmagic);"] * divides
        return _block(frame, self._body, [*first, self._statements.beginning()], last)

    def _bounds(self, parameter: Node, number: int) -> str:
        catalogue, element = self._frame.catalogue, innermost(pointee(parameter.type))
        catalogue.pieces.add("bounds")
        address = address_of(parameter.name, element.space) if parameter.name else "0"
        span = f"clmagic_limits.start{number}, clmagic_limits.size{number}"
        bounds = f"clmagic_array_at({address}, {span}, {catalogue.parameter(parameter)}, {not element.const:d})"
        return f"clmagic_array {self._frame.shadow(parameter)} = {bounds};"

    def _known_arrays(self, pointers: list[Node]) -> list[str]:
        """Return statements that list the arrays outside the body. Those inside are listed as they are declared."""
        frame, hidden = self._frame, {parameter.name for parameter in self._kernel.parameters}
        tables = [
            node
            for node in frame.parsed.tree.children
            if node.kind == "variable" and node.end <= self._kernel.start and node.name not in hidden
            if node.type.size and node.type.kind != "sampler"
        ]
        known = [*map(frame.shadow, pointers), *map(self._statements.expressions.pointers.whole, tables)]
        taken = len(self._statements.shared_variables)
        frame.catalogue.known_arrays = max(frame.catalogue.known_arrays, taken + len(known), 1)
        return [f"CLMAGIC_KNOW({number}, {bounds});" for number, bounds in enumerate(known, taken)]


def _block(frame: Frame, rewritten: str, first: list[str], last: list[str]) -> str:
    """Return a function's `rewritten` body, with more statements.

    Pragmas such as FP_CONTRACT must stay first in a block.
    """
    body = frame.survey.function.body
    assert body
    opening = (body.children[0].start if body.children else body.end - 1) - body.start
    return "\n".join([rewritten[:opening], *first, rewritten[opening:-1], *last, "}"])


def _parameter_list(text: str, function: Node) -> tuple[int, int]:
    """Return the offsets of the opening parenthesis, and after the closing one."""
    opening = position = text.index("(", function.name_start)
    depth = 1
    while depth:
        position += 1
        depth += {"(": 1, ")": -1}.get(text[position], 0)
    return opening, position + 1


def _parameters(text: str, function: Node, extra: list[str], renamed: Sequence[Node] = ()) -> str:
    opening, closing = _parameter_list(text, function)
    edits = [(each.name_start, each.name_start, _GIVEN) for each in renamed]
    own = [splice(text, opening + 1, closing - 1, edits)] if function.parameters else []
    return f"({', '.join([*own, *extra])})"
