"""What is tried on a driver before it is trusted, and what only some drivers have."""

import subprocess
import sys

import numpy as np
import pytest
from support import ADD, SYSTEM, Notebook, intel_environment, kernel

import clmagic
from clmagic.runtime import devices, probes
from clmagic.runtime.probes import ClockReading


@pytest.fixture(scope="module")
def on_intel():
    with Notebook(**intel_environment()) as notebook:
        yield notebook


def test_a_right_clock_is_taken_at_its_word(device):
    assert probes.seconds_per_tick(clmagic.current().sessions[0].new_queue()) == 1e-9


@pytest.mark.parametrize(
    ("ticks", "nanoseconds"), [(100_000_000, 1), (104_000_000, 1), (2_400_000, 125 / 3), (10**9, 0.1), (0, 1)]
)
def test_a_clock_is_held_against_the_wall_clock(ticks, nanoseconds):
    first, last = ClockReading(5.0, 700, 5.0002), ClockReading(5.1, 700 + ticks, 5.1002)
    assert probes.tick_between(first, last) == pytest.approx(nanoseconds * 1e-9, rel=1e-3)


def test_every_time_is_in_the_clocks_measured_unit(monkeypatch):
    launch, x = kernel("__global float *x", "x[i] = sin(x[i]);").over(1 << 16, guard="never"), np.ones(1 << 16, "f4")
    event = (run := launch(x))._unread[-1].events[0]
    monkeypatch.setattr(run.device, "_tick", 42e-9)
    assert run.kernel == pytest.approx(42e-9 * (event.profile.end - event.profile.start))


@pytest.mark.parametrize("alignment", [None, 128])
def test_host_memory_is_used_in_place_only_as_far_as_that_was_seen_to_work(alignment, monkeypatch):
    device = clmagic.current().device
    assert devices.in_place_alignment(device) == 1
    monkeypatch.setattr(device, "_in_place_alignment", alignment)
    memory = np.zeros(100, "f4")
    x = memory[-memory.ctypes.data % 128 // 4 + 1 :][:8]
    assert kernel("__global float *x", "x[i] += 2;").over(8, guard="never")(x).bytes_out == 32 and (x == 2).all()


def test_arrays_at_any_alignment_get_their_results_on_intels_runtime(on_intel):
    on_intel.run(f"%%cl\n{ADD}")
    on_intel.run("rows = [np.ones((3, 80), 'f4')[:, shift : shift + 8] for shift in range(33)]")
    assert not on_intel.run("for a, b, c in rows: b += 1; add.over(8)(a, b, c)").error
    assert on_intel.value("all((c == 3).all() for _, _, c in rows), clmagic.history[-1].bytes_in") == "True 0"


SIZES = """__kernel void sizes(__global int *x) {
    __local int seen[4];
    seen[get_local_id(0)] = get_local_size(0);
    barrier(CLK_LOCAL_MEM_FENCE);
    x[get_global_id(0)] = seen[0];
}"""


@pytest.mark.pocl
def test_the_last_group_may_be_smaller_where_the_driver_allows_it(on_intel):
    cell = f"%%cl -g 6 -l 4 -o x FLAGS\n{SIZES}"
    shown = on_intel.run(cell.replace("FLAGS", '--options "-cl-std=CL3.0"'))
    assert on_intel.value("x.tolist()") == "[4, 4, 4, 4, 2, 2]" and "remark" not in shown.text
    assert "not a multiple" in on_intel.run(cell.replace("FLAGS", "")).error
    for flag in ("--check", "--trace", "--pipeline 2"):
        assert "needs whole groups" in on_intel.run(cell.replace("FLAGS", f'--options "-cl-std=CL3.0" {flag}')).error
    with pytest.raises(clmagic.LaunchError, match="not a multiple"):
        clmagic.build(SIZES, options="-cl-std=CL3.0").kernels["sizes"].over(6, local=4)


def test_an_unregistered_nvidia_library_is_pointed_out_once(tmp_path, monkeypatch):
    subprocess.run(["gcc", "-shared", "-x", "c", "/dev/null", "-o", tmp_path / "libnvidia-opencl.so.1"], check=True)
    vendors = tmp_path / "vendors"
    vendors.mkdir()
    for driver in SYSTEM.glob("pocl*.icd"):
        (vendors / driver.name).write_text(driver.read_text())
    monkeypatch.setenv("LD_LIBRARY_PATH", str(tmp_path))
    monkeypatch.setenv("OCL_ICD_VENDORS", str(vendors))
    monkeypatch.delenv("CLMAGIC_DEVICE", raising=False)
    monkeypatch.delenv("OCL_ICD_FILENAMES", raising=False)
    script = "import clmagic; clmagic.current(); clmagic.use(None)"
    said = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stderr
    assert said.count("installed, but not registered") == 1 and "nvidia.icd" in said


@pytest.mark.parametrize("check", [False, True])
def test_a_timeout_goes_through_a_worker_where_kernels_may_miss_the_stop_flag(monkeypatch, check):
    monkeypatch.setattr(clmagic.current().device, "_in_place_alignment", None)
    spin, x = kernel("volatile __global int *x", "x[1] = 9; while (x[0] == 0);"), np.zeros(2, "i4")
    with pytest.raises(clmagic.KernelFault, match="timeout of 0.3 s"):
        spin.over(1, timeout=0.3, check=check)(x)
    assert not x.any()
    x[0] = 1
    assert spin.over(1, timeout=30, check=check)(x).isolated and x[1] == 9
    assert not spin.over(1, check=check)(x).isolated
    assert not kernel("__global int *x", "x[1] = 7;").over(1, timeout=30, check=check)(x).isolated
