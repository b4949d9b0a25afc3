"""The front end's time and memory as sources grow, and its time for a small kernel beside the driver's build."""

from __future__ import annotations

import functools
import itertools
import sys
import time
import tracemalloc
from collections.abc import Callable

import pyopencl as cl
from harness import ADD, arguments, choose, race, show, verdict

import clmagic
from clmagic import text
from clmagic.compiler.source import SOURCE_LIMIT, load
from clmagic.language.analysis.program import analyse
from clmagic.language.read.parsing import Target, parse

edits = itertools.count(time.time_ns())


def structs(count: int) -> str:
    types = "".join(f"typedef struct {{ char tag{n}; float3 at{n}; int ids{n}[3]; }} s{n};\n" for n in range(count))
    return types + "".join(f"__kernel void k{n}(__global s{n} *p) {{ p->tag{n} = 1; }}\n" for n in range(count))


def helpers(count: int) -> str:
    functions = "".join(
        f"float f{n}(__global float *x, int i) {{ return i < {n} ? AT(i) : 0; }}\n" for n in range(count)
    )
    calls = "".join(f"    sum += f{n}(x, i);\n" for n in range(count))
    start = "__kernel void k(__global float *x) {\n    int i = get_global_id(0);\n    float sum = 0;\n"
    return f"#define AT(j) x[(j) + 1]\n{functions}{start}{calls}    x[i] = sum;\n}}"


def statements(count: int) -> str:
    lines = "".join(f"    float v{n} = x[i + {n}];\n    if (v{n} > 0) x[i] += v{n};\n" for n in range(count))
    return f"__kernel void k(__global float *x) {{\n    int i = get_global_id(0);\n{lines}}}"


def table(count: int) -> str:
    numbers = "".join(f"0x{n * 2654435761 % 2**32:08x},\n" for n in range(count))
    return f"__constant uint T[] = {{\n{numbers}}};\n__kernel void k(__global uint *x) {{ x[0] = T[x[1]]; }}"


def read(source: str, target: Target) -> None:
    analyse(parse(load(f"{source}\n// {next(edits)}"), target))  # a new text each time, as after an edit


def growth(make: Callable[[int], str], counts: tuple[int, ...], target: Target) -> bool:
    """Whether the cost of each byte stays level. Memory is Python's own, and leaves out clang's."""
    rows, costs = [], []
    for count in counts:
        source, times = make(count), []
        while len(times) < 5 and sum(times) < 1:
            start = time.process_time()
            read(source, target)
            times.append(time.process_time() - start)
        tracemalloc.start()
        read(source, target)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        costs.append((min(times) / len(source), peak / len(source)))
        rows.append([f"  {count:,} {make.__name__}", text.size(len(source)), text.seconds(min(times)), text.size(peak)])
    print(text.table(rows))
    ratios = {"time": costs[-1][0] / costs[-2][0], "memory": costs[-1][1] / costs[-2][1]}
    return all([verdict(f"{what} a byte, last against the one before", r, at_most=2) for what, r in ratios.items()])


def main() -> int:
    target = Target.of(choose(arguments(__doc__).parse_args().device))
    context = clmagic.current().context
    with_macros = "#define N 4\ntypedef struct { float v[N]; } row;\n" + ADD
    times = race({
        "driver's build": lambda: cl.Program(context, f"{ADD}\n__constant long e = {next(edits)};").build(),
        "front end": functools.partial(read, ADD, target),
        "front end, with a macro and a struct": functools.partial(read, with_macros, target),
    })  # fmt: skip
    show(times)
    share = times["front end, with a macro and a struct"] / times["driver's build"]
    met = [verdict("front end against the driver's build", share, at_most=0.25)]
    met.append(growth(structs, (10, 20, 40, 400), target))
    met.append(growth(helpers, (40, 400, 4000), target))
    met.append(growth(statements, (40, 400, 4000), target))
    met.append(growth(table, (7000, 70_000, SOURCE_LIMIT // 12 - 100), target))
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
