"""Time loops: several swaps, rotation, a counter's start, and stretches between pictures."""

import numpy as np
import pytest

import clmagic
from clmagic import BindingError, ClArray, KernelFault, LaunchError

# A pair, a pair whose step writes the first, and a rotation. Each number depends on the order of all steps.
SOURCE = """__kernel void k(__global const uint *u, __global uint *un, __global uint *v, __global const uint *vo,
        __global const uint *a, __global const uint *b, __global uint *c, int t) {
    int i = get_global_id(0);
    un[i + (t == 1000)] = 3 * u[i] + vo[i] + t;
    v[i] = 5 * vo[i] + a[i];
    c[i] = 7 * a[i] + 2 * b[i] + u[i];
}"""
NAMES = ["u", "un", "v", "vo", "a", "b", "c"]
SWAPS = ["u,un", ("v", "vo"), ["a", "b", "c"]]
FLAGS = "-g u.size --swap u,un --swap v,vo --swap a,b,c"


def start(n=4):
    return dict(zip(NAMES, np.arange(7 * n, dtype=np.uint32).reshape(7, n).copy(), strict=True))


def reference(steps, first=0, n=4):
    u, un, v, vo, a, b, c = start(n).values()
    for t in range(first, first + steps):
        v, vo = (vo, v) if t > first else (v, vo)
        u, un, v, a, b, c = 3 * u + vo + np.uint32(t % 2**32), u, 5 * vo + a, 7 * a + 2 * b + u, a, b
    return dict(zip(NAMES, (u, un, v, vo, a, b, c), strict=True))


def listed(arrays):
    return {name: np.asarray(arrays[name]).tolist() for name in NAMES}


@pytest.fixture
def k():
    return clmagic.build(SOURCE).kernels["k"]


def test_every_count_of_steps_ends_in_order(k, device, guard):
    for steps in (*range(8), 25, 26, 27):
        k.over(4, repeat=steps, swap=SWAPS, counter=("t", -2))(**(arrays := start()))
        assert listed(arrays) == listed(reference(steps, -2)), steps


@pytest.mark.parametrize("place", [np.array, ClArray, clmagic.to_device])
def test_stretches_add_up_to_the_whole(k, device, place):
    for every in (1, 2, 3, 30):
        arrays, seen = {name: place(each) for name, each in start().items()}, []
        look = lambda: seen.append(listed(arrays))  # noqa: B023, E731
        run = k.over(4, repeat=7, swap=SWAPS, counter="t=5", show=look, every=every)(**arrays)
        assert seen == [listed(reference(done, 5)) for done in (*range(every, 7, every), 7)]
        assert (run.repeat, clmagic.history[-1], run.notes) == (7, run, ())
        assert run.kernel > 0


def test_new_and_input_only_arrays_last_from_stretch_to_stretch(shell, device):
    shell.set(**(arrays := start()), first=3)
    shell.run(f"%%cl {FLAGS} -r 7 --counter t=first -o un,c -i b,vo --show a --every 2\n{SOURCE}")
    assert listed(shell) == listed(reference(7, 3) | {name: start()[name] for name in ("b", "vo")})
    assert "int 3 to 9" in shell.last.text
    assert shell.last.pictures
    un, _ = shell["k"](*[arrays[name] for name in NAMES if name not in ("un", "c")], first=0)
    assert un.any()


@pytest.mark.parametrize("place", [np.array, clmagic.to_device])
def test_a_fault_in_a_later_stretch_changes_no_array_and_stop_keeps_the_steps_shown(k, device, place):
    arrays, looks = {name: place(each) for name, each in start().items()}, []
    with pytest.raises(KernelFault, match=r"`un\[4\]`(?s:.*)No array was changed"):
        k.over(4, repeat=9, swap=SWAPS, counter="t=995", show=lambda: looks.append(1), every=2)(**arrays)
    assert (listed(arrays), len(looks)) == (listed(start()), 2)

    def stop():
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt, match="Stopped after 2 of 9 steps"):
        k.over(4, repeat=9, swap=SWAPS, counter="t", show=stop, every=2)(**arrays)
    k.over(4, repeat=2, swap=SWAPS, counter="t")(**(expected := start()))
    assert listed(arrays) == listed(expected)


def test_a_timeout_and_the_times_are_for_all_stretches(k, monkeypatch):
    monkeypatch.setattr("clmagic.api.stepping._MOST_SPANS", 8)
    clmagic.settings.zero_copy, arrays = False, start()
    run = k.over(4, repeat=40, counter="t", show=list, every=1)(**arrays)
    assert (len(run.spans) <= 8, run.bytes_in) == (True, 40 * 7 * 16)
    with pytest.raises(KernelFault, match=r"timeout of 0\.01 s"):
        k.over(4, repeat=10**7, swap=SWAPS, counter="t=1001", show=list, every=20, timeout=0.01)(**(arrays := start()))
    assert listed(arrays) == listed(start())


def test_a_start_that_steers_is_checked_though_another_has_passed(k):
    for _ in range(2):
        k.over(4, repeat=2, counter="t")(**start())
    with pytest.raises(KernelFault):
        k.over(4, repeat=2, counter="t=999")(**start())


def test_a_split_loop_ends_in_order(k, cpus):
    arrays = {name: ClArray(each, per_item=1) for name, each in start(64).items()}
    assert k.over(64, repeat=5, swap=SWAPS, counter="t", device=cpus)(**arrays).devices == cpus
    assert listed(arrays) == listed(reference(5, n=64))


@pytest.mark.parametrize(
    "flags", ["--check --show u --every 2", "--bench --budget 0.01", "--tune W=2,4 -l W --show u", "--show-host"]
)
def test_the_labs_flags_run_the_same_loop(shell, flags):
    shell.set(**start(), want=reference(5, 2))
    expected = " ".join(f"--expect {name}=want['{name}']" for name in ("u", "v", "a", "b"))
    output = shell.run(f"%%cl {FLAGS} -r 5 --counter t=2 {expected} {flags}\n{SOURCE}")
    assert listed(shell) == listed(start() if "bench" in flags else reference(5, 2))
    if "host" in flags:
        script = output.bundles[-1]["text/plain"]
        script = script.replace("cl.create_some_context(interactive=False)", "CONTEXT")
        exec(script, module := {"__name__": "script", "CONTEXT": clmagic.current().context})
        assert listed(dict(zip(NAMES, module["run"](**start()), strict=True))) == listed(reference(5, 2))


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"swap": "u,un,v,vo"}, "give `--swap` for each"),
        ({"swap": ["u,un", "un,v"]}, "`un` is in two swaps"),
        ({"swap": "c,a,b"}, "none writes `b`"),
        ({"counter": "t=x"}, "start must be a whole number"),
        ({"counter": ("t", 2**31 - 1), "repeat": 2}, "counts steps in `int t`"),
        ({"every": 5}, "`show` takes a function"),
        ({"show": print, "every": 0}, "at least 1"),
    ],
)
def test_loops_that_cannot_work_are_refused(k, options, words):
    with pytest.raises((LaunchError, BindingError), match=words):
        k.over(4, **{"counter": "t"} | options)(**start())


def test_arrays_that_cannot_take_part_are_refused(k):
    arrays = start()
    with pytest.raises(BindingError, match="`u` and `vo` are one array"):
        k.over(4, swap=SWAPS, counter="t")(**arrays | {"vo": arrays["u"]})
    for flag in ("copy_in", "copy_out"):
        with pytest.raises(LaunchError, match=f"`c` has `{flag}=False`"):
            k.over(4, counter="t", show=print)(**arrays | {"c": ClArray(arrays["c"], **{flag: False})})


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--every 2", "without `--show`"),
        ("--show u --bench", "runs on copies"),
        ("--show nowhere", "`nowhere` is not defined"),
        ("--show u.sum()", r"`--show u.sum\(\)`: A picture needs the shape"),
    ],
)
def test_a_picture_that_cannot_work_changes_nothing(shell, flags, words):
    shell.set(**start())
    with pytest.raises(clmagic.ClError, match=words):
        shell.run(f"%%cl {FLAGS} -r 4 --counter t {flags}\n{SOURCE}")
    assert listed(shell) == listed(start())
