"""Kernels with and without races, which all take the same arguments. As a script, it runs each on the one driver."""

import sys
from typing import NamedTuple

import numpy as np

SIZE, GROUP = 64, 16
HEADER = """
#define LOCAL CLK_LOCAL_MEM_FENCE
#define GLOBAL CLK_GLOBAL_MEM_FENCE
typedef struct { uchar tag; short small; int parts[2]; } Cell;
int load(__global const int *p, int i) { return p[i]; }
void put(__local int *p, int v) { *p = v; }
int total(__local int *t, int v) {
    int l = get_local_id(0);
    t[l] = v;
    for (int s = 8; s; s >>= 1) { barrier(LOCAL); if (l < s) t[l] += t[l + s]; }
    barrier(LOCAL);
    int sum = t[0];
    barrier(LOCAL);
    return sum;
}
void sync_if(int c) { if (c) barrier(LOCAL); }
"""
START = """(__global int *a, __global int *b, __global uchar *c, __local int *t) {
    int i = get_global_id(0), l = get_local_id(0), g = get_group_id(0);"""


class Case(NamedTuple):
    """`words` are in what the checker says. Oclgrind finds a fault in the `WRONG` ones and none in the others, unless
    `differs` says why not."""

    body: str
    words: str = ""
    differs: str = ""


# In a body, `;;` starts a new line. `a` holds 0, 1, 2 and so on, and the other arrays zeros.
WRONG = {
    "flip": Case("t[l] = a[i];; b[i] = t[15 - l];", "barrier(CLK_LOCAL_MEM_FENCE) between"),
    "reuse": Case(
        "for (int k = 0; k < 3; k++) { t[l] = k + i;; barrier(LOCAL);; b[i] += t[15 - l]; }", "one round must also end"
    ),
    "tree": Case(
        "t[l] = a[i]; barrier(LOCAL);; for (int s = 8; s; s >>= 1) if (l < s) t[l] += t[l + s];; b[i] = t[l];",
        "read-write data race on `t`",
    ),
    "scan_in_place": Case("t[l] = a[i]; barrier(LOCAL);; if (l) t[l] += t[l - 1];", "Read into a variable first"),
    "last_reader_writes": Case("if (!l) t[0] = 1; barrier(LOCAL);; int v = t[0];; if (l == 15) t[0] = v + 1;", "`t`"),
    "second_reader_writes": Case("int v = l < 2 ? b[g] : 0;; if (l == 1) b[g] = v + 1;", "CLK_GLOBAL_MEM_FENCE"),
    "count": Case("b[0]++;", "atomic_add"),
    "histogram": Case("b[a[i] % 5] = b[a[i] % 5] + 1;", "atomic_add"),
    "local_count": Case("__local int n; if (!l) n = 0; barrier(LOCAL);; n += l;", "atomic_add"),
    "one_place": Case("b[3] = i;", "if (get_global_id(0) == 0)"),
    "one_local": Case("__local int n;; n = l;", "if (get_local_id(0) == 0)"),
    "one_per_group": Case("if (!l) b[0] = g;", "of different groups"),
    "shift": Case("if (i < 63) a[i] = a[i + 1];", "second kernel"),
    "first_and_last": Case("if (i == 0) b[0] = 1;; if (i == 63) b[1] = b[0];", "work-items 0 and 63"),
    "global_sync": Case("b[i] = i + 1;; barrier(GLOBAL);; a[i] = b[63 - i];", "Barriers stop at the group"),
    "broadcast": Case("if (!i) b[0] = 7;; barrier(GLOBAL);; a[i] = b[0];", "second kernel"),
    "local_flag": Case("b[i] = i + 1;; barrier(LOCAL);; a[i] = b[i ^ 1];", "only the memory that its flags name"),
    "global_flag": Case("t[l] = i;; barrier(GLOBAL);; b[i] = t[l ^ 1];", "only the memory that its flags name"),
    "only_a_fence": Case("t[l] = i;; mem_fence(LOCAL);; b[i] = t[l ^ 1];", "Put barrier"),
    "atomic_then_read": Case("atomic_inc(b);; a[i] = b[0];", "atomically updates"),
    "clear_then_atomic": Case("t[l] = 0;; atomic_inc(&t[(l + 1) % 16]);", "Put barrier"),
    "last_group_no_fence": Case("if (!l) { b[g + 1] = g;; if (atomic_inc(b) == 3) a[0] = b[1] + b[4]; }", "`b["),
    "bytes_and_words": Case("if (i < 16) ((__global int *)c)[i] = 1;; if (i == 40) c[6] = 2;", "`c[6]`"),
    "field": Case("((__global Cell *)b)[i / 8].parts[1] = i;", "write-write"),
    "vectors_overlap": Case("if (i < 30) vstore4((int4)i, 0, b + 2 * i);", "write-write"),
    "helpers": Case("put(t + l / 2, load(a, i));", "write-write data race on `t`"),
    "chosen_array": Case("__global int *p = i & 1 ? a : b;; p[i / 4] = i;", "write-write"),
    "copy_not_awaited": Case(
        "event_t e = async_work_group_copy(t, a + 16 * g, 16, 0);; b[i] = t[l];; wait_group_events(1, &e);",
        "wait_group_events",
    ),
    "barrier_in_if": Case("if (l < 5) barrier(LOCAL);", "only 5 of 16"),
    "early_return": Case("if (i >= 60) return;; for (int s = 8; s; s /= 2) barrier(LOCAL);", "only 12 of 16"),
    "barrier_in_if_in_loop": Case("for (int s = 8; s; s /= 2) if (l < s) barrier(LOCAL);", "only 8 of 16"),
    "two_barriers": Case("if (a[i] & 1) barrier(LOCAL);; else barrier(LOCAL);", "others at another barrier"),
    "uneven_loop": Case("for (int k = l; k < 40; k += 16) { b[i]++;; barrier(LOCAL); }", "only 8 of 16"),
    "helper_in_if": Case("if (l) b[i] = total(t, 1);", "only 15 of 16"),
    "if_in_helper": Case("b[i] = 1;; sync_if(a[i] < 3);; b[i] = 2;", "only 3 of 16"),
    "after_helper": Case("b[i] = total(t, l);; if (l > 2) barrier(LOCAL);", "only 13 of 16"),
    "after_helper_in_condition": Case("if (total(t, l) > 0) b[i] = 1;; if (l < 2) barrier(LOCAL);", "only 2 of 16"),
    "copy_of_its_own": Case(
        "event_t e = async_work_group_copy(t, a + l, 16, 0); wait_group_events(1, &e);", "divergent copy"
    ),
    "copy_left_running": Case("async_work_group_copy(t, a, 16, 0);", "unfinished copy"),
    "unset_private": Case("int own[4]; for (int k = 0; k < 3; k++) own[a[k]] = k;; b[i] = own[l % 4];", "`own[3]`"),
    "unset": Case("if (l < 15) t[l] = l; barrier(LOCAL);; b[i] = t[15 - l];", "reads `t[15]`, which no work-item"),
    "unset_bins": Case("atomic_inc(&t[l / 2]); barrier(LOCAL);; b[i] = t[l / 2];", "uninitialised"),
    "unset_in_one_group": Case("__local int n; if (!l && g != 2) n = 1; barrier(LOCAL);; b[i] = n;", "reads `n`"),
}
RIGHT = {
    "map": Case("b[i] = a[i]; b[i] += a[63 - i]; b[i]++;"),
    "flip_with_barrier": Case("t[l] = a[i]; barrier(LOCAL); b[i] = t[15 - l];"),
    "reuse_with_barrier": Case(
        "for (int k = 0; k < 3; k++) { t[l] = k + i; barrier(LOCAL); b[i] += t[15 - l]; barrier(LOCAL); }"
    ),
    "tree_in_helper": Case("b[i] = total(t, a[i]) + 1; b[i] += total(t, l);"),
    "scan": Case(
        "t[l] = a[i]; for (int s = 1; s < 16; s *= 2) {"
        "barrier(LOCAL); int v = l >= s ? t[l - s] : 0; barrier(LOCAL); t[l] += v; } b[i] = t[l];"
    ),
    "halves": Case("t[l] = a[i]; barrier(LOCAL); if (l < 8) t[l] = t[8] + t[l + 8]; b[i] = t[l];"),
    "atomics": Case("atomic_add(b, i); atomic_max(b + 1 + i % 3, i);"),
    "local_histogram": Case(
        "t[l] = 0; barrier(LOCAL); atomic_inc(t + a[i] % 5); barrier(LOCAL); atomic_add(b + l, t[l]);"
    ),
    "tickets": Case("b[1 + atomic_inc(b) % 64] = 5;"),
    "one_writer": Case("__local int n; if (!l) n = g; barrier(LOCAL); b[i] = n;"),
    "global_barrier": Case("b[i] = i; barrier(GLOBAL); int v = b[i ^ 15]; barrier(LOCAL | GLOBAL); b[i] = v;"),
    "shared_reads": Case("b[i] = b[70] + b[71 + l];"),
    "bytes": Case("c[i] = i; c[64 + i] += c[i];"),
    "local_bytes": Case("__local uchar s[16]; s[l] = i; barrier(LOCAL); b[i] = s[15 - l];"),
    "fields": Case(
        "__global Cell *p = (__global Cell *)b + i / 4;"
        "switch (i % 4) { case 0: p->tag = 1; break; case 1: p->small = 2; break; default: p->parts[i & 1] = i; }"
    ),
    "padding": Case(
        "__local Cell s[16]; s[l].tag = 1; s[l].small = 2; s[l].parts[0] = s[l].parts[1] = i; barrier(LOCAL);"
        "Cell own = s[15 - l]; b[i] = own.parts[1];"
    ),
    "vectors": Case("if (i < 20) vstore3(vload3(i, a) + 1, i, a);"),
    "lanes": Case("__global int2 *v = (__global int2 *)b; v[i].y = i; v[i].x = v[i].y + 1;"),
    "stored_pointer": Case("__global int *p[2] = {a, b}; p[i & 1][i] = i;"),
    "copies": Case(
        "event_t e = async_work_group_copy(t, a + 16 * g, 16, 0); wait_group_events(1, &e);"
        "int v = t[15 - l]; barrier(LOCAL); t[l] = v; barrier(LOCAL);"
        "e = async_work_group_copy(b + 16 * g, t, 16, 0); wait_group_events(1, &e);"
    ),
    "whole_group_returns": Case("if (i >= 32) return; t[l] = i; barrier(LOCAL); b[i] = t[l ^ 1];"),
    "even_loop": Case("for (int k = l; k < 48; k += 16) { t[l] = k; barrier(LOCAL); b[i] += t[0]; barrier(LOCAL); }"),
    "skips_the_rest": Case("for (int k = 0; k < 3; k++) { barrier(LOCAL); if (l & 1) continue; b[i] += k; }"),
    "barrier_in_some_rounds": Case("for (int k = 0; k < 4; k++) { b[i] += k; if (a[16 * g] + k & 1) barrier(LOCAL); }"),
    "nested_rounds": Case("for (int k = 0; k < a[16 * g] % 4; k++) for (int j = 0; j < k; j++) barrier(LOCAL);"),
    "barrier_never_reached": Case("if (l < 5) { if (a[0]) barrier(LOCAL); b[i] = 1; } barrier(LOCAL); b[i] += 2;"),
    "until_settled": Case(
        "__local int again; t[l] = l; do { barrier(LOCAL); if (!l) again = 0; barrier(LOCAL);"
        "if (t[l]) { t[l] /= 2; atomic_or(&again, 1); b[i]++; } barrier(LOCAL); } while (again);"
    ),
    "helper_under_data": Case("if (a[16 * g] != 16) { if (l & 1) b[i] = 1; b[i] += total(t, l); } if (l < 3) b[i]++;"),
    "helper_in_condition": Case(
        "int v = l; while (total(t, v)) { v /= 2; if (!v) continue; b[i]++; } if (l > 7) b[i] += 10;"
    ),
    "helper_decides": Case("if (total(t, l) > 3 * l + 100) b[i] = 1; else if (l & 1) return; b[i] += 2;"),
    "helper_then_branches": Case(
        "for (int k = a[0]; k < 3; k++) { if (total(t, k) && l & 1) b[i] += 2; if (l > 9) continue; b[i]++; }"
    ),
    "helper_ends_loops": Case(
        "int v = l; do { v /= 2; if (v & 1) continue; b[i]++; } while (total(t, v));"
        "switch (a[16 * g] % 32) { case 0: barrier(LOCAL); if (l & 2) break; default: b[i] += 5; }"
    ),
    "helper_before_a_loop_that_forks": Case(
        "int v = total(t, l); for (int k = a[0]; k < 3; k++) { barrier(LOCAL); if (l & 1) b[i] += v; }"
        "if (a[16 * g] % 32) barrier(LOCAL);"
    ),
    "uniform_argument": Case("t[l] = i; sync_if(a[16 * g] >= 0); if (l & 1) b[i] = t[l - 1];"),
    "compare_and_swap": Case(
        "volatile __global int *p = b; int old; do old = *p; while (atomic_cmpxchg(p, old, old + i) != old);",
        differs="it takes the plain read, which the exchange tests, for a race",
    ),
    "last_group": Case(
        "__local int last; if (!l) { b[g + 1] = g + 1; mem_fence(GLOBAL); last = atomic_inc(b) == 3; } barrier(LOCAL);"
        "if (last && l < 4) a[l] = ((volatile __global int *)b)[l + 1];",
        differs="it does not know that a fence and an atomic order accesses",
    ),
}
CASES = WRONG | RIGHT


def source(name):
    return f"{HEADER}__kernel void {name}{START}\n" + CASES[name].body.replace(";;", ";\n") + "\n}"


def arrays():
    return np.arange(SIZE, dtype=np.int32), np.zeros(2 * SIZE, np.int32), np.zeros(2 * SIZE, np.uint8)


if __name__ == "__main__":
    import pyopencl as cl

    queue = cl.CommandQueue(cl.create_some_context(interactive=False))
    results = {}
    for name in CASES:
        print(f"\n=== {name}", file=sys.stderr, flush=True)
        program = cl.Program(queue.context, source(name)).build(["-cl-opt-disable"], cache_dir=False)
        buffers = [cl.Buffer(queue.context, cl.mem_flags.COPY_HOST_PTR, hostbuf=each) for each in arrays()]
        cl.Kernel(program, name)(queue, (SIZE,), (GROUP,), *buffers, cl.LocalMemory(4 * GROUP))
        for letter, array, buffer in zip("abc", arrays(), buffers, strict=True):
            cl.enqueue_copy(queue, array, buffer)
            results[f"{name} {letter}"] = array
    np.savez(sys.argv[1], **results)
