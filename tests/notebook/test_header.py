"""`%%cl --header`: code that cells share."""

import numpy as np
import pytest

import clmagic
from clmagic import BuildError, LaunchError
from clmagic.compiler.headers import headers

FILL = '#include "common"\n__kernel void fill(__global real *y) { y[get_global_id(0)] = value(); }'


def common(value, real="int"):
    return f"%%cl --header common -q\ntypedef {real} real;\nreal value(void) {{ return {value}; }}"


@pytest.fixture(autouse=True)
def no_headers(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    yield
    headers.clear()


def test_kernels_launches_and_calls_follow_an_edit(shell):
    shell.run(common(1))
    shell.run(f"%%cl -g 2 -o y -n prog\n{FILL}")
    fill, y = shell["fill"], clmagic.ClArray.zeros(2, np.int32)
    launch = fill.over(2)
    for value in (1, 2, 1):
        shell.run(common(value))
        for _ in range(3):
            launch(y)
        assert fill().tolist() == y.get().tolist() == [value] * 2
    shell.run(common(2.5, "float"))
    assert (fill().tolist(), shell["prog"].dtype("real"), fill.params[0].dtype) == ([2.5, 2.5], "f4", "f4")
    assert shell["prog"].kernels["fill"] is fill
    with pytest.raises(clmagic.BindingError, match="int32"):
        launch(y)


def test_a_slip_shows_at_once_and_never_runs_the_old_code(shell):
    shell.run(common(1))
    shell.run(f"%%cl -g 2 -o y\n{FILL}")
    shown = shell.run(common("nowhere").replace(" -q", "")).text
    assert "does not build by itself" in shown
    assert "3 | real value(void) { return nowhere; }" in shown
    for _ in range(2):
        with pytest.raises(BuildError) as error:
            shell["fill"]()
        assert (error.value.diagnostics[0].file, error.value.diagnostics[0].line) == ("common", 3)
    shell.run(common(1))
    assert shell["fill"]().tolist() == [1, 1]


def test_headers_nest_and_a_fault_names_their_line(shell):
    shell.run("%%cl --header inner -q\n#pragma once\nint at(__global int *y) { return y[2]; }")
    shell.run('%%cl --header outer.h -q\n#include "inner"')
    shell.run('%%cl\n#include "outer.h"\n#include "inner"\n__kernel void k(__global int *y) { *y = at(y); }')
    with pytest.raises(clmagic.KernelFault) as fault:
        shell["k"].over(1)(np.zeros(2, "i4"))
    assert (fault.value.file, fault.value.line) == ("inner", 3)
    shell.run("%%cl --header inner -q\n#pragma once\nint at(__global int *y) { return 7; }")
    shell["k"].over(1)(y := np.zeros(2, "i4"))
    assert y[0] == 7


def test_a_required_group_size_follows_an_edit(shell):
    source = '#include "tile"\n__kernel SHAPE void k(__global int *y) { y[get_global_id(0)] = get_local_size(0); }'
    header = "%%cl --header tile -q\n#define SHAPE __attribute__((reqd_work_group_size({}, 1, 1)))"
    shell.run(header.format(2))
    shell.run(f"%%cl -g 4 -o y\n{source}")
    earlier = shell["k"].over(4)
    shell.run(header.format(4))
    assert (shell["k"]()[0], shell["k"].over(4).local_size) == (4, (4,))
    with pytest.raises(LaunchError, match="Make the Launch again"):
        earlier(shell["y"])


def test_it_hides_a_file_except_from_that_files_neighbour(shell, tmp_path):
    (tmp_path / "common").write_text(common(2).partition("\n")[2])
    (tmp_path / "fill.cl").write_text(FILL)
    shell.run(common(1))
    shell.run(f"%%cl -g 2 -o y\n{FILL}")
    assert shell["y"][0] == 1
    shell.run("%cl fill.cl -g 2 -o y")
    assert shell["y"][0] == 2


@pytest.mark.parametrize(
    ("cell", "error", "words"),
    [
        ("%%cl --header common -g 4\n//", LaunchError, "goes alone"),
        ("%%cl --header a b\n//", BuildError, "cannot name a header"),
        (f"%%cl\n{FILL}", BuildError, "--header"),
    ],
)
def test_misuse_is_explained(shell, cell, error, words):
    with pytest.raises(error, match=words):
        shell.run(cell)
