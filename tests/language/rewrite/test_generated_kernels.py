"""Generated kernels, each with one access that an argument can push outside its array, against a model in bytes."""

import random
from typing import NamedTuple

import numpy as np
import pytest
from rig import Rig

ITEMS, GROUP = 16, 8
HEAD = """
#define AT(pointer, index) ((pointer)[index])
#define FROM(pointer, count) ((pointer) + (count))
#define SYNC barrier(CLK_LOCAL_MEM_FENCE)
typedef struct { int first, second; } Two;
#define HELPERS(space) \\
    space int *moved##space(space int *p, int count) { return p + count; } \\
    int get##space(space int *p, long index) { return *FROM(p, index); }
HELPERS(__global) HELPERS(__local) HELPERS(__private) HELPERS(__constant)
__constant int table[40] = {3, 1, 4, 1, 5, 9, 2, 6}, table_too[4] = {2, 7};
"""
ARRAYS = [  # with its space, its length, and another of that space
    ("a", "__global", 64, "b"),
    ("b", "__global", 48, "a"),
    ("tile", "__local", 56, "tile_too"),
    ("own", "__private", 40, "own_too"),
    ("table", "__constant", 40, "table_too"),
]
READS = [  # with the bytes that an index counts, and where in them the bytes that are read start and stop
    ("{p}[{index}]", 4, 0, 4),
    ("AT({p}, {index})", 4, 0, 4),
    ("*({index} + {p})", 4, 0, 4),
    ("get{space}({p}, {index})", 4, 0, 4),
    ("(({space} uchar *){p})[{index}]", 1, 0, 1),
    ("(({space} Two *){p} + {index})->second", 8, 4, 8),
    ("(({space} Two *){p})[{index}].first", 8, 0, 4),
    ("vload2({index}, {p}).y", 8, 0, 8),
    ("vload3({index}, {p}).x", 12, 0, 12),
]


class Planted(NamedTuple):
    """A statement that reads `array` at the byte `spans(item, stray)`, in that order."""

    text: str
    array: str
    length: int
    spans: object

    def first_outside(self, item, stray):
        for start, stop in self.spans(item, stray):
            if start < 0 or stop > 4 * self.length:
                return start // 4 if start < 0 else max(start // 4, self.length)
        return None


def pointer_into(rng, array, space, decoy):
    """Declarations, an expression, and how many elements into the array it points, which may be far outside."""
    declarations, text, offset = "", array, 0
    for number in range(rng.randrange(4)):
        count = rng.randint(-70, 70)
        form = rng.choice(
            ["FROM({p}, {n})", "(&{p}[{n}])", "moved{space}({p}, {n})", "(i >= 0 ? {p} + {n} : {decoy})", "variable"]
        )
        if form == "variable":
            declarations += f"{space} int *p{number} = {decoy}; p{number} = {text}; p{number} += {count}; "
            form = f"p{number}"
        text, offset = form.format(p=text, n=count, space=space, decoy=decoy), offset + count
    return declarations, text, offset


def read(rng, pushed):
    array, space, length, decoy = rng.choice(ARRAYS)
    declarations, pointer, offset = pointer_into(rng, array, space, decoy)
    form, size, low, high = rng.choice(READS)
    trips, step = rng.choice([1, 3]), rng.choice([-1, 1, 2])
    least = -(4 * offset // size)
    first = rng.randint(least + 2, (4 * (length - offset) - high) // size - 7)
    index = f"{first} + i % 4{f' + j * {step}' * (trips > 1)}{' + i * stray' * pushed}"
    index = rng.choice(["({})", "(long)({})", "(short)({})"]).format(index)
    text = f"sum = sum * 0.5f + 0.3f * {form.format(p=pointer, index=index, space=space)};"
    loop = rng.choice(["for (int j = 0; j < three; j++)", "for (char j = 0; j <= 2; j += 1)"]) * (trips > 1)

    def spans(item, stray):
        starts = [4 * offset + size * (first + item % 4 + j * step + item * stray) for j in range(trips)]
        return [(start + low, start + high) for start in starts]

    return Planted(f"{{ {declarations}{loop} {text} }}", array, length, spans)


def kernel(body):
    return f"""{HEAD}
__kernel void run(__global int *a, __global int *b, __global float *out, int three, int way, int stray) {{
    __local int tile[56], tile_too[4];
    __local float passed[{GROUP}];
    int i = get_global_id(0), id = get_local_id(0), own[40], own_too[4];
    float sum = i;
    for (int j = 0; j < 40; j++) own[j] = a[j] + i;
    for (int j = id; j < 56; j += {GROUP}) tile[j] = a[j];
    SYNC;
{body}
    out[i] = sum;
}}"""


def arguments(way, stray):
    values = np.random.default_rng(0).integers(100, size=112, dtype=np.int32)
    return values[:64], values[64:], np.zeros(ITEMS, np.float32), 3, way, stray


def assert_found(rig, planted, way):
    for stray in (-9, 1, 13):
        outside = {item: index for item in range(ITEMS) if (index := planted.first_outside(item, stray)) is not None}
        found = rig.run("run", ITEMS, *arguments(way, stray), local=GROUP).finding
        summary = found and (found.array, found.elements, found.work_item, found.index, found.count)
        lowest = min(outside, default=None)
        assert summary == (lowest and (planted.array, planted.length, (lowest,), outside[lowest], len(outside)))
        assert not found or planted.text in found.code or "HELPERS" in found.code


@pytest.mark.parametrize("seed", range(2))
def test_a_planted_access_is_found_and_no_other(chip, seed):
    rng, lines, planted = random.Random(seed), [], []
    for way in range(25):
        reads = [read(rng, pushed) for pushed in (False, True, False)]
        planted.append(reads[1])
        lines += [f"case {way}:", *(each.text for each in reads), "break;"]
    rig = Rig(chip, kernel("\n".join(["switch (way) {", *lines, "}"])))
    assert rig.checked.gaps == {"run": ()}
    for way, access in enumerate(planted):
        rig.agrees("run", ITEMS, *arguments(way, 0), local=GROUP)
        assert_found(rig, access, way)


def among_barriers(rng, inner):
    """`inner` inside or beside a construct with barriers, which each work-item runs the same way."""
    swap = f"passed[id] = sum; SYNC; sum += passed[(id + 1) % {GROUP}]; SYNC;"
    slow = "for (int j = 0; j < three * id; j++) sum = sum * 0.9f + j;"
    forms = [
        "{swap}\n{inner}\n",
        "\n{inner}\n{slow} {swap}",
        "if (three > 2) {{ {swap}\n{inner}\n}}",
        "if (three < 2) {{ {swap} }} else {{\n{inner}\n}}",
        "for (int round = 0; round < three; round++) {{ {swap}\n{inner}\n}}",
        "for (int round = 0;; round++) {{ {slow} {swap} if (round == three) break;\n{inner}\n}}",
        "{slow} if (three < 0) return; {swap}\n{inner}\n",
    ]
    return rng.choice(forms).format(swap=swap, slow=slow, inner=inner)


@pytest.mark.parametrize("seed", range(2))
def test_a_planted_access_is_found_among_barriers(chip, seed):
    rng = random.Random(seed)
    planted = read(rng, pushed=True)
    rig = Rig(chip, kernel(among_barriers(rng, among_barriers(rng, planted.text))))
    rig.agrees("run", ITEMS, *arguments(0, 0), local=GROUP)
    assert_found(rig, planted, 0)
