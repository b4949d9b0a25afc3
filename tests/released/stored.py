"""Writes what users store with a release. In a checkout of it:  python tests/released/stored.py FOLDER"""

import pickle
import sys
import tempfile
from pathlib import Path

import numpy as np
from IPython.core.interactiveshell import InteractiveShell

import clmagic
from clmagic import ClArray, DeviceArray

POWER = """\
//cl: -g x.size -o y[x]
//cl: -D EXPONENT=$exponent
#include "shift.h"
__kernel void power(__global const int *x, __global int *y) {
    int i = get_global_id(0);
    y[i] = 1;
    for (int j = 0; j < EXPONENT; j++) y[i] *= x[i];
    y[i] += SHIFT;
}
"""
STEP = """__kernel void advance(__global const int *old, __global int *new, int t) {
    new[get_global_id(0)] = old[get_global_id(0)] * FACTOR + t;
}"""
CELLS = [
    "%load_ext clmagic\nimport numpy as np\nx, gain = np.arange(4, dtype=np.float32), 3",
    "%%cl --header lift.h\nfloat lift(float v) { return v + 100; }",
    """%%cl -q -g x.size -o y[x] -a k=2*gain
#include "lift.h"
__kernel void scale(__global const float *x, __global float *y, float k) {
    y[get_global_id(0)] = lift(k * x[get_global_id(0)]);
}""",
]


def things(folder):
    (folder / "power.cl").write_text(POWER)
    (folder / "shift.h").write_text("#define SHIFT 1000\n")
    shell = InteractiveShell.instance()
    for cell in CELLS:
        shell.run_cell(cell).raise_error()
    program = clmagic.build(STEP, defines={"FACTOR": 2})
    apart = ClArray(np.arange(3, dtype=np.int32), copy_in=False, copy_out=False)
    program.kernels["advance"].over(3)(np.full(3, 5, np.int32), apart, 1)
    with tempfile.TemporaryDirectory() as elsewhere:  # so that the pickle cannot lean on the files
        for name in ("power.cl", "shift.h"):
            Path(elsewhere, name).write_bytes((folder / name).read_bytes())
        loaded = clmagic.load(Path(elsewhere, "power.cl"), exponent=2)
    return {
        "program": program,
        "loaded": loaded,
        "cell": shell.user_ns["scale"],
        "launch": program.kernels["advance"].over(
            4, local=2, repeat=3, swap=("old", "new"), counter=("t", 1), label="L"
        ),
        "fast": ClArray(np.arange(3, dtype=np.int16), fast=True, per_item=1),
        "apart": apart,
        "image": clmagic.Image(np.full((1, 2), 7, np.uint8), normalized=True),
        "device": DeviceArray(np.arange(6, dtype=np.float32).reshape(2, 3)) * 2,
    }


if __name__ == "__main__":
    (folder := Path(sys.argv[1])).mkdir()
    (folder / "things.pickle").write_bytes(pickle.dumps(things(folder)))
