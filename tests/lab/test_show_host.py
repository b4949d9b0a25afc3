"""`--show-host`: the script must give what the cell gave."""

import os
import subprocess
import sys

import numpy as np
import pyopencl as cl
import pytest
from pyopencl import cltypes
from support import ADD, intel_environment

import clmagic

RNG = np.random.default_rng(0)
PARTICLE = "typedef struct { char tag; float3 at; float mass; } particle;"
PACKED = np.dtype([("mass", "f4"), ("at", "f4", 3), ("tag", "i1")])
STEP = "__kernel void k(__global {}int *a, __global {}int *b, int t) {{ int i = get_global_id(0); {} + t + 1; }}"


def k(params, body, before=""):
    return f"{before}\n__kernel void k({params}) {{ int i = get_global_id(0); {body} }}"


# The flags, the source, the variables, and which of them the script returns.
CASES = {
    "scalars": (
        "-g 3 --offset 1 -o y[4] -a f=0.1,big=2**40,v=(1,-np.inf,3) -D PLAIN=2 -D TWICE(x)=(2*(x))",
        k("__global double *y, float f, long big, float3 v", "y[i] = TWICE(PLAIN) * f + v.z + (v.y < 0) * big;"),
        {},
        "y",
    ),
    "conversions and views": (
        "-g 6",
        k("__global const float *a, __global const float2 *z, __global int *n", "n[i] += 10 * a[i] + z[i].y;"),
        {"a": np.arange(6.0).reshape(2, 3).T, "z": np.arange(6) * 1j, "n": np.arange(12, dtype="i4")[::2]},
        "n",
    ),
    "vectors": (
        "-g 2",
        k("__global float3 *p, __global const float4 *q", "p[i] += q[i].wzy;"),
        {"p": RNG.random((2, 3), "f4"), "q": RNG.random(8, "f4").view(cltypes.float4)},
        "p",
    ),
    "structs": (
        "-g 2 -o y -a one=dict(tag=1,at=(1,2,3),mass=4)",
        k(
            "__global const particle *p, particle one, __global float *y",
            "y[i] = p[i].at.z*p[i].mass + one.mass;",
            PARTICLE,
        ),
        {"p": np.array([(2, (1, 2, 3), 7), (3, (4, 5, 6), 8)], PACKED)},
        "y",
    ),
    "chain": (
        "-k first,second -g first=8 -g second=1 -l first=4 -a tile=local_size -o sums[2],total[1]",
        """__kernel void first(__global const int *x, __local int *tile, __global int *sums) {
            tile[get_local_id(0)] = x[get_global_id(0)];
            barrier(CLK_LOCAL_MEM_FENCE);
            sums[get_group_id(0)] = tile[0] + tile[3];
        }
        __kernel void second(__global const int *sums, __global int *total) { *total = sums[0] * sums[1]; }""",
        {"x": np.arange(8, dtype="i4")},
        "sums total",
    ),
    **{
        f"swap {direction} {steps}": (
            f"-g 4 -r {steps} --swap a,b --counter t",
            source,
            {"a": np.arange(4, dtype="i4"), "b": np.full(4, 9, "i4")},
            "a b",
        )
        for direction, source in (
            ("forth", STEP.format("const ", "", "b[i] = 2 * a[i]")),
            ("back", STEP.format("", "const ", "a[i] = 2 * b[i]")),
        )
        for steps in (1, 2, 3)
    },
    "images": (
        "-g 3,2 -o out[2,3]",
        k(
            "read_only image2d_t img, sampler_t s, write_only image2d_t out",
            "int2 p = (int2)(i, get_global_id(1)); float4 c = read_imagef(img, s, p + 1); "
            "write_imagef(out, p, c.z + c.w);",
        ),
        {"img": RNG.random((2, 3, 3), "f4")},
        "out",
    ),
    "awkward names and text": (
        "-g 2 -o queue -i np",
        k("__global int *queue, __global const int *in, __global int *np", "queue[i] = in[i] + np[i]++;")
        + "\n// \"\"\" ''' \\n \x0c é </pre><script> rng. \\",
        {"in_": np.array([1, 2], "i4"), "np": np.array([5, 7], "i4")},
        "queue",
    ),
    "a built-in's name": ("-g 2 -o y", "__kernel void step(__global int *y) { y[1] = 4; }", {}, "y"),
    "pipelined": ("-g 64 -o c --pipeline 2", ADD, {"a": np.arange(64.0), "b": np.ones(64, "f4")}, "c"),
}


def script_of(shown):
    return next(each["text/plain"] for each in shown.bundles if "import pyopencl as cl" in each["text/plain"])


@pytest.fixture
def on_pocl(monkeypatch):
    monkeypatch.setenv("PYOPENCL_CTX", f"{cl.get_platforms().index(clmagic.current().device.cl.platform)}:0")


@pytest.mark.parametrize("case", CASES)
def test_the_script_gives_what_the_cell_gave(shell, on_pocl, case):
    flags, source, variables, results = CASES[case]
    shell.set(s=cl.Sampler(clmagic.current().context, False, cl.addressing_mode.CLAMP_TO_EDGE, cl.filter_mode.NEAREST))
    shell.set(**{name: array.copy(order="K") for name, array in variables.items()})
    shown = shell.run(f"%%cl {flags} --show-host\n{source}")
    module = {"__name__": "__main__"}
    exec(script_of(shown), module)
    for name in results.split():
        assert shell[name].any()
        assert np.array_equal(module.get(name, module.get(f"{name}_")), shell[name])
    assert "<script>" not in shown.html


def test_it_stands_alone_with_its_headers(shell, on_pocl, tmp_path):
    (tmp_path / "my headers").mkdir()
    (tmp_path / "my headers" / "outer.h").write_text('#include "inner.h"\n#define SCALE (3 * UNIT)')
    (tmp_path / "my headers" / "inner.h").write_text("#define UNIT 7")
    shell.set(x=np.array([1, 2, 4], "i4"))
    source = k("__global int *x", "x[i] *= SCALE;", '#include "outer.h"')
    script = script_of(shell.run(f"%%cl -g 3 -I {tmp_path / 'my headers'} --show-host\n{source}"))
    assert "clmagic" not in script and str(tmp_path) not in script
    environment = {**os.environ, **intel_environment(), "PYOPENCL_CTX": "intel"}  # Any processor runs this driver.
    done = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True, text=True, check=True)
    assert done.stdout == f"x = {shell['x']}\n" == "x = [21 42 84]\n"


def test_large_arrays_get_stand_ins_and_run_takes_the_real_ones(shell, on_pocl):
    table, index = RNG.random(5000, "f4"), RNG.integers(10, 5000, 3000, "i4")
    shell.set(table=table, index=clmagic.ClArray(index, fast=True))
    source = k("__global const float *table, __global const int *index, __global float *y", "y[i] = table[index[i]];")
    script = script_of(shell.run(f"%%cl -g 3000 -o y --show-host\n{source}"))
    assert len(script) < 3000 and script.count("a stand-in") == 2
    module = {"__name__": "__main__"}
    exec(script, module)
    assert 10 <= module["index"].min() <= module["index"].max() < 5000
    assert np.array_equal(module["run"](table, index), shell["y"])


def test_the_script_refuses_arrays_of_another_shape(shell):
    shell.set(x=np.ones(8, "f4"))
    source = "__kernel void k(__global float *x) { x[get_global_id(0)] *= 2; }"
    names = {"__name__": "script"}
    exec(shell.run(f"%%cl -g x.size --show-host\n{source}").bundles[-1]["text/plain"], names)
    with pytest.raises(ValueError, match=r"needs the shapes \[\(8,\)\], not \[\(4,\)\]"):
        names["run"](np.ones(4, "f4"))
