"""Whatever the proof accepts, a checked build must find nothing in, and no loop may take more turns than it said.

Each seed makes random kernels, and each kernel is tried in several launches, on the shortest array that is proved.
`CLMAGIC_TEST_SEEDS=1000` runs it long.
"""

import bisect
import functools
import math
import os
import random
from typing import NamedTuple

import numpy as np
import pytest
from rig import Rig

from clmagic.compiler.source import load
from clmagic.language.analysis.intervals import Range
from clmagic.language.analysis.proof import packing
from clmagic.language.analysis.proof.numbers import Number
from clmagic.language.analysis.proof.statements import work
from clmagic.language.analysis.proof.values import Pointer
from clmagic.language.read.parsing import Target, parse

HEAD = """
#define TURN atomic_inc(turns + get_global_id(0) % 32 + get_global_id(1) % 4 * 32);
typedef struct { int first, pair[2]; } Three;
int twice(int value) { if (value > 100) return 0; return 2 * value; }
uchar next(uchar value) { value++; return value; }
int first_set(__global const int *p, int n) { for (int j = 0; j < n; j++) if (p[j]) return j; return -1; }
__global int *after(__global int *p, int count) { return count > 0 ? p + count : p; }
void put(__global int *p, long at) { if (at >= 0) p[at] = 1; }
"""
KERNEL = """__kernel void k(__global int *x, __global const int *data, __global uint *turns, int n) {
    int i = get_global_id(0), id = get_local_id(0), row = get_global_id(1), own[4] = {0};
    __local int tile[4][8];
    %s
}"""
TYPES = ("int", "int", "int", "uint", "long", "ulong", "short", "ushort", "uchar", "char", "bool")
LARGE = ("255", "32767", "0x7fffffff", "0x7ffffff0", "0xffffffffu", "(-0x7fffffff - 1)", "0x100000000L", "-1UL")
IDS = ("global_id", "local_id", "group_id", "local_size", "num_groups", "global_size", "global_offset")
DATA = [0, 1, -1, 255, -128, 2**15, 7, 99, 2**31 - 1, -(2**31), 2, 3, 256, -7, 8, 5]
KERNELS, LONGEST, ATOMIC_COST = 24, 1 << 12, 200


class Launch(NamedTuple):
    """`x` may be touched only from its element `start` on, as in a part of a split launch."""

    size: tuple
    local: tuple | None
    offset: tuple | None
    n: int
    start: int = 0

    def work(self, node, length):
        x = Pointer(4 * length, True, math.gcd(128, 4 * self.start), Number.of(-4 * self.start))
        arguments = [x, Pointer(4 * len(DATA), False), Pointer(512, True), Number.of(self.n)]
        return work(node, Range(*self[:3]), arguments)

    def least_length(self, node):
        if (most := self.work(node, LONGEST)) is None or most > 1e7:
            return None
        return bisect.bisect_left(range(LONGEST), True, key=lambda length: self.work(node, length) is not None)


# A CPU's driver compiles once for each local size, with and without an offset.
LAUNCHES = [
    Launch((16, 1), (4, 1), (4, 0), 10),  # It is rounded up beyond `n`.
    Launch((8, 3), (4, 1), (0, 1), -3),
    Launch((4, 2), (4, 1), (1, 0), 2**31 - 1),
    Launch((12, 1), (4, 1), (8, 0), 37, start=8),
    Launch((4, 1), None, (3, 0), 0),
]


class Writer:
    """Writes random OpenCL C. `names` are the integer variables in scope, and `rng` decides everything."""

    def __init__(self, rng):
        self.rng, self.pick = rng, rng.choice

    def number(self, names, depth=2):
        rng, pick = self.rng, self.pick
        if not depth or rng.random() < 0.25:
            rare = pick([pick(LARGE), f"get_{pick(IDS)}({pick('0001')})", f"data[{pick(['id', 'i & 15'])}]"])
            return pick([*names, *names, f"({rng.randint(-2, 9)})", f"{rng.randint(0, 40)}u", rare, rare])
        a, b, small = self.number(names, depth - 1), self.number(names, depth - 1), pick([1, 2, 2, 3, 4, 5, 33, -1, -3])
        forms = [f"({a} {each} {b})" for each in ("+", "+", "-", "-", *"*&|^/%", "<<", ">>", "<", "==")]
        forms += [f"({a} {each} {small})" for each in ("*", "+", "/", "%", "&", "<<", ">>")]
        forms += [f"(({pick(TYPES)}){a})", f"({pick('-~!')} {a})", f"({self.condition(names, 0)} ? {a} : {b})"]
        kind, lanes = pick(TYPES[:-1]), pick([f"({a}), (int)({b})", f"({a})"])
        forms += [f"{pick(['min', 'max'])}(({kind}){a}, ({kind}){b})", f"clamp((int){a}, {small}, n)"]
        forms += [f"twice({a})", f"next({a})", f"first_set(data, {a})", f"abs(({kind}){a})"]
        forms += [f"mad24((int){a}, (int){b}, {small})", f"convert_{kind}((long){a})"]
        forms += [
            f"(convert_{kind}2((int2)((int){lanes})) {pick(['+', '*', '/', '>>', '<'])} ({kind}){b}).{pick('xy')}"
        ]
        return pick(forms)

    def condition(self, names, depth=1):
        pick = self.pick
        if depth and self.rng.random() < 0.4:
            return f"{pick(['', '!'])}({self.condition(names, 0)} {pick(['&&', '||'])} {self.condition(names)})"
        sides = self.rng.sample([pick([pick(names), self.sum(names)]), self.number(names, depth)], 2)
        return f"({sides[0]} {pick(['<', '<=', '>', '>=', '==', '!='])} {sides[1]})"

    def sum(self, names):
        """Sums of the same few variables are what makes the proof combine its tests."""
        return f"({self.pick([1, 1, 2, 4, -1])} * {self.pick(names)} {self.pick('+-')} {self.pick([*names, '1', '3'])})"

    def access(self, names):
        forms = [
            *["x[%s] = 1;"] * 6,
            "vstore2((int2)1, %s, x + 3);",
            "x[0] = vload3(%s, x).z;",
            "(x + 9 - %s)[1] = 1;",
            "atomic_inc(x + %s);",
            "*(__global int2 *)(x + %s) = 1;",
            "((__global int4 *)x)[%s].y = 1;",
            "((__global Three *)x)[%s].pair[id & 1] = 1;",
            "*(__global short *)((__global char *)x + %s) = 1;",
            "*after(x, %s) = 1;",
            "put(x, %s);",
            "own[%s] = 1;",
            "tile[id][%s] = 1;",
        ]
        return self.pick(forms) % self.pick([self.number(names), self.sum(names), f"({self.pick(names)} + 2)"])

    def loop(self, names, depth):
        pick, new = self.pick, f"v{len(names)}"
        first, end, other = (self.number(names, 1) for _ in range(3))
        test, step = pick(
            [
                (f"{new} {pick(['<', '<', '<=', '!='])} {end}", f"{new} += {pick(['1', '3', other])}"),
                (f"{new} {pick(['>', '>='])} {end}", f"{new} -= {pick(['1', '3', other])}"),
                (f"{new} + {other} < {end} && {self.condition(names, 0)}", f"{new}++"),
                (f"{new} < {pick(['5', 'n'])}", f"++{new}, {pick(['i', 'x'])} += {pick(['1', '2', '-1'])}"),
                (f"{new} > 0", f"{new} {pick(['>>= 1', '/= 2'])}"),
                (f"{new} <= {pick(['16', end])}", f"{new} *= 2"),
            ]
        )
        start, body = (
            f"{pick(TYPES[:-1])} {new} = {pick(['0', '1', first])}",
            self.block([*names, new, new], depth, True),
        )
        return pick(
            [
                *[f"for ({start}; {test}; {step}) {{ TURN {body} }}"] * 3,
                f"{{ {start}; while ({test}) {{ TURN {body} {step}; }} {self.access([*names, new, new])} }}",
                f"{{ {start}; do {{ TURN {step}; {body} }} while ({test}); }}",
            ]
        )

    def block(self, names, depth, in_loop=False):
        return " ".join(self.statement(names, depth - 1, in_loop) for _ in range(self.rng.randint(1, 2)))

    def statement(self, names, depth, in_loop):
        pick, new = self.pick, f"v{len(names)}"
        block = functools.partial(self.block, depth=depth, in_loop=in_loop)
        operator = pick(["", *"+-*/%&|", "<<", ">>"])
        forms = [
            *[lambda: self.access(names)] * 3,
            lambda: f"{pick(['i', *names[4:]])} {operator}= {self.number(names, 1)};",
            lambda: f"if ({self.condition(names)}) {pick(['break', 'continue']) if in_loop else 'return'};",
        ]
        nested = [
            lambda: f"{{ {pick(TYPES)} {new} = {pick([self.number, self.sum])(names)}; {block([*names, new, new])} }}",
            lambda: f"if ({self.condition(names)}) {{ {block(names)} }}",
            lambda: f"if ({self.condition(names)}) {{ {block(names)} }} else {{ {block(names)} }}",
            lambda: self.loop(names, depth),
            lambda: self.loop(names, depth),
        ]
        return pick(forms + nested * 2 * bool(depth))()


def proved_kernels(rng, target):
    """Yield bodies, each with its tree and the least length of `x` for each launch that is proved."""
    while True:
        bodies = [Writer(rng).block(["i", "id", "n", "row"], 3) for _ in range(20)]
        text = HEAD + "".join((KERNEL % body).replace("void k", f"void k{n}") for n, body in enumerate(bodies))
        kernels = packing.unpack(packing.pack(parse(load(text), target).kernels.values()))
        for body, node in zip(bodies, [kernels[f"k{n}"] for n in range(len(bodies))], strict=True):
            if any(lengths := [launch.least_length(node) for launch in LAUNCHES]):
                yield body, node, lengths


@pytest.mark.parametrize("seed", range(int(os.environ.get("CLMAGIC_TEST_SEEDS", "1"))))
def test_the_checks_find_nothing_at_the_least_length_that_is_proved(chip, seed, record_property):
    kernels = proved_kernels(random.Random(seed), Target.of(chip))
    proved = [next(kernels) for _ in range(KERNELS)]
    cases = "".join(f"case {way}: {{ {body} }} break;\n" for way, (body, _, _) in enumerate(proved))
    rig = Rig(chip, HEAD + KERNEL % f"switch (data[{len(DATA)}]) {{\n{cases}}}")

    def run(way, launch, length):
        x, data = np.zeros(launch.start + length + 1, np.int32), np.array([*DATA, way], np.int32)
        bounds = [(4 * launch.start, 4 * (launch.start + length)), (0, data.nbytes), (0, 512)]
        arguments = x, data, np.zeros(128, np.uint32), launch.n
        return rig.run("k", launch.size, *arguments, local=launch.local, offset=launch.offset, bounds=bounds)

    tried = tight = 0
    for way, (body, node, lengths) in enumerate(proved):
        for launch, length in zip(LAUNCHES, lengths, strict=True):
            if length is not None:
                outcome = run(way, launch, length)
                assert outcome.finding is None, (body, launch, length)
                assert int(outcome.arrays[2].max()) * ATOMIC_COST <= launch.work(node, length), (body, launch)
                tried += 1
                tight += length > 0 and run(way, launch, length - 1).finding is not None
    record_property("launches", tried)
    record_property("tight", tight)
    assert tight >= 10  # so a proof that was out by one would show
