"""Kernels that some PoCL gets wrong give the right numbers in every build that clmagic makes or prints."""

import numpy as np
import pyopencl as cl
import pytest

import clmagic

SYNC = "barrier(CLK_LOCAL_MEM_FENCE);"
SIZE, GROUP = 1 << 12, 8
ID = np.arange(SIZE)
OWN = ID % GROUP
# Each case has the text before the kernel, its body, and what it leaves in `y` when `n` is 2.
CASES = {
    "a static function is lent a local array": (
        f"""static inline int pass_on(__local int *t, int v);
        static inline __attribute__((noinline)) int pass_on(__local int *t, int v) {{
            int l = get_local_id(0);
            for (int j = 0; j < 32; j++) {{ t[l] = v; {SYNC} v = t[(l + 1) % 8]; {SYNC} }}
            return v;
        }}""",
        "__local int t[8]; y[i] = pass_on(t, pass_on(t, i));",
        ID,
    ),
    "a struct argument is changed": (
        "",
        "#pragma OPENCL FP_CONTRACT OFF\nfor (int j = 0; j < l; j++) s.v[n & 1]++; y[i] = s.v[0];",
        OWN,
    ),
    "a small array lives across a barrier": (
        "",
        f"int sum[2] = {{0}}; for (int r = 0; r < n; r++) {{ for (int j = 0; j < n; j++) sum[j] += i; {SYNC} }}"
        "y[i] = sum[0] + sum[1];",
        4 * ID,
    ),
    "a loop declares an array": (
        "",
        f"for (short sum[2] = {{0}}; sum[0] < n; sum[0]++) {{ sum[n - 1] += l; {SYNC} y[i] = sum[1]; }}",
        2 * OWN,
    ),
    "an array is used through a pointer": (
        "",
        f"int rows[2][2] = {{{{i, 1}}, {{i, 3}}}}; for (int r = 0; r < n; r++) {{ {SYNC} if (n == 3) break; }}"
        "for (int j = 0; j < n; j++) y[i] += rows[1][j];",
        ID + 3,
    ),
    "the outer of two loops differs between work-items": (
        "",
        f"int r = 0; do {{ for (int j = 0; j < n; j++) y[i] += j + 1; }} while (++r < l % 3); {SYNC}",
        3 * np.maximum(OWN % 3, 1),
    ),
    "a branch ends where a path without barriers joins": (
        "",
        f"int v = 0; if (n == 2) {{ {SYNC} if (l & 1) y[i] += 5; else v = 7; }}else {{ y[i] = 1; return; }} y[i] += v;",
        np.where(OWN & 1, 5, 7),
    ),
    "a loop starts with a barrier": (
        "",
        f"__local int t[8]; t[l] = l;\n#pragma unroll 1\n"
        f"for (int h = 2 * n; h; h /= 2) {{ {SYNC} if (l < h) t[l] += t[l + h]; }}"
        f"{SYNC} y[i] = t[0];",
        np.full(SIZE, 28),
    ),
    "a switch has barriers": (
        "enum { ONE = 1 };",
        f"""for (int r = 0; r < 3 * n; r++) switch ((uchar)r) {{
            case 0: {SYNC} if (l & 1) break;
            case ONE: y[i] += 1; continue;
            default: switch (l) {{ case 0: y[i] += 10; }} break;
            case 3 ... 4: {SYNC} y[i] += 100; }}""",
        202 - (OWN & 1) + 20 * (OWN == 0),
    ),
    "some return from a branch with a barrier": (
        "",
        f"if (n == 2) {{ {SYNC} if (l & 1) return; y[i] += 2; }} y[i] += 1;",
        3 - 3 * (OWN & 1),
    ),
    "all may return before a barrier, and some after it": (
        "",
        f"if (n == 1) return; {SYNC} if (l & 1) return; y[i] += 1;",
        1 - (OWN & 1),
    ),
    "some return a value from a branch with a barrier": (
        f"int f(int l, int n) {{ if (n == 2) {{ {SYNC} int own = 7; if (l & 1) return own; n++; }} return n; }}",
        "y[i] = f(l, n);",
        3 + 4 * (OWN & 1),
    ),
    "some continue from a branch with a barrier": (
        "",
        f"for (int r = 0; r < n; r++) {{ if (r == 0) {{ {SYNC} if (l & 1) continue; }} y[i] += 1; }}",
        2 - (OWN & 1),
    ),
    "a helper with barriers is called in a loop": (
        f"int next(__local int *t, int v) {{ int l = get_local_id(0); t[l] = v; {SYNC} v += t[(l + 1) % 8]; {SYNC}"
        "return v; }",
        f"__local int t[8]; int v = 1000; {SYNC} for (int r = 0; r < 2; r++) v = next(t, v);"
        "if (n == 1) { if (l == 3) { y[i] = v; return; } } y[i] = v;",
        np.full(SIZE, 4000),
    ),
    "a goto repeats a barrier": (
        "",
        f"int r = 0; again: {SYNC} y[i] += ({{ int own[2] = {{l, 1}}; own[r]; }}); if (++r < n) goto again;",
        OWN + 1,
    ),
    "an axis is chosen": (
        "",
        "y[i] = n == 2 ? get_local_id(0) : get_local_id(1); y[i] += n == 2 ? get_num_groups(0) : get_num_groups(1);",
        OWN + SIZE // GROUP,
    ),
}
PAIR = np.zeros(1, [("v", "i4", 2)])[0]


def source_of(case):
    before, body, _ = CASES[case]
    pragma, _, rest = body.partition("\n") if body.startswith("#") else ("", "", body)
    return f"""typedef struct {{ int v[2]; }} pair;\n{before}
__kernel void k(__global int *y, int n, pair s) {{\n{pragma}
int i = get_global_id(0), l = get_local_id(0);\n{rest} }}"""


@pytest.fixture
def run_script(monkeypatch):
    """Runs the script that a cell showed, on the cell's own driver, and gives its variables."""
    monkeypatch.setenv("PYOPENCL_CTX", f"{cl.get_platforms().index(clmagic.current().device.cl.platform)}:0")

    def run(shown):
        script = next(each["text/plain"] for each in shown.bundles if "import pyopencl as cl" in each["text/plain"])
        exec(script, variables := {"__name__": "__main__"})
        return variables

    return run


@pytest.mark.parametrize("case", CASES)
def test_the_checked_build_the_plain_build_and_the_script_are_right(shell, run_script, case):
    shell.set(n=2, s=PAIR)
    for flags in ("", "--guard never --show-host"):
        shell.set(y=np.zeros(SIZE, np.int32))
        shown = shell.run(f"%%cl -g {SIZE} -l {GROUP} {flags}\n{source_of(case)}")
        assert np.array_equal(shell["y"], CASES[case][2]), flags
        assert "worker process" not in shown.text
    assert np.array_equal(run_script(shown)["y"], CASES[case][2])


@pytest.mark.parametrize("local", ["1,4", "1,1"])
@pytest.mark.parametrize("meeting", [f"if (n) {SYNC}", ""], ids=["a barrier", "no barrier"])
def test_each_work_item_of_a_narrow_group_runs_once_in_the_script(shell, run_script, local, meeting):
    shell.set(y=np.zeros(16, np.int32), n=2)
    body = (
        f"int i = get_global_id(0) + 2 * get_global_id(1); for (int j = 0; j < n; j++) atomic_add(y + i, i); {meeting}"
    )
    shown = shell.run(
        f"%%cl -g 2,8 -l {local} --guard never --show-host\n__kernel void k(__global int *y, int n) {{{body}}}"
    )
    assert shell["y"].tolist() == run_script(shown)["y"].tolist() == list(range(0, 32, 2))


def test_a_search_judges_and_times_the_plain_build():
    source = source_of("a small array lives across a barrier").replace("sum[2]", "sum[W]")
    args, expected = (np.zeros(SIZE, np.int32), 2, PAIR), {"y": 4 * ID}
    tuning = clmagic.tune(source, {"W": [2, 4]}, args=args, global_size=SIZE, local=GROUP, expect=expected)
    assert {each.status for each in tuning.candidates} <= {"ok", "dropped as slow"}
