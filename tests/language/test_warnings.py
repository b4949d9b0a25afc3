import json
import re
from pathlib import Path

import numpy as np
import pytest
from reading import kernel_text, program

import clmagic

PARAMS = "__global float *x, __global float *y, __local float *t, int n"
HELPERS = "void wait(void) { barrier(CLK_LOCAL_MEM_FENCE); } int twice(int v) { return 2 * v; }"
NOTEBOOKS = Path(__file__).parents[2] / "notebooks"


def warnings_of(found):
    at_launch = [each for kernel in found.kernels.values() for each in (*kernel.shared_writes, *kernel.barrier_tests)]
    return [*found.warnings, *at_launch]


def read(body):
    return program(kernel_text(PARAMS, body.replace("BARRIER", "barrier(CLK_LOCAL_MEM_FENCE)"), HELPERS))


@pytest.mark.parametrize(
    ("body", "line", "words"),
    [
        ("if (i < n) {\nBARRIER; }", 4, "the condition on line 3"),
        ("if (i >= n) return;\nBARRIER;", 4, "others leave early, on line 3"),
        ("for (int j = i; j < n; j += get_global_size(0))\nBARRIER;", 4, "the loop on line 3"),
        ("for (int s = get_local_size(0) / 2; lid < s; s /= 2)\nBARRIER;", 4, "the loop on line 3"),
        ("for (int j = 0; j < n; j++) { BARRIER;\nif (x[i] > j) break; }", 3, "others leave early, on line 4"),
        ("for (int j = 0; j < n; j++) { if (lid == j) continue;\nBARRIER; }", 4, "others leave early"),
        ("int go = 0; if (lid) go = 1;\nif (go) BARRIER;", 4, "the condition on line 4"),
        ("wait();\nif (twice(lid) < 8) wait();", 1, "the condition on line 4"),
    ],
)
def test_a_barrier_that_only_some_reach(body, line, words):
    found = read(body)
    (warning,) = found.kernels["k"].divergent_barriers
    assert found.warnings == (() if warning in found.kernels["k"].barrier_tests else (warning,))
    assert (warning.line, warning.code[warning.column - 1 :][:8]) == (line, "barrier(")
    assert words in warning.message and warning.hint


@pytest.mark.parametrize(
    "body",
    ["y[0] += x[i];", "if (i < n) y[0] = x[i];", "if (i >= n) return; y[n]++;", "y[get_group_id(0)] = x[i];"],
)  # fmt: skip
def test_all_write_one_global_element(body):
    found = read(body)
    (warning,) = found.kernels["k"].shared_writes
    assert (found.warnings, warning.line) == ((), 3)
    assert "same element of `y`" in warning.message and "atomic_add" in warning.hint


@pytest.mark.parametrize(
    ("body", "words", "hint"),
    [
        (
            "__local int c; c = 0; BARRIER; for (int j = 0; j < n; j++) atomic_inc(&c);",
            "writes `c`",
            "if (get_local_id(0) == 0)",
        ),
        (
            "__local int c; c = 0; BARRIER; while (n--) { if (!lid) c += 1; BARRIER; }",
            "writes `c`",
            "if (get_local_id(0) == 0)",
        ),
        ("t[0] += x[i];", "same element of `t`", "atomic"),
        (
            "float sum; for (int j = 0; j < n; j++) sum += x[j]; y[i] = sum;",
            "`sum` is read before it is set",
            "sum = 0",
        ),
        ("y[i] = x[i + 1, lid];", "this is `x[lid]`", "x[(i + 1) * width + lid]"),
    ],
)
def test_other_slips(body, words, hint):
    (warning,) = read(body).warnings
    assert (warning.severity, warning.line) == ("warning", 3)
    assert words in warning.message and hint in warning.hint


@pytest.mark.parametrize(
    "body",
    [
        "if (i < n) t[lid] = x[i]; BARRIER; if (lid == 0) y[get_group_id(0)] = t[0];",
        "if (get_group_id(0) >= n || x[0] > 0) return; BARRIER;",
        "int j; for (j = lid; j < n; j += 8) t[j] = 0; for (j = 0; j < n; j++) BARRIER;",
        "y[twice(i)] = 0; for (int j = 0; j < twice(n); j++) wait();",
        "if (i / get_local_size(0) < n) BARRIER; if (i - lid < n) BARRIER;",
        "int size = get_local_size(0); for (int j = lid; j < (n + size - 1) / size * size; j += size) BARRIER;",
        "for (int j = lid; j < 256; j += 64) BARRIER;",
        "for (int j = 0; j < n; j++) { for (int m = 0; m < n; m++) if (x[i] > m) break; BARRIER; }",
        "if (n) { if (lid) return; } else BARRIER;",
        "t[lid] = x[i]; BARRIER; while (t[0] > 0) { BARRIER; if (!lid) t[0]--; BARRIER; }",
        "if (i == 0) y[0] = 1; if (i < 1) y[1] = 1; if (i >= n - 1) y[2] = x[i]; if (x[i] > 0) y[3] = 1;",
        "if (i > 0) return; y[0] += 1;",
        "x[i] = 0; y[0] = n;",
        "float v; if (n) v = 1; if (n) y[i] = v; y[i] = x[n++, i];",
    ],
)
def test_correct_kernels_get_no_warning(body):
    assert warnings_of(read(body)) == []


@pytest.mark.parametrize(
    ("wrong", "words", "right"),
    [
        ("if (x[i] > 0) BARRIER;", "depends on the condition", "if (x[0] > 0) BARRIER;"),
        ("if (x[i] > 0) return; BARRIER;", "others leave early", "BARRIER; if (x[i] > 0) return; x[i] = 1;"),
        ("while (x[i]-- > 0) BARRIER;", "runs more often", "while (x[i]-- > 0); BARRIER;"),
        ("t[0] += x[i];", "the same element of `t`", "t[lid] += x[i];"),
        ("t[0] = x[i];", "the same element of `t`", "t[0] = n;"),
        ("__local int c; c = 0; atomic_inc(&c);", "writes `c`", "__local int c; if (!lid) c = 0; atomic_inc(&c);"),
        ("y[0] += x[i];", "every work-item writes", "if (i == 0) y[0] += x[i];"),
        ("y[get_group_id(0)] = x[i];", "work-item of a group writes", "if (!lid) y[get_group_id(0)] = x[i];"),
        ("float s; s += x[i]; y[i] = s;", "read before it is set", "float s; s = x[i]; y[i] = s;"),
        ("y[i] = x[i, lid];", "[i * width + lid]", "y[i] = x[min(i, lid)];"),
        ("int a[2][2] = {0}; y[i] = *a[1, n];", "a[1][n]", "int a[2][2] = {0}; y[i] = *a[n = 1, n];"),
    ],
)
def test_each_warning_has_a_near_miss(wrong, words, right):
    (warning,) = warnings_of(read(wrong))
    assert words in f"{warning.message} {warning.hint}"
    assert warnings_of(read(right)) == []


def lesson_kernels():
    """The flags and source of each cell that is meant to be right."""
    cells = []
    for path in sorted(NOTEBOOKS.glob("*.ipynb")):
        for cell in json.loads(path.read_text(encoding="utf-8"))["cells"]:
            if "debugging" not in path.stem and not {"raises-exception", "exercise"} & set(
                cell["metadata"].get("tags", ())
            ):
                cells.append((path.stem, "".join(cell["source"])))
    for path in sorted(NOTEBOOKS.glob("solutions/*.md")):
        cells += [
            (f"solutions/{path.stem}", block.partition("\n")[2])
            for block in path.read_text(encoding="utf-8").split("```")[1::2]
        ]
    return [(name, *text.split("\n", 1)) for name, text in cells if text.startswith("%%cl")]


def test_the_lessons_get_no_warning(shell):
    kernels, warned = 0, []
    for name, flags, text in lesson_kernels():
        if "--header" in flags:
            shell.run(f"{flags}\n{text}")
            continue
        defines = re.findall(r"\b([A-Z_]+)=", flags) if "-D" in flags or "--tune" in flags else ()
        found = program(text, defines={each: 4 for each in defines if f"*{each}" not in text}, include_dirs=[NOTEBOOKS])
        kernels += len(found.kernels)
        warned += [(name, each.code.strip()) for each in warnings_of(found)]
    assert kernels > 40
    assert warned == []


@pytest.mark.parametrize(
    "header",
    ["pyopencl-random123/philox.cl", "pyopencl-random123/threefry.cl", "pyopencl-bessel-j.cl", "pyopencl-bessel-y.cl"],
)
def test_pyopencls_headers_get_no_warning_and_pass_the_assertions(header):
    calls = {
        "philox": "philox4x32_ctr_t c = {{i}}; philox4x32_key_t key = {{n}}; x[i] = philox4x32(c, key).v[0];",
        "threefry": "threefry4x32_ctr_t c = {{i}}; threefry4x32_key_t key = {{n}}; x[i] = threefry4x32(c, key).v[0];",
        "j": "x[i] = bessel_jv(n, y[i]);",
        "y": "x[i] = bessel_yn(n, y[i]);",
    }
    text = kernel_text(PARAMS, calls[re.split("[-/]", header)[-1][:-3]], f"#include <{header}>")
    found = program(text)
    assert (warnings_of(found), found.kernels["k"].writes) == ([], {"x"})
    assert clmagic.build(text).build.first.kernels["k"].checks


def test_pyopencls_reduction_gets_no_warning():
    from pyopencl.reduction import ReductionKernel

    reduction = ReductionKernel(clmagic.current().context, np.float32, "0", "a + b", "x[i]", "__global float *x")
    for stage in (reduction.stage_1_inf, reduction.stage_2_inf):
        found = program(stage.source)
        assert (len(found.kernels), warnings_of(found)) == (1, [])
