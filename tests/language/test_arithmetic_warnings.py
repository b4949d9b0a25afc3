"""The build's warnings of arithmetic, each beside idioms that look like it, and the warning of a missing dimension."""

import numpy as np
import pytest
from reading import kernel_text, program
from support import kernel

PARAMS = "__global float *x, __global int *y, int n, uint u"
BEFORE = "#define SIDE 5\n#define ONE 1\n#define THIRD (1/3)\nfloat count(int at) { return at; }"
WRONG = {
    "x[i] = 1/3 * x[i];": "`1/3` divides integers, so it is 0",
    "x[i] *= 1/2;": "`1/2` divides integers, so it is 0",
    "x[i] = THIRD * x[i];": "`1/3` divides integers, so it is 0",
    "y[i] = n * (1 / 2);": "`1 / 2` divides integers, so it is 0",
    "x[i] = 4 / 3 * M_PI_F * x[i];": "`4 / 3` divides integers, so it is 1, though",
    "x[i] = pow(x[i], 3 / 2);": "so it is 1, though",
    "x[i] = 1 / n;": "`1 / n` divides integers, so it has lost its fraction",
    "float t = i / (n - 1); x[i] = t;": "`i / (n - 1)` divides integers",
    "x[i] = (y[i] / 255) * 0.5f;": "`y[i] / 255` divides integers",
    "x[i] = (uchar)0.25f * x[i];": "`0.25f` becomes 0 when it is converted to `uchar`",
    "int step = -0.5f; y[i] = step;": "`-0.5f` becomes 0 when it is converted to `int`",
    "int acc = 0; acc += x[i] * 0.5f; y[i] = acc;": "a float is added to the `int` `acc`",
    "int acc = 0; acc = acc + x[i]; y[i] = acc;": "a float is added to the `int` `acc`",
    "float w = x[i]; y[i] -= w;": "a float is added to the `int` `y[i]`",
    "if (u - 1 - i >= 0) y[i] = 1;": "`u - 1 - i >= 0` is always true: `u - 1 - i` is unsigned",
    "if (0 > get_global_id(0) - 1) return;": "is always false",
    "for (uint j = u; j >= 0; j--) y[i] += j;": "`j >= 0` is always true",
    "for (uchar j = 9; j >= 0; --j) y[i] += j;": "`j >= 0` is always true",
    "size_t j = get_global_id(0) + n; if (j < 0) j = 0; y[i] = j;": "`j < 0` is always false",
    "if (u > -1) y[i] = 1;": "`u > -1` is always false",
}
RIGHT = [
    "x[i] = 1.0f / 3 * x[i] + 6 / 3 * x[i] + (float)i / n + (float)(i / n);",
    "x[i] = x[i] - SIDE / 2 + (x[i] - ONE / 2) + (x[i] - n / 2); y[i] = ONE / 2 + SIDE / 64;",
    "float row = i / n, column = i % n; x[i] = row * column;",
    "y[i] = (int)0.0f + (int)1.5f + (int)(0.25f * n); bool on = 0.5f; x[i] = 0.25f + on;",
    "y[i] += floor(x[i]); y[i] += 2.0f * n; y[i] += (int)x[i]; y[i] *= 0.5f; y[i] = x[i] + 0.5f;",
    "float steps = ceil(x[i]); y[i] += steps; y[i] = y[i] + count(i);",
    "uint j = u - 1; if (j >= 0 && j < n) y[i] = 1; if (j < 0 || j >= n) return;",
    "size_t j = get_global_id(0); if (j >= 0) y[i] = 1; if (u >= 0) y[i] = 2;",
    "if (n - 1 - i >= 0 && (int)(u - 1) >= 0 && u - 1 > 0 && u != -1) y[i] = 1;",
]


def test_each_slip_is_warned_of_on_its_line():
    bodies = "\n".join(f"{{ {body} }}" for body in WRONG)
    found = program(kernel_text(PARAMS, bodies, BEFORE)).warnings
    assert [each.line for each in found] == list(range(6, 6 + len(WRONG)))
    assert [words for words, each in zip(WRONG.values(), found, strict=True) if words not in each.message] == []
    assert found[0].hint.endswith("1.0f / 3") and "(float)i / (n - 1)" in found[7].hint


@pytest.mark.parametrize("body", RIGHT)
def test_an_idiom_is_not(body):
    assert program(kernel_text(PARAMS, body, BEFORE)).warnings == ()


def test_a_dimension_that_the_range_lacks():
    grid = kernel("__global int *y", "y[get_global_id(1) * 20 + i] = 1;")
    flat = kernel("__global int *y", "y[(get_global_id(2) + get_global_id(1)) * get_global_size(0) + i] = 1;")
    groups = kernel("__global int *y", "y[get_group_id(1) * get_num_groups(0) + get_group_id(0)] = 1;")

    def warns(k, size):
        return [note for note in k.over(size)(np.zeros(400, np.int32)).notes if "is always 0" in note]

    (note,) = warns(grid, 20)
    assert "asks for its id in dimension 1, but the range 20 has 1 dimension" in note and "use (20, 1)" in note
    assert warns(grid, 400) and warns(flat, 20)
    assert not (warns(grid, (20, 20)) or warns(grid, (20, 1)) or warns(flat, 400) or warns(flat, (20, 20)))
    assert not warns(groups, 20)
