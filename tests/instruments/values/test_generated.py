"""Holds the record of random kernels against a model that runs each in Python, and against changed inputs.

The model gives each value with the set of inputs that it was made from. Only ids and `keys` steer.
"""

import os
import random

import numpy as np
import pytest

import clmagic

GROUP, ITEMS, SIZE = 4, 8, 64
MASK = 2**32 - 1
PRELUDE = """
typedef struct { uint p; uint2 q; } Pair;
#define TWICE(e) ((e) + (e))
uint pick(uint a, uint b, uint key) { uint t[2] = {a, b}; if (key & 1) return t[1]; return t[0] * 3; }
void bump(uint *to, __global const uint *from) { uint t[2]; t[0] = *from; *to += t[0]; }
__kernel void k(__global const uint *x, __global const uint *y, __global const uint *keys, __global uint *out) {
    __local uint tile[4];
    uint i = get_global_id(0), l = get_local_id(0), a = x[i], b = y[i], c = 7, t[2] = {1, x[i + 8]};
    uint4 v = vload4(i + 4, x);
    Pair s = {y[i + 8], (uint2)(2, y[i + 16])};
    tile[l] = y[i + 24];
    barrier(CLK_LOCAL_MEM_FENCE);
"""
LANES = {name: f"v.{name}" for name in "xyzw"}
PLACES = ["a", "b", "c", "t[0]", "t[1]", "s.p", "s.q.x", "s.q.y", *LANES.values()]


class Item:
    """One work-item of the model. `cells` has a (value, inputs) for each place, and `taken` the values of a, b, c."""

    def __init__(self, i, arrays, tile):
        self.i, self.arrays, self.tile, self.cells, self.taken = i, arrays, tile, {}, {"a": [], "b": [], "c": []}
        first = [self.load("x", i), self.load("y", i), (7, set()), (1, set()), self.load("x", i + 8)]
        first += [self.load("y", i + 8), (2, set()), self.load("y", i + 16)]
        for place, cell in zip(PLACES, first + [self.load("x", 4 * (i + 4) + n) for n in range(4)], strict=True):
            self.set(place, cell)
        tile[i % GROUP] = self.load("y", i + 24)

    def load(self, name, index):
        return int(self.arrays[name][index]), {(name, index)}

    def key(self, n):
        return int(self.arrays["keys"][(self.i + n) % SIZE])

    def set(self, place, cell):
        self.cells[place] = cell
        self.taken.get(place, []).append(cell[0])


def combined(operator, left, right):
    value = {"+": int.__add__, "-": int.__sub__, "*": int.__mul__, "^": int.__xor__}[operator](left[0], right[0])
    return value & MASK, left[1] | right[1]


def expression(rng, depth=2):
    """Return C, and a function that evaluates it for an Item."""
    n, name, place, operator = rng.randrange(SIZE), rng.choice("xy"), rng.choice(PLACES), rng.choice("+-*^")
    key = f"keys[(i + {n}) % {SIZE}]"
    leaves = [
        (place, lambda w: w.cells[place]),
        (place, lambda w: w.cells[place]),
        (f"{n}u", lambda w: (n, set())),
        (f"{name}[(i * 3 + {n}) % {SIZE}]", lambda w: w.load(name, (w.i * 3 + n) % SIZE)),
        (f"{name}[{key}]", lambda w: w.load(name, w.key(n))),
        (f"t[{key} & 1]", lambda w: w.cells[f"t[{w.key(n) & 1}]"]),
        (f"tile[(l + {n}) % 4]", lambda w: w.tile[(w.i + n) % GROUP]),
        ("(v + v.wzyx).y", lambda w: combined("+", w.cells["v.y"], w.cells["v.z"])),
    ]
    if not depth or rng.random() < 0.2:
        return rng.choice(leaves)
    (left, f), (right, g) = expression(rng, depth - 1), expression(rng, depth - 1)
    return rng.choice(
        [
            (f"({left} {operator} {right})", lambda w: combined(operator, f(w), g(w))),
            (f"({left} {operator} {right})", lambda w: combined(operator, f(w), g(w))),
            (f"({key} < 32 ? {left} : {right})", lambda w: f(w) if w.key(n) < 32 else g(w)),
            (f"pick({left}, {right}, {key})", lambda w: g(w) if w.key(n) & 1 else combined("*", f(w), (3, set()))),
            (f"TWICE({left})", lambda w: combined("+", f(w), f(w))),
        ]
    )


def statement(rng, depth=2):
    """Return C, and a function that runs it for an Item."""
    place, operator, n, (value, f) = rng.choice(PLACES), rng.choice("+-*^"), rng.randrange(SIZE), expression(rng)

    def rotate(w):
        w.cells |= {"v.z": w.cells["v.x"], "v.x": w.cells["v.w"]}

    def copy(w):
        w.cells |= {"s.q.x": w.cells["v.z"], "s.q.y": w.cells["v.w"]}

    simple = [
        (f"{place} = {value};", lambda w: w.set(place, f(w))),
        (f"{place} {operator}= {value};", lambda w: w.set(place, combined(operator, w.cells[place], f(w)))),
        (f"{place} {operator}= {value};", lambda w: w.set(place, combined(operator, w.cells[place], f(w)))),
        ("b++;", lambda w: w.set("b", combined("+", w.cells["b"], (1, set())))),
        (f"bump(&c, x + {n});", lambda w: w.set("c", combined("+", w.cells["c"], w.load("x", n)))),
        (f"bump(t, y + {n});", lambda w: w.set("t[0]", combined("+", w.cells["t[0]"], w.load("y", n)))),
        ("v.zx = v.xw;", rotate),
        ("{ Pair u = s; u.q = v.hi; s = u; }", copy),
    ]
    if not depth or rng.random() < 0.5:
        return rng.choice(simple)
    (first, g), (second, h) = statement(rng, depth - 1), statement(rng, depth - 1)
    key = f"keys[(i + {n}) % {SIZE}]"
    return rng.choice(
        [
            (f"if ({key} < 32) {{ {first} }} else {{ {second} }}", lambda w: g(w) if w.key(n) < 32 else h(w)),
            (f"for (int j = 0; j < {key} % 4; j++) {{ {first} }}", lambda w: [g(w) for _ in range(w.key(n) % 4)]),
            (
                f"switch ({key} % 3) {{ case 0: {first} case 1: {second} break; }}",
                lambda w: [each(w) for each in [g, h, lambda _: None][w.key(n) % 3 :]],
            ),
        ]
    )


@pytest.mark.parametrize("seed", range(int(os.environ.get("CLMAGIC_TEST_SEEDS", "2"))))
def test_values_and_inputs_are_the_models(seed, device):
    rng, numbers = random.Random(seed), np.random.default_rng(seed)
    arrays = {name: numbers.integers(0, SIZE if name == "keys" else 2**32, SIZE, "u4") for name in ("x", "y", "keys")}
    tiles = [{} for _ in range(ITEMS // GROUP)]
    items, source = [Item(i, arrays, tiles[i // GROUP]) for i in range(ITEMS)], PRELUDE
    for _ in range(2):
        for code, run in [statement(rng) for _ in range(7)]:
            source += f"    {code}\n"
            list(map(run, items))
        place = rng.choice(PLACES)
        source += f"    barrier(CLK_LOCAL_MEM_FENCE); tile[l] += {place}; barrier(CLK_LOCAL_MEM_FENCE);\n"
        for w in items:
            w.tile[w.i % GROUP] = combined("+", w.tile[w.i % GROUP], w.cells[place])
    width = len(PLACES) + 1
    source += "".join(f"    out[i * {width} + {n}] = {place};\n" for n, place in enumerate([*PLACES, "tile[3 - l]"]))
    launch = clmagic.build(source + "}").kernels["k"].over(ITEMS, local=GROUP)

    def results(**changed):
        launch(**(arrays | changed), out=(out := np.zeros((ITEMS, width), "u4")))
        return out

    plain, replay = results(), launch.replay(**arrays, out=np.zeros((ITEMS, width), "u4"))
    for w in items:
        for n, (value, inputs) in enumerate([*map(w.cells.get, PLACES), w.tile[3 - w.i % GROUP]]):
            found = replay.element("out", (w.i, n))
            assert (found.work_item, found.value, plain[w.i, n]) == ((w.i,), value, value), source
            assert {(name, at) for name, flat in found.inputs.items() for at in flat} == inputs, (w.i, n, source)
            assert not found.findings() or found.dropped
            changed = {name: numbers.integers(0, 2**32, SIZE, "u4") for name in "xy"}
            for name, flat in found.inputs.items():
                changed[name][flat] = arrays[name][flat]
            assert results(**changed)[w.i, n] == value
        assert {name: found.values(name) for name in w.taken} == w.taken
        assert found.local("tile", 5).tolist() == [w.tile[at][0] for at in range(GROUP)]
