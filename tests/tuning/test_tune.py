"""`clmagic.tune`: only a right candidate wins, and every other has its reason."""

import time

import numpy as np
import pandas as pd
import pytest
from support import ADD

import clmagic
from clmagic import BindingError, BuildError, LaunchError
from clmagic.measure.times import Times
from clmagic.tuning.outcome import Candidate, ranked

# Mode 0 is right but slow, and 1 is right. The rest would be quicker still.
MODES = """__kernel void k(__global volatile int *x) {
    int i = get_global_id(0);
#if MODE == 0
    for (int j = 0; j < 1000000; j++) x[i] = x[i];
#elif MODE == 2
    #error <b>no such mode</b>
#elif MODE == 3
    x[i + 64] = 1;
#elif MODE == 4
    while (x[i] >= 0);
#elif MODE == 5
    return;
#elif MODE == 6
    *(__global volatile int *)8 = 1;
#endif
    x[i] += 1;
}"""
SCALE = "__kernel void k(__global float *x) { x[get_global_id(0)] *= F; }"


def fates(tuning):
    return {next(iter(each.values.values())): each.status for each in tuning.candidates}


def test_failures_are_listed_and_never_win():
    x = np.arange(64, dtype="i4")
    tuning = clmagic.tune(
        MODES, {"MODE": range(8)}, args=(x,), global_size=64, local=lambda MODE: 5 if MODE == 7 else 8, timeout=1
    )
    reasons = {each.values["MODE"]: f"{each.status}: {each.reason}" for each in tuning.candidates}
    assert tuning.best.values == {"MODE": 1} and reasons[0].startswith("ok")
    assert reasons[2] == "failed to build: line 6: <b>no such mode</b>"
    assert reasons[3].startswith("crashed: line 8: wrote `x[64]`")
    assert reasons[4] == "timed out: It was still running after 1 s."
    assert reasons[5].startswith("wrong: `x` differs in 64 of 64")
    assert reasons[6].startswith("crashed") and "wrote through a null pointer" in reasons[6]
    assert reasons[7].startswith("could not launch: The global size 64 is not a multiple of local size 5")
    assert all(reason in repr(tuning) for mode, reason in reasons.items() if mode > 1)
    assert "<b>no" not in tuning._repr_html_() and "may itself be the wrong one" in repr(tuning)
    assert pd.DataFrame(tuning.records()).set_index("MODE")["median"].dropna().index.tolist() == [1, 0]
    assert len(clmagic.plot(tuning).axes[0].texts) == 8
    assert x.tolist() == list(range(64))
    tuning.launch(x)
    assert x.tolist() == list(range(1, 65))


def test_a_slow_candidate_is_dropped_early():
    tuning = clmagic.tune(MODES, {"MODE": [1, 0]}, args=(np.zeros(64, "i4"),), global_size=64, local=8)
    quick, slow = tuning.candidates
    assert (slow.values, slow.status) == ({"MODE": 0}, "dropped as slow")
    assert len(slow.times.samples) < len(quick.times.samples) and "slower, dropped early" in repr(tuning)


def test_compiling_never_counts_as_a_candidates_time():
    """No cache knows this source, so PoCL compiles it in its first launch, for a hundred times as long as it runs."""
    steps = f"v = v * v + {time.time_ns() % 10**9} + 0 * T; barrier(CLK_LOCAL_MEM_FENCE);" * 20
    source = f"__kernel void k(__global uint *x) {{ uint v = get_global_id(0); {steps} x[get_global_id(0)] = v; }}"
    tuning = clmagic.tune(source, {"T": [1, 2]}, args=(np.zeros(64, "u4"),), global_size=64, local=8)
    assert [each.clock for each in tuning.candidates] == ["events"] * 2


def asserts(x):
    np.testing.assert_allclose(x, 3)


@pytest.mark.parametrize("expect", [{"x": 3}, lambda x: x == 3, asserts], ids=["arrays", "verdict", "assertion"])
def test_expect_overrules_the_first(expect):
    tuning = clmagic.tune(SCALE, {"F": [2, 3]}, args={"x": np.ones(8, "f4")}, global_size=8, expect=expect)
    assert fates(tuning) == {2: "wrong", 3: "ok"}


def test_tolerances_and_c_text(device):
    options = {"args": (clmagic.ClArray(np.ones(8, "f4"), fast=True),), "global_size": 8}
    space = {"F": [2, "(2 + 0.01f)"]}
    assert fates(clmagic.tune(SCALE, space, **options))["(2 + 0.01f)"] == "wrong"
    assert fates(clmagic.tune(SCALE, space, rtol=0.1, **options))["(2 + 0.01f)"] != "wrong"


def test_a_kernel_keeps_its_options_but_not_the_tuned_macro():
    built = clmagic.build(SCALE.replace("F", "F * G"), defines={"F": 7, "G": 10}).kernels["k"]
    tuning = clmagic.tune(built, {"F": [3]}, args=(np.ones(8, "f4"),), global_size=8, expect={"x": 30})
    assert fates(tuning) == {3: "ok"} and not tuning.launch.kernel.program.diagnostics


def test_restrictions_local_arguments_and_one_build_for_all_local_sizes(device):
    source = """__kernel void k(__global int *x, __local int *tile) {
        tile[get_local_id(0)] = x[get_global_id(0)];
        barrier(CLK_LOCAL_MEM_FENCE);
        x[get_global_id(0)] = tile[get_local_id(0) ^ 1];
    }"""
    x = np.arange(64, dtype="i4")
    tuning = clmagic.tune(
        source,
        {"L": np.array([2, 4, 4, 8])},
        args=(x, lambda L: L),
        global_size=64,
        local=lambda L: L,
        restrict=lambda L: L < 8,
        expect={"x": x ^ 1},
    )
    assert fates(tuning).keys() == {2, 4} and all(each.times for each in tuning.candidates)
    assert tuning.launch.local_size == (tuning.best.values["L"],)
    assert tuning.launch.kernel.program.build.source.options == ()


def test_an_output_that_holds_the_answer_already_lets_no_idler_through():
    source = "__kernel void k(__global float *y) { if (get_global_id(0) < PART) y[get_global_id(0)] = 3; }"
    for parts, expect in (([4, 8], {"y": 3}), ([8, 4], None)):
        tuning = clmagic.tune(source, {"PART": parts}, args=(np.full(8, 3, "f4"),), global_size=8, expect=expect)
        assert fates(tuning) == {4: "wrong", 8: "ok"} and "With `y` zeroed" in tuning.candidates[1].reason
    assert "It left `x` unchanged" in repr(clmagic.tune(SCALE, {"F": [1]}, args=(np.ones(8, "f4"),), global_size=8))


def test_the_budget_stops_the_search():
    tuning = clmagic.tune(SCALE, {"F": range(2, 50)}, args=(np.zeros(8, "f4"),), global_size=8, budget=1e-6)
    assert (tuning.stopped, tuning.best.values, len(tuning.untried)) == ("budget", {"F": 2}, 47)
    assert "47 untried" in repr(tuning)


def test_when_nothing_works():
    x = np.ones(8, "f4")
    with pytest.raises(LaunchError, match=r"(?s)No candidate works.*2 wrong.*F=\d: wrong"):
        clmagic.tune(SCALE, {"F": [2, 3]}, args=(x,), global_size=8, expect={"x": 4})
    with pytest.raises(BuildError, match="expected ';'"):
        clmagic.tune(SCALE.replace(";", ""), {"F": [2, 3]}, args=(x,), global_size=8)
    asked = []
    with pytest.raises(BindingError, match="was not given `b`"):
        clmagic.tune(ADD, {"L": range(1, 99)}, args=(x,), global_size=lambda L: asked.append(L) or 8)
    assert len(asked) == 5


def test_finalists_outrank_a_time_from_a_luckier_moment():
    lucky, finalist = (Candidate({}, "d", "ok", Times((time,)), finalist=time > 1) for time in (1.0, 1.1))
    assert ranked([Candidate({}, "d", "wrong"), lucky, finalist])[:2] == [finalist, lucky]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"space": {}}, "nothing to tune"),
        ({"space": {"F": []}}, "no values"),
        ({"space": {"F": [(8, 8)]}}, "cannot take the value"),
        ({"space": {"2F": [1]}}, "cannot be tuned"),
        ({"space": {"F": range(10**12)}}, "more than 100,000"),
        ({"space": {"f": [1]}}, "neither the source nor the launch uses it. Did you mean `F`"),
        ({"source": f"#define F 2\n{SCALE}"}, "its own `#define F`"),
        ({"space": {"x": [1]}}, "`x` is a variable in the source"),
        ({"restrict": lambda F: F > 9}, "leave none of the 1 combination"),
        ({"restrict": "F > 1"}, "Give a function"),
        ({"local": lambda G: G}, "takes `G`, but the tuned names are `F`"),
        ({"locl": 8}, "Did you mean `local`"),
        ({"budget": -1}, "positive number of seconds"),
        ({"expect": np.ones(8)}, "by parameter name"),
        ({"expect": {"y": 1}}, "the kernel writes `x`"),
        ({"device": "all"}, "times one device"),
        ({"source": SCALE + ADD}, "`kernel=`"),
        ({"executor": 4}, "concurrent.futures.Executor"),
    ],
)
def test_bad_input(change, message):
    with pytest.raises(LaunchError, match=message):
        clmagic.tune(**{"source": SCALE, "space": {"F": [2]}, "args": (np.ones(8, "f4"),), "global_size": 8, **change})


def test_a_default_under_ifndef_can_be_tuned():
    source = f"#ifndef F\n#define F 9\n#endif\n{SCALE}"
    assert clmagic.tune(source, {"F": [2]}, args=(np.ones(8, "f4"),), global_size=8, expect={"x": 2}).best.times


def test_a_winner_that_shows_more_time_than_another_row_is_explained():
    def report(seconds):
        tried = [
            Candidate({"T": 1}, "d", "ok", Times((2.0,) * 3), finalist=True),
            Candidate({"T": 2}, "d", "ok", Times((seconds,) * 3)),
        ]
        return repr(clmagic.Tuning("k", {"T": [1, 2]}, ranked(tried), [], None, 1.0, False))

    assert "timed at another moment" in report(1.0)
    assert "timed at another moment" not in report(3.0)
