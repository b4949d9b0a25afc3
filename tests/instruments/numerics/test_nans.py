"""A cell whose outputs gain a NaN says so, and no other does."""

import numpy as np

import clmagic

ROOT = "__kernel void root(__global const float *x, __global float *y) { int i = get_global_id(0); y[i] = sqrt(x[i]); }"
IN_PLACE = "__kernel void lower(__global float *x) { int i = get_global_id(0); x[i] = sqrt(x[i] - 1); }"


def test_a_new_nan_is_pointed_out_and_the_checker_finds_its_line(shell, device):
    shell.set(x=np.float32([[4, 1, 0], [9, -1, -4]]))
    cell = f"%%cl -q -g 6 -o y[x] {{}}\n{ROOT.replace('{', '{{').replace('}', '}}')}"
    said = shell.run(cell.format("")).text
    assert "warning: `y` now holds 2 NaNs, the first at `y[1, 1]`. Add `--check` for the line" in said
    said = shell.run(cell.format("--check")).text
    assert "on line 2 in work-item 4, `sqrt(x[i])` made a NaN: sqrt(-1) gave nan." in said and "Add `--" not in said
    assert "NaN" not in shell.run(cell.format("--guard never")).text
    shell["x"][1] = 1, np.inf, 1
    assert "NaN" not in shell.run(cell.format("")).text
    shell["x"][0, 2] = np.nan
    said = shell.run(cell.format("")).text
    assert "note: `y` now holds a NaN, at `y[0, 2]`. There were NaNs in `x` before the launch." in said


def test_an_array_that_is_changed_in_place_must_gain_one(shell):
    shell.set(x=np.float32([0, 1, 10**9]))
    said = [shell.run(f"%%cl -q -g 3\n{IN_PLACE}").text for _ in range(3)]
    assert "a NaN, at `x[0]`" in said[0] and "Set the arrays again first" in said[0]
    assert "holds 2 NaNs, where it held 1" in said[1] and "NaN" not in said[2]
    shell.set(x=clmagic.ClArray(np.float32([0, 1, 2]), fast=True))
    assert "NaN" not in shell.run(f"%%cl -q -g 3\n{IN_PLACE}").text  # Looking would copy it from the device.


def test_a_struct_counts_and_a_nan_that_is_written_out_does_not(shell):
    source = """%%cl -q -g 3 -o p -a zero=0
    typedef struct { int id; float2 at; } Point;
    __kernel void place(__global Point *p, float zero) { int i = get_global_id(0); p[i].at.y = i == 2 ? VALUE : 1; }"""
    assert "`p` now holds a NaN, at `p[2]`" in shell.run(source.replace("VALUE", "zero / zero")).text
    assert "NaN" not in shell.run(source.replace("VALUE", "NAN")).text
