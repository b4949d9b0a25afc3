"""`--tune`."""

import re
import time

import numpy as np
import pytest

import clmagic
from clmagic import BuildError, LaunchError

SUMS = """__kernel void sums(__global const int *x, __global int *partial, __local int *tile, __global int *calls) {
    int l = get_local_id(0), total = 0;
    tile[l] = x[get_global_id(0)];
    barrier(CLK_LOCAL_MEM_FENCE);
    for (int j = 0; j < T; j++) total += tile[j];
    if (l == 0) partial[get_group_id(0)] = total + (T == 2);
    if (get_global_id(0) == 0) *calls += 1;
}"""
SCALE = "__kernel void k(__global float *x) { x[get_global_id(0)] *= F; }"


def test_the_cell_keeps_the_winners_build_and_results(shell, device):
    shell.set(x=np.arange(64, dtype="i4"), calls=np.zeros(1, "i4"), T="mine")
    clmagic.history.clear()
    cell = (
        "%%cl -g x.size -l T -a tile=T -o partial[num_groups] --tune T=2,4,8,16 --restrict T < 16 --label T={T}\n"
        f"//cl: --expect partial.sum()=x.sum() --expect partial.size=64//T\n{SUMS}"
    )
    shown = shell.run(cell)
    run = clmagic.history[-1]
    best = run.tuning.best.values["T"]
    assert {each.values["T"]: bool(each.times) for each in run.tuning.candidates} == {2: False, 4: True, 8: True}
    assert np.array_equal(shell["partial"], shell["x"].reshape(-1, best).sum(axis=1))
    assert (shell["calls"][0], shell["T"], run.label, run.local_size) == (1, "mine", f"T={best}", (best,))
    assert clmagic.timings().versions[-1].samples == run.tuning.best.times.samples
    again = np.zeros(64 // best, "i4")
    shell["sums"].over(64, local=best)(shell["x"], again, best, shell["calls"])
    assert np.array_equal(again, shell["partial"])
    assert "wrong: `partial.sum()` is" in shown.text and len(shown.pictures) == 1
    assert not re.search(
        r"\d", re.sub("‹[^›]*›", "", shown.bundles[0]["text/plain"])
    )  # whichever wins, nbval sees the same


def test_tuned_names_reach_defines_and_the_winner_can_be_benchmarked(shell):
    shell.set(x=np.ones(8, "f4"))
    shown = shell.run(
        f"%%cl -g 8 -D F={{A * B}} --tune A=1,2 B=range(2,4) --expect x=6 --bench --budget 60 -q\n{SCALE}"
    )
    run = clmagic.history[-1]
    assert run.tuning.best.values == {"A": 2, "B": 3} and run.benchmark.samples
    assert (shell["x"] == 6).all() and not shown.pictures


@pytest.mark.parametrize(
    ("flags", "error", "message"),
    [
        ("--tune 8,16", LaunchError, "needs a name and values"),
        ("--tune F=1 --tune F=2", LaunchError, "names `F` twice"),
        ("--tune F=half,float4", LaunchError, "Put C in quotes"),
        ("--tune F=2,3 --restrict G > 1", LaunchError, "`G` is not defined"),
        ("--tune F=2,3 --expect x=4", LaunchError, "No candidate works"),
        ("--tune F=2,3 --expect y=4", LaunchError, "`y` is not defined"),
        ("--tune F=range(999) -l nothing", LaunchError, "`nothing` is not defined"),
        ("--tune F=range(999) --flops nothing", LaunchError, "`nothing` is not defined"),
        ("--tune F=2,3 -D x=", BuildError, "The build failed"),
    ],
)
def test_a_failed_search_changes_no_array(shell, flags, error, message):
    shell.set(x=np.ones(8, "f4"))
    with pytest.raises(error, match=message):
        shell.run(f"%%cl -g 8 {flags}\n{SCALE}")
    assert (shell["x"] == 1).all()
    assert ("k" in shell) == ("--expect" in flags or "nothing" in flags)


def test_an_interrupt_keeps_the_best_so_far_and_stops_the_queue(notebook, tmp_path):
    reached = tmp_path / "reached"
    notebook.run(f"def size(F):\n    if F != 1: open({str(reached)!r}, 'w').close()\n    return 8")
    request = notebook.client.execute(
        "%%cl -g size(F) -o x --tune F=1,2,3,4,5 --timeout 200\n"
        "__kernel void k(__global volatile int *x) { do x[get_global_id(0)] = 7; while (F > 1); }"
    )
    queued = notebook.client.execute("x = 'overwritten'")
    while not reached.exists():
        time.sleep(0.05)
    time.sleep(1.2)
    notebook.manager.interrupt_kernel()
    shown = notebook.collect(request, timeout=60)
    assert not shown.error and "Interrupted with 4 untried" in shown.text
    while (reply := notebook.client.get_shell_msg(timeout=60))["parent_header"]["msg_id"] != queued:
        pass
    assert reply["content"]["status"] == "aborted"
    notebook.client.kernel_info(reply=True, timeout=60)  # by then it has stopped aborting
    assert notebook.value("x.tolist(), clmagic.history[-1].tuning.best.values") == f"{[7] * 8} {{'F': 1}}"
