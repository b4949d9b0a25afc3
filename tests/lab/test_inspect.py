"""`--inspect` and `clmagic.inspect`."""

import pandas as pd
import pyopencl as cl
import pytest
from support import kernel

import clmagic

TILES = """__kernel void tiles(__global float *x, __local float *extra) {
    __local float own[256];
    int l = get_local_id(0);
    own[l] = extra[l] = x[l];
    barrier(CLK_LOCAL_MEM_FENCE);
    x[l] = own[2 - l] + extra[2 - l];
}
__kernel __attribute__((reqd_work_group_size(4, 1, 1))) void fixed(__global float *x) { x[0] = 1; }"""


def test_limits_are_the_drivers(device):
    found = clmagic.inspect(clmagic.build(TILES).kernels["tiles"])
    theirs = cl.Program(clmagic.current().context, TILES).build().tiles
    multiple = theirs.get_work_group_info(cl.kernel_work_group_info.PREFERRED_WORK_GROUP_SIZE_MULTIPLE, device.cl)
    assert (found.local_memory, found.preferred_multiple) == (1024, multiple)
    assert 256 <= found.max_group_size <= device.max_group_size
    assert pd.DataFrame(found.records()).device[0] == device.label


@pytest.mark.pocl
def test_a_cell_without_a_range_shows_every_kernel(shell):
    shown = shell.run(f"%%cl --inspect\n{TILES}")
    assert "Resources of `tiles`" in shown.text and "declared as (4, 1, 1)" in shown.text
    assert "private memory" not in shown.text and "nothing of registers" in shown.text  # PoCL's figure is wrong


def test_a_launch_adds_its_local_arguments_and_its_group(shell):
    shown = shell.run(f"%%cl -k tiles -g 3 -l 3 -o x -a extra=512 --inspect\n{TILES}")
    assert "3 KiB for a group" in shown.text and "Groups of 3 are not a multiple" in shown.text
    assert "Resources of `fixed`" not in shown.text


def test_only_kernels():
    with pytest.raises(clmagic.LaunchError, match="not a Kernel"):
        clmagic.inspect("tiles")


@pytest.mark.gpu
def test_registers_spills_and_ptx(gpu):
    body = """float p[100];
        _Pragma("unroll") for (int j = 0; j < 100; j++) p[j] = x[j];
        for (int r = 0; r < n; r++) _Pragma("unroll") for (int j = 0; j < 100; j++) p[j] *= p[(j + 7) % 100];
        _Pragma("unroll") for (int j = 0; j < 100; j++) x[j] = p[j];"""
    small = "__kernel void small(__global float *x) { x[0] = 1; }"
    tight = kernel("__global float *x, int n", body, small, options="-cl-nv-maxrregcount=32")
    for _ in range(2):  # the driver's cache keeps no log
        found, other = clmagic.inspect(tight), clmagic.inspect(tight.program.kernels["small"])
        assert other.registers < found.registers <= 32 and found.spill_stores > 0 == other.spill_stores
    assert found.assembly.replace("\n", "").replace("\t", "").isprintable() and "clmagic" not in found.assembly
    assert ".entry k(" in found.assembly and ".entry k(" in found._repr_html_() and "Registers spill" in repr(found)
