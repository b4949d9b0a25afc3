"""Loading, reloading and unloading, alone and beside pyopencl's own extension."""

import pytest
from IPython.core.error import UsageError
from support import ADD, Notebook

import clmagic

RUN = f"%%cl -g 4 -o c -a a=[1,2,3,4] -a b=[1,1,1,1]\n{ADD}"


def hooks(shell):
    ipython = shell.ipython
    magics = [name for table in ipython.magics_manager.magics.values() for name in table if name.startswith("cl")]
    return (
        sorted(name for name in magics if name not in ("clear", "cls")),
        len(ipython.events.callbacks["pre_run_cell"]),
        len(ipython.Completer.custom_matchers),
        len(ipython.configurables),
    )


@pytest.mark.parametrize(
    "again", ["%load_ext clmagic", "%reload_ext clmagic", "%unload_ext clmagic\n%load_ext clmagic"]
)
def test_loading_again_adds_nothing_and_keeps_kernels_and_the_device(shell, cpus, again):
    clmagic.use(cpus[1])
    shell.run(RUN)
    before = hooks(shell)
    shell.run(again)
    assert hooks(shell) == before
    assert shell.run("run = add.over(4)(c, c, c)\nassert isinstance(add, clmagic.Kernel)").text == ""
    assert shell["c"].tolist() == [4, 6, 8, 10]
    assert shell["run"].device == cpus[1]
    assert len(shell.run(RUN).bundles) == 1


def test_unloading_removes_the_magics_and_leaves_the_kernels(shell):
    shell.run(RUN)
    _, *counts = hooks(shell)
    shell.run("%unload_ext clmagic")
    assert hooks(shell) == ([], *(count - 1 for count in counts))
    with pytest.raises(UsageError):
        shell.run(RUN)
    shell.run("add.over(4)(c, c, c)")
    assert shell["c"].tolist() == [4, 6, 8, 10]


def test_defaults_survive_a_reload():
    with Notebook() as notebook:
        notebook.run("%config ClMagics.quiet = True\n%config ClMagics.guard = 'never'\n%reload_ext clmagic")
        assert "built for" not in notebook.run(RUN).text
        assert notebook.value("c.tolist(), clmagic.history[-1].guarded") == "[2.0, 3.0, 4.0, 5.0] False"


def test_loading_does_not_touch_opencl():
    with Notebook() as notebook:
        notebook.run("import sys")
        assert notebook.value("{'pyopencl', 'matplotlib', 'ipywidgets'} & set(sys.modules)") == "set()"


@pytest.mark.parametrize("order", [("clmagic", "pyopencl.ipython_ext"), ("pyopencl.ipython_ext", "clmagic")])
def test_pyopencls_extension_works_beside_ours(order):
    with Notebook() as notebook:
        for cell in (
            "%unload_ext clmagic",
            *(f"%load_ext {name}" for name in order),
            "import pyopencl.array\nctx, queue = clmagic.current().context, clmagic.current().queue",
            "x = pyopencl.array.to_device(queue, np.arange(4, dtype=np.int32))",
            "%%cl_kernel\n__kernel void theirs(__global int *x) { x[get_global_id(0)] += 1; }",
            "theirs(queue, (4,), None, x.data).wait()",
            "%%cl -g 4\n__kernel void ours(__global int *x) { x[get_global_id(0)] *= 10; }",
            "%unload_ext clmagic",
            "%%cl_kernel\n__kernel void later(__global int *x) { x[get_global_id(0)] += 5; }",
            "later(queue, (4,), None, x.data).wait()",
        ):
            assert not notebook.run(cell).error
        assert notebook.value("x.get().tolist()") == "[15, 25, 35, 45]"
