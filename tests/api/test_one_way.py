"""A call, a benchmark and a trace take the same arguments, and a saved Program runs as its cell did."""

import pickle

import numpy as np
import pytest
from support import ADD

import clmagic
from clmagic import BindingError, BuildError, DeviceArray, KernelFault, LaunchError

TWICE = """__kernel void twice(__global const float *c, __global float *d, float bytes) {
    d[get_global_id(0)] = bytes * c[get_global_id(0)];
}"""
RACE = "__kernel void race(__global int *total) { *total += 1; }"
A, B = np.arange(8, dtype=np.float32), np.ones(8, np.float32)


@pytest.fixture
def add(shell):
    shell.set(a=A, b=B)
    shell.run(f"%%cl -g a.size -l 4 -o c -r 2\n{ADD}")
    return shell["add"]


def test_bench_and_trace_take_the_arguments_of_a_call_and_change_none(add):
    large, c = np.ones(16, np.float32), np.full(16, 7, np.float32)
    for subject in (add, add.program, pickle.loads(pickle.dumps(add))):
        info = subject.bench(large, b=large, c=c, bytes=None, budget=0.01).info
        assert (info.global_size, info.local_size, info.repeat) == ((16,), (4,), 2)
        assert subject.trace(large, large).global_reads.tolist() == [4] * 16
    assert clmagic.sweep(add, [8, 16], args=lambda n: (large[:n], large[:n]), budget=0.01).sizes == [8, 16]
    add.trace(large, large, c=c)
    assert (c == 7).all()
    for method in (add, add.bench, add.trace):
        with pytest.raises(BindingError, match="was not given `b`"):
            method(large)


def test_a_chain_is_measured_whole_and_a_kernel_without_flags_is_refused(shell):
    shell.set(a=A, b=B, bytes=2)
    shell.run(f"%%cl -n prog -g a.size -o c,d -k add,twice\n{ADD}\n{TWICE}")
    prog = shell["prog"]
    assert prog.bench(A, B, bytes_=3, budget=0.01).name == prog.trace(A, B, 3).name == "add, twice"
    with pytest.raises(LaunchError, match="not `twice` alone"):
        shell["twice"].bench(A, 2)
    with pytest.raises(LaunchError, match="needs a range"):
        clmagic.build(ADD).kernels["add"].trace(A, B, B)


def test_an_output_given_by_name_is_written_in_place(add, device):
    c = np.zeros((2, 4), np.float32)
    for k in range(3):
        assert add(A, B * k, c=c) is c
        assert c.ravel().tolist() == (A + k).tolist()
    x = clmagic.to_device(B)
    assert add(x, B, c=x) is x  # It is not zeroed first, so it may be an input too. The cell has `-r 2`.
    assert x.get().tolist() == [3] * 8
    assert type(add(x, B, c=None)) is DeviceArray
    wrong = np.full(16, 7, np.float32)
    with pytest.raises(BindingError, match=r"`c` has shape \(16,\), but .* `-o c` has shape \(8,\)"):
        add(A, B, c=wrong)
    with pytest.raises(BindingError, match="float64"):
        add(A, B, c=np.zeros(8))
    with pytest.raises(BindingError, match="give it by name, as `c=`"):
        add(A, B, wrong)
    assert (wrong == 7).all()


def test_the_setting_checks_cells_calls_and_launches_that_have_passed(shell):
    total = np.zeros(1, np.int32)
    shell.set(total=total)
    shell.run(cell := f"%%cl -g 64 -l 8\n{RACE}")
    launch = shell["race"].over(64, local=8)
    launch(total)
    shell.run("%config ClMagics.check = True")
    assert clmagic.settings.check
    for attempt in (lambda: shell.run(cell), lambda: shell["race"](total), lambda: launch(total)):
        with pytest.raises(KernelFault, match="race"):
            attempt()
    assert (clmagic.to_device(A) + 1).sum() == 36
    clmagic.settings.check = False
    assert not launch(total).checked
    with pytest.raises(LaunchError, match="True or False"):
        clmagic.settings.check = "yes"


def test_a_tuned_cell_is_saved_with_its_winner_its_variables_and_its_headers(shell, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "my headers").mkdir()
    (tmp_path / "my headers" / "disk.h").write_text("#define DISK 100\n")
    (home := tmp_path / "kept").mkdir()
    shell.set(x=A, shift=-np.float32(0.5), rounds=2, table=np.float32([5]))
    shell.run('%%cl -q --header common\n#include "disk.h"\n#define COMMON (DISK + 10)')
    shell.run("""%%cl -q -g x.size -l L -o y[x] -a n=x.size, bias=shift**2 -r rounds --label {{r}} {rounds} of {x.size}
//cl: --tune GAIN=2,3 L=2,4 --restrict GAIN==3 and L==4 --expect y=3*x+120.25 -a t=table
//cl: -D "TAPS={{4, 5 -GAIN}}" -D AT(i)=x[i] -I "my headers" --options=-cl-mad-enable
// The first comment.
#include "common"
__kernel void scale(__global const float *x, __global float *y, __global const float *t, float bias, int n) {
    int i = get_global_id(0), taps[] = TAPS;
    if (i < n) y[i] = GAIN * AT(i) + COMMON + bias + taps[1] + *t + 3;
}""")
    said = shell.run("scale.save('kept/scale.cl')").text
    assert "`table`, which a file cannot hold" in said
    assert "fixed" not in said
    first = (home / "scale.cl").read_text()
    assert "// //cl: --expect y=3*x+120.25" in first
    shell.run("%%cl -q --header common\n#define COMMON 0")
    monkeypatch.chdir(home)
    loaded, x = clmagic.load(home / "scale.cl", table=np.float32([5])), np.ones((3, 4), np.float32)
    assert loaded(x).tolist() == (3 * x + 120.25).tolist()
    run = clmagic.history[-1]
    assert (run.local_size, run.repeat, run.label) == ((4,), 2, "{r} 2 of 12")
    loaded.save(home / "scale.cl")
    assert sorted((home / "scale.cl").read_text().splitlines()) == sorted(first.splitlines())


def test_saving_says_what_is_fixed_and_replaces_no_file_of_the_users(shell, tmp_path):
    shell.set(a=A, b=B, n=8, folder=tmp_path)
    shell.run("%%cl -q --header notes.h\n// Nothing yet.")
    shell.run(f'%%cl -q -g n -o c\n#include "notes.h"\n{ADD}')
    (tmp_path / "notes.h").write_text("mine")
    with pytest.raises(BuildError, match="is taken"):
        shell["add"].save(tmp_path / "add.cl")
    assert [(each.name, each.read_text()) for each in tmp_path.iterdir()] == [("notes.h", "mine")]
    (tmp_path / "notes.h").unlink()
    for _ in range(2):
        assert "fixed for `a.shape == (8,)`" in shell.run("add.save(folder / 'add.cl')").text
    assert clmagic.load(tmp_path / "add.cl")(A, B).tolist() == (A + B).tolist()
    for path, words in (
        (tmp_path / "no" / "add.cl", "no folder"),
        (3, "takes the path"),
        (tmp_path, "cannot be written"),
    ):
        with pytest.raises(BuildError, match=words):
            clmagic.build(ADD).save(path)
