"""Each piece of advice about a race: kernels of which it is true, and near misses of which it is not."""

import numpy as np
import pytest
from support import kernel

import clmagic

BARRIER = "barrier(CLK_LOCAL_MEM_FENCE);"
COPY = "event_t e = async_work_group_copy({}, 16, 0);"
WAIT = "wait_group_events(1, &e);"
ADVICE = {
    "barrier": "Put barrier(",
    "flags": "only the memory that its flags name",
    "rounds": "one round must also end",
    "read first": "Read into a variable first",
    "second kernel": "Do the later step in a second kernel",
    "set before": "before the launch, or in an earlier kernel",
    "atomic": "such as atomic_add.",
    "float atomic": "atomic_add_float",
    "drop the loop": "Drop it, and use get_global_id(0) for `j`",
    "local ids": "Local ids repeat",
    "three quarters": "48 of the 64 elements of `y` are never written",
    "one of all": "if (get_global_id(0) == 0)",
    "one of a group": "if (get_local_id(0) == 0)",
    "own element": "its own element",
    "one each": "Let each element be written by one",
    "only one": "Let only one of them",
    "wait": "A copy needs a barrier before it",
    "copy a part": "Let each copy its own part",
}
# A body, the local size for 64 work-items, and exactly the advice that it gets. `y` has 64 elements and `one` has 1.
CASES = [
    ("if (i == 0) *one = 0; atomic_inc(one);", 16, {"set before"}),
    ("if (i == 0) *one = 0; if (i % 3 == 1) atomic_inc(one);", 16, {"set before"}),
    ("if (i == 0) *one = 0; atomic_inc(one);", 64, {"barrier"}),
    ("if (l == 0) y[g] = 0; atomic_inc(y + g);", 16, {"barrier"}),
    ("atomic_inc(one); y[i] = *one;", 16, {"second kernel"}),
    ("y[i] = y[63 - i];", 16, {"second kernel"}),
    ("y[i] = y[63 - i];", 64, {"barrier", "read first"}),
    ("t[l] = i; y[i] = t[l ^ 1];", 16, {"barrier"}),
    (f"y[i] = i; {BARRIER} f[i] = y[i ^ 1];", 16, {"barrier", "flags"}),
    (f"for (int j = 0; j < 2; j++) {{ t[l] = i + j; {BARRIER} y[i] += t[l ^ 1]; }}", 16, {"barrier", "rounds"}),
    ("t[l] = i; for (int j = 0; j < 16; j++) y[i] += t[j];", 16, {"barrier"}),
    ("*one += 1;", 16, {"atomic"}),
    ("f[i % 4] += 1;", 16, {"float atomic"}),
    ("for (int j = 0; j < 64; j++) y[j] += 1;", 16, {"drop the loop"}),
    ("for (i = 0; i < 1; i++) for (int j = 0; j < 64; j++) *one += y[j];", 16, {"drop the loop"}),
    ("for (int j = 0; j < 64; j++) y[j] = j;", 16, {"drop the loop"}),
    ("for (int j = 0; j < 64; j++) y[j] += i;", 16, {"atomic"}),
    ("for (int j = 0; j < 64; j++) y[j] += g;", 16, {"atomic"}),
    ("for (int j = 0; j < 3; j++) *one += 1;", 16, {"atomic"}),
    ("y[l] = i;", 16, {"three quarters", "local ids"}),
    ("y[l] = 7;", 16, {"three quarters", "local ids"}),
    ("y[l] += i;", 16, {"three quarters", "local ids"}),
    ("y[i / 4] = i;", 16, {"three quarters", "one each"}),
    ("y[i / 2] = i;", 16, {"one each"}),
    ("y[g] = i;", 16, {"one of a group"}),
    ("*one = i;", 16, {"one of all"}),
    ("y[3] = i;", 16, {"own element", "one of all"}),
    ("__local int n; n = l;", 16, {"one of a group"}),
    ("t[l / 2] = l;", 16, {"own element"}),
    ("if (i == 0) *one = 1; if (i == 1) *one = 1;", 16, {"only one"}),
    (f"{COPY.format('t, y + 16 * g')} f[i] = t[l]; {WAIT}", 16, {"wait"}),
    (f"t[l] = i; {BARRIER} {COPY.format('y, t')} {WAIT}", 16, {"copy a part"}),
]


def checked(body, size=64, local=16):
    """What the checker says, as an error or as warnings."""
    start = "__local int t[64]; int l = get_local_id(0), g = get_group_id(0);"
    k = kernel("__global int *y, __global int *one, __global float *f", f"{start} {body}")
    try:
        run = k.over(size, local=local, check=True)(np.zeros(64, "i4"), np.zeros(1, "i4"), np.zeros(64, "f4"))
    except clmagic.KernelFault as fault:
        return str(fault)
    return "\n".join(note for note in run.notes if "the same value" in note)


@pytest.mark.parametrize(("body", "local", "expected"), CASES, ids=[f"{case[0]} in {case[1]}" for case in CASES])
def test_a_race_gets_just_the_advice_that_is_true(body, local, expected):
    message = checked(body, local=local)
    assert {name for name, words in ADVICE.items() if words in message} == expected, message


def test_every_piece_of_advice_has_a_case():
    assert set().union(*[expected for _, _, expected in CASES]) == set(ADVICE)


def test_one_work_item_of_a_range_is_picked_by_all_its_ids():
    assert "if (get_global_id(0) == 0 && get_global_id(1) == 0)" in checked("*one = i;", (8, 8), (4, 4))


def test_elements_are_not_called_unwritten_when_the_launch_was_cut_short():
    message = checked("y[l] = i; if (i == 9) y[i + 99] = 0;")
    assert "data race" in message and "never written" not in message


@pytest.mark.parametrize(
    ("body", "words"),
    [
        (f"{COPY.format('t, y + 16 * g')} f[i] = t[l]; {WAIT}", "between an asynchronous copy and work-item "),
        (f"t[l] = i; {BARRIER} {COPY.format('y, t')} {WAIT}", "between two asynchronous copies"),
        ("t[l] = i; y[i] = t[l ^ 1];", "between work-items "),
    ],
)
def test_a_copy_is_not_called_a_work_item(body, words):
    message = checked(body)
    assert words in message and ("between work-items" in message) == ("copy" not in body)


@pytest.mark.parametrize(
    ("body", "true", "untrue"),
    [
        ("if (i == 0) *y = 0; atomic_inc(y);", "Barriers stop at the group", "Put barrier"),
        ("y[get_local_id(0)] = i;", "48 of the 64 elements of `y` are never written", "== 0"),
        ("for (int j = 0; j < 64; j++) y[j] += 1;", "Drop it", "atomic"),
        (f"__local int t[16]; {COPY.format('t, y')} t[i % 16] = 1; {WAIT}", "an asynchronous copy", "work-items 0"),
    ],
)
def test_in_a_notebook(notebook, body, true, untrue):
    source = f"__kernel void k(__global int *y) {{ int i = get_global_id(0); {body} }}"
    shown = notebook.run(f"%%cl -g 64 -l 16 -o y --check\n{source}").text
    assert true in shown and untrue not in shown


@pytest.mark.parametrize(
    ("body", "true", "untrue"),
    [
        (f"if (l < 5) {BARRIER}", "move the barrier out of it", "go on to the barrier"),
        (f"if (i >= 60) return; {BARRIER}", "go on to the barrier", "move the barrier"),
        (f"for (int k = 0; k < l; k++) {BARRIER}", "the same bounds for the whole group", "move the barrier"),
        ("y[i] = t[l];", "starts with arbitrary contents", "data race"),
        ("t[l] = i; y[i] = t[15 - l];", "data race", "arbitrary contents"),
    ],
)
def test_advice_on_barriers_and_unset_memory_fits_the_case(body, true, untrue):
    message = checked(body)
    assert true in message and untrue not in message
