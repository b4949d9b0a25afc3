"""Each piece of advice about a stray access or a crash: a kernel of which it is true, and one of which it is not."""

import functools

import numpy as np
import pytest
from support import kernel

import clmagic

BARRIER = "barrier(CLK_LOCAL_MEM_FENCE);"
ADVICE = {
    "pointer": "store indices",
    "const": "Remove the `const`",
    "None": "Pass an array",
    "barrier": "reach the `barrier`",
    "data": "depends on an array's contents",
    "wraps": "wraps round past 2**31",
    "remainder": "`-1 % n` is -1",
    "add a test": "add `if (",
    "keep barriers outside": "leave each `barrier` outside",
    "mend the test": "no test of the id kept",
    "give a local size": "The driver chose",
    "short tile": "has no element for the local id",
    "global id in a tile": "equals its global id",
    "all": "Every work-item strays",
    "first": "Only the first work-item",
    "last": "Only the last work-item",
    "tail": "work-items stray.",
    "first of a group": "first work-item of its group",
    "last of a group": "last work-item of its group",
    "before": "one before the start",
    "past": "one past the end",
}
# A body, its launch, and exactly the advice that it gets. `x` has 16 elements, `data` holds 1 to 32, and `n` is 16.
CASES = [
    ("*(__global int *)(size_t)data[0] = 1;", {}, {"pointer"}),
    ("((__global int *)data)[i] = 1;", {}, {"const"}),
    ("none[i] = 1;", {}, {"None"}),
    (f"if (l < 2) {BARRIER} x[i + 1] = 0;", {}, {"barrier"}),
    (f"x[i + 1] = 0; if (i < 2) {BARRIER}", {}, {"last", "past"}),
    (f"if (i < n) {BARRIER} x[i + 1] = 0;", {}, {"last", "past"}),
    ("x[data[i]] = 1;", {}, {"data"}),
    ("int bin = data[i]; atomic_inc(x + bin);", {}, {"data"}),
    ("x[data[i] % 4] = 1; x[i + 1] = 0;", {}, {"last", "past"}),
    ("x[i] = 1;", {"offset": 2**31}, {"wraps"}),
    ("x[i - 2000000000] = 1;", {}, {"all"}),
    ("int left = (i - 1) % n; x[left] = 1;", {}, {"remainder"}),
    ("x[(i - 1) % 4 * n + l] = 1;", {}, {"remainder"}),
    ("x[(i + 1) % n - 1] = 1;", {}, {"last", "before"}),
    ("int at = (i + 1) % n; at--; x[at] = 1;", {}, {"last", "before"}),
    ("x[i] = 1;", {"size": 20}, {"add a test"}),
    (f"{BARRIER} x[i] = 1;", {"size": 20}, {"add a test", "keep barriers outside"}),
    ("if (i <= n) x[i] = 1;", {"size": 20}, {"mend the test"}),
    ("if (i < n) x[i + 1] = 1;", {"size": 20}, {"past"}),
    ("x[2 * i] = 1;", {"size": 20}, {"tail", "past"}),
    ("x[get_global_size(0) - i] = 1;", {}, {"first", "past"}),
    ("x[i - 1] = 1;", {}, {"first", "before"}),
    ("x[n - 2 - i] = 1;", {}, {"last", "before"}),
    ("x[i == 5 ? 99 : i] = 1;", {}, set()),
    ("for (int k = 0; k <= n; k++) x[k] = 1;", {}, {"all", "past"}),
    ("t[l] = 1;", {"local": 8}, {"short tile"}),
    ("t[l + 99] = 1;", {"local": 8}, {"all"}),
    ("t[l + 99] = 1;", {"local": None}, {"all"}),
    ("t[i] = 1;", {}, {"global id in a tile"}),
    ("t[l - 1] = 1;", {}, {"first of a group", "before"}),
    ("t[l + 1] = 1;", {}, {"last of a group", "past"}),
    ("t[l] = 1;", {"size": 7, "local": None}, {"give a local size"}),
]


@functools.cache
def built(body):
    start = "__local int t[4]; int l = get_local_id(0);"
    return kernel("__global int *x, __global const int *data, __global int *none, int n", f"{start} {body}")


def said(launch, *arguments):
    with pytest.raises(clmagic.KernelFault) as caught:
        launch(*arguments)
    return str(caught.value)


@pytest.mark.parametrize(("body", "launch", "expected"), CASES, ids=[case[0] for case in CASES])
@pytest.mark.pocl
def test_a_stray_access_gets_just_the_advice_that_is_true(body, launch, expected):
    options = {"size": 16, "local": 4, **launch}
    over = built(body).over(options.pop("size"), **options)
    message = said(over, np.zeros(16, "i4"), np.arange(1, 33, dtype="i4"), None, 16)
    assert {name for name, words in ADVICE.items() if words in message} == expected, message


def test_every_piece_of_advice_has_a_case():
    assert set().union(*[expected for _, _, expected in CASES]) == set(ADVICE)


@pytest.mark.parametrize(
    ("size", "shape", "shift", "advised", "position"),
    [
        ((8, 8), (6, 8), 0, True, "just past row 5, the last"),
        ((8, 8), (48,), 0, True, None),
        ((8, 6), (6, 8), 11, False, "just past row 5, the last"),
        ((8, 6), (6, 8), -11, False, "row -2, column 5"),
    ],
)
def test_a_test_of_two_ids_is_advised_only_where_the_range_is_too_large(size, shape, shift, advised, position):
    k = kernel("__global int *x, int w", f"x[get_global_id(1) * w + i{f' + {shift}' * bool(shift)}] = 1;")
    message = said(k.over(size), np.zeros(shape, "i4"), 8)
    assert ("add `if (x < w && y < h)`" in message) == advised
    assert position in message if position else "so this is" not in message


def test_a_crash_lists_only_what_the_kernel_has():
    message = said(kernel("__global int *x", "x[i] = 1; __builtin_trap();").over(1), np.zeros(1, "i4"))
    assert message.split("\n")[1:] == ["Checks do not cover this: `__builtin_trap` on line 2.", "No array was changed."]


def test_a_crash_in_a_chain_is_not_pinned_on_one_kernel():
    clmagic.build("""__kernel void traps(__global int *x) { __builtin_trap(); }
                     __kernel void fine(__global int *x) { x[0] = 1; }""")
    message = said(clmagic.ClArray.zeros(1, np.int32).compute, "fine traps", 1)
    assert message.startswith("`fine` or `traps` crashed") and "In `traps`: Checks do not cover" in message


@pytest.mark.parametrize(
    ("body", "true", "untrue"),
    [
        (f"x[i + 1] = 0; if (i < 4) {BARRIER}", "Only the last work-item strays", "`barrier`"),
        ("x[get_global_size(0) - i] = 0;", "Only the first work-item strays", "last"),
        ("__local int tile[8]; tile[get_local_id(0) - 1] = 0;", "It is the first work-item of its group", "size"),
    ],
)
def test_in_a_notebook(notebook, body, true, untrue):
    source = f"__kernel void k(__global int *x) {{ int i = get_global_id(0); {body} }}"
    advice = notebook.run(f"%%cl -g 16 -l 8 -a x=np.zeros(16,'i4')\n{source}").error.split("\n", 3)[3]
    assert true in advice and untrue not in advice


@pytest.mark.parametrize(("size", "advised"), [(64, True), (20, False)])
def test_a_range_that_counts_the_lanes_of_vectors(size, advised):
    launch = kernel("__global float4 *pos", "pos[i] += 1;").over(size)
    assert ("use `len(pos)`" in said(launch, np.zeros((16, 4), "f4"))) == advised
