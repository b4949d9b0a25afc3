"""Measures a device's memory bandwidth and arithmetic rate, with small kernels made for the purpose."""

from __future__ import annotations

import struct
from dataclasses import dataclass

import pyopencl as cl

from clmagic.compiler.source import load
from clmagic.measure.stopwatch import Stopwatch, read_clocks, repeat
from clmagic.memory import host
from clmagic.plan.plan import Arg, Plan, Slot, Step
from clmagic.runtime.session import Session
from clmagic.text import rate

_CHAINS = 12  # This many independent sums fill the pipelines of two FMA units.
_UNROLL = 8
_SECONDS = 0.15  # Each kernel is timed for this long.
_STREAMS = """
__kernel void add(__global const float4 *a, __global const float4 *b, __global float4 *c) {
    size_t i = get_global_id(0);
    c[i] = a[i] + b[i];
}
// A CPU reads each line of `c` above before it writes it. Here that read counts.
__kernel void accumulate(__global const float4 *a, __global const float4 *b, __global float4 *c) {
    size_t i = get_global_id(0);
    c[i] = c[i] + a[i] + b[i];
}
"""


@dataclass(frozen=True)
class Ceilings:
    """`bandwidth` is in bytes a second to and from main memory; `flops` is for multiply-adds of `precision`."""

    bandwidth: float
    flops: float
    precision: str

    def __repr__(self) -> str:
        rates = f"{rate(self.bandwidth, 'B')}, {rate(self.flops, 'FLOP')}"
        return f"<Ceilings {rates} in {self.precision}>"


def of(session: Session, precision: str) -> Ceilings:
    """Give a device's ceilings, which are measured on first use. `precision` is "float" or "double"."""
    peaks = session.own(_peaks)
    if precision not in peaks:
        peaks[precision] = _arithmetic(session, precision)
    return Ceilings(session.own(_bandwidth), peaks[precision], precision)


def _peaks(_: Session) -> dict[str, float]:
    return {}


def _least_time(watch: Stopwatch, plan: Plan, seconds: float) -> float:
    """Give the quickest launch's time, since other work on the machine can only slow a kernel."""
    with watch.timing(plan) as lap:
        lap()
        return min(read_clocks(repeat(lap, seconds, 3), plan)[0])


def _bandwidth(session: Session) -> float:
    device = session.device
    # The arrays must be far larger than the caches. A GPU does not report its last one, and needs long runs.
    wanted = 64 << 20 if device.unified_memory else 512 << 20
    wanted = max(wanted, min(2 * device.cl.global_mem_cache_size, 256 << 20))
    nbytes = min(wanted, device.max_allocation, device.memory // 16) >> 16 << 16
    slots = tuple(Slot(name, nbytes, 16, 16, written=False) for name in "abc")  # None needs restoring.
    args = tuple(Arg(name, "array", index) for index, name in enumerate("abc"))
    source, group = load(_STREAMS), (min(256, 1 << device.max_group_size.bit_length() - 1),)
    plans = {
        streams: Plan(slots, (Step((source,), kernel, (nbytes // 16,), group, None, args),))
        for kernel, streams in (("add", 3), ("accumulate", 4))
    }
    arrays = [host.aligned(nbytes) for _ in slots]
    for array in arrays:  # Untouched pages are all one page, which a CPU would keep in its cache.
        array.view("f4")[:] = 1
    watch = Stopwatch(plans[3], arrays, [session])
    return max(streams * nbytes / _least_time(watch, plan, _SECONDS) for streams, plan in plans.items())


def _arithmetic(session: Session, precision: str) -> float:
    device = session.device
    info = (
        cl.device_info.NATIVE_VECTOR_WIDTH_DOUBLE if precision == "double" else cl.device_info.NATIVE_VECTOR_WIDTH_FLOAT
    )
    width = max(device.cl.get_info(info), 1)
    sums = [f"x{index}" for index in range(_CHAINS)]
    source = load(f"""
        {"#pragma OPENCL EXTENSION cl_khr_fp64 : enable" if precision == "double" else ""}
        typedef {precision}{width if width > 1 else ""} T;
        __kernel void chains(__global T *out, int rounds) {{
            size_t i = get_global_id(0);
            T p = out[i] + 0.5f, q = out[i] + 1.0f, {", ".join(f"{x} = p + {n}.0f" for n, x in enumerate(sums))};
            for (int round = 0; round < rounds; round++) {{ {" ".join(f"{x} = {x} * p + q;" for x in sums) * _UNROLL} }}
            out[i] = {" + ".join(sums)};
        }}""")
    group = min(256 if device.kind == "gpu" else 4, device.max_group_size)
    items, itemsize = device.compute_units * group * 32, width * (8 if precision == "double" else 4)

    def plan(rounds: int) -> Plan:
        args = Arg("out", "array", 0), Arg("rounds", "value", struct.pack("=i", rounds))
        slot = Slot("out", items * itemsize, itemsize, itemsize, written=True)
        return Plan((slot,), (Step((source,), "chains", (items,), (group,), None, args),))

    watch = Stopwatch(plan(1), [host.aligned(items * itemsize)], [session])
    rounds = 64
    while rounds < 1 << 24 and _least_time(watch, plan(rounds), 0) < 0.002:
        rounds *= 4
    return 2 * _CHAINS * _UNROLL * width * items * rounds / _least_time(watch, plan(rounds), _SECONDS)
