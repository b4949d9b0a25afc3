"""`--racy`: races on the named arrays are meant, and everything else is still checked."""

import pickle

import numpy as np
import pytest
from support import kernel

from clmagic import KernelFault, LaunchError

SEARCH = """__kernel void spread(__global const int *next, __global int *depth, __global int *changed, int level) {
    int i = get_global_id(0);
    if (depth[i] != level) return;
    for (int edge = 0; edge < 2; edge++)
        if (depth[next[2 * i + edge]] < 0) {
            depth[next[2 * i + edge]] = level + 1;
            *changed = i;
        }
}"""
GRAPH = """next = np.int32([[min(2 * v + 1, 14), min(2 * v + 2, 14)] for v in range(15)])
depth, changed = np.int32([0] + [-1] * 14), np.zeros(1, 'i4')"""


def test_a_breadth_first_search_passes_once_both_its_arrays_are_named(shell, device):
    def run(flags):
        shell.run(GRAPH)
        return shell.run(f"%%cl -g 15 -r 4 --counter level --check {flags}\n{SEARCH}").text

    with pytest.raises(KernelFault, match="data race on `changed") as caught:
        run("--racy depth")
    assert "on `depth" not in str(caught.value)
    assert "The checker found no problem" in run("--racy depth,changed")
    assert shell["depth"].tolist() == [0, 1, 1, 2, 2, 2, 2, *[3] * 8]
    with pytest.raises(LaunchError, match="`racy` names `dept`.*Did you mean `depth`"):
        run("--racy dept")


def test_local_memory_and_a_pointer_that_may_lead_elsewhere(device):
    body = """__local int seen[2], other[2]; __local int *p = way == 1 ? other : seen;
    if (way != 2) p[0] = i;
    barrier(CLK_LOCAL_MEM_FENCE);
    y[way == 3 ? i + 1 : i] = p[0] >= 0; twin[0] = 1;"""
    k, y = kernel("__global int *y, __global int *twin, int way", body), np.zeros(8, "i4")
    launch = pickle.loads(pickle.dumps(k.over(8, local=4, check=True, racy=("seen", "twin"))))
    assert not [note for note in launch(y, y, 0).notes if "In `k`" in note] and y.all()
    for way, words in ((1, "data race on `other`"), (2, r"reads `seen\[0\]`, which no"), (3, "invalid write")):
        with pytest.raises(KernelFault, match=words):
            launch(y, y, way)


def test_only_the_teacher_can_allow_a_race(shell):
    shell.run("%%cl -q -g 8 -o y[1] --racy y\n__kernel void last(__global int *y) { *y = get_global_id(0); }")
    check = "@clmagic.exercise\ndef test_last(rng):\n    {}"
    assert "data race" in shell.run(check.format("last()")).text
    assert "Passed" in shell.run(check.format("last.over(8, racy='y')(np.zeros(1, 'i4'))")).text
