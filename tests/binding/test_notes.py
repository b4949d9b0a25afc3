"""Each note on a valid launch: a cell of which it is true, and a near miss of which it is not."""

import numpy as np
import pytest

import clmagic

IDS = "int x = get_global_id(0), y = get_global_id(1);"
COLUMNS_FIRST = "if (x < 6 && y < 4) b[y * 6 + x] = a[y * 6 + x];"
ROWS_FIRST = "b[x * 6 + y] = a[x * 6 + y];"
# Words of the note, then the flags and body that must get it, and then those that must not. `a` and `b` are 4 x 6.
CASES = [
    ("repeat count is 0", "-g 24 -r 0", "b[x] = 1;", "-g 24 -r 1", "b[x] = 1;"),
    ("so it did not run", "-g 0", "b[x] = 1;", "-g 1", "b[x] = 1;"),
    ("was rounded up", "-g 20 -l 8 --round-up", "b[x] = get_global_size(0);", "-g 20 -l 8 --round-up", "b[x] = 1;"),
    (
        "was rounded up",
        "-g 20 -l 8 --round-up",
        "b[x] = get_global_size(0);",
        "-g 24 -l 8 --round-up",
        "b[x] = get_global_size(0);",
    ),
    ("give the same result", "-g 24 -r 3", "b[x] = a[x];", "-g 24 -r 3", "b[x] += a[x];"),
    ("give the same result", "-g 24 -r 3", "b[x] = 1; b[x] += a[x];", "-g 24 -r 3 --swap a,b", "b[x] = a[x];"),
    ("counts its rows", "-g a.shape", COLUMNS_FIRST, "-g a.shape[::-1]", COLUMNS_FIRST),
    ("counts its rows", "-g a.shape -o b", ROWS_FIRST, "-g a.shape", ROWS_FIRST),
    (
        "counts its rows",
        "-g a.shape -o b",
        "if (y < 4) b[y * 6 + x] = 1;",
        "-g a.shape -o b",
        "b[y * 4 + x] = a[x * 6 + y];",
    ),
    ("counts its rows", "-g a.shape", "b[x * 9 + y] = 1;", "-g a.shape[::-1]", "b[x * 9 + y] = 1;"),
    ("give another as", "-g 24 -o b", "b[x + 1] = 1;", "-g 24 -o b", "b[x] = a[x + 1];"),
    ("give another as", "-g 24 -o b", "b[x + 1] = 1;", "-g 20 -l 8 --round-up -o b", "b[x] = 1;"),
    ("never asks for get_global_id(1)", "-g 6,4", "b[x] = 1;", "-g 6,1", "b[x] = 1;"),
    ("every work-item writes", "-g 24", "b[0] += a[x];", "-g 1", "b[0] += a[x];"),
    (
        "runs the whole loop",
        "-g 24",
        "for (int j = 0; j < 24; j++) b[j] = a[j];",
        "-g 4",
        "for (int j = 0; j < 6; j++) b[x * 6 + j] = a[j];",
    ),
]


def said(shell, flags, body, element="float"):
    shell.set(a=np.ones((4, 6), "f4"), b=np.ones((4, 6), "f4"))
    ids = IDS if "y" in body else "int x = get_global_id(0);"
    try:
        return shell.run(
            f"%%cl {flags}\n__kernel void k(__global {element} *a, __global float *b) {{ {ids} {body} }}"
        ).text
    except clmagic.KernelFault as fault:
        return str(fault)


@pytest.mark.parametrize(("words", "flags", "body", "other_flags", "other_body"), CASES)
def test_a_note_is_given_only_where_it_is_true(shell, words, flags, body, other_flags, other_body):
    assert words in said(shell, flags, body)
    assert words not in said(shell, other_flags, other_body)


@pytest.mark.parametrize(("width", "is_noted"), [(6, True), (4, False)])
def test_a_new_array_whose_rows_have_the_length_of_a_scalar(shell, width, is_noted):
    shell.set(a=np.ones((4, 6), "f4"))
    source = f"__kernel void k(__global float *a, __global float *b, int w) {{ {IDS} if (y < 4) b[y * w + x] = 1; }}"
    assert ("counts its rows" in shell.run(f"%%cl -g a.shape -o b -a w={width}\n{source}").text) == is_noted


@pytest.mark.parametrize(("size", "is_noted"), [("a.shape", True), ("a.shape[-2::-1]", False)])
def test_a_range_that_counts_the_components_of_vectors(shell, size, is_noted):
    shell.set(pairs=np.ones((4, 6, 2), "f4"))
    flags = f"-g {size.replace('a.', 'pairs.')} -a a=pairs"
    assert ("counts the components of `a`" in said(shell, flags, "b[y] = a[x].x;", "float2")) == is_noted
