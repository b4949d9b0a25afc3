"""Random kernels of loops, branches, jumps and barriers, each with a Python twin that runs a group in step."""

import random

import numpy as np

GROUP, GROUPS = 8, 2
HEAD = """uint pass_on(__local uint *t, uint v) {
    int l = get_local_id(0);
    t[l] = v; barrier(CLK_LOCAL_MEM_FENCE); v += t[(l + 3) % 8]; barrier(CLK_LOCAL_MEM_FENCE);
    return v;
}
__kernel void k(__global const int *a, __global uint *out, int n) {
    __local uint t[8];
    int l = get_local_id(0), i = get_global_id(0), u = a[get_group_id(0)];
    uint v = i;
"""
_BARRIER = "barrier(CLK_LOCAL_MEM_FENCE);"
DATA, N = [2, 3], 2


class Program:
    """`source` is OpenCL C. If it `may_diverge`, a barrier can stand where only some work-items go."""

    def __init__(self, seed, may_diverge=False):
        self._random, self._may_diverge, self._names = random.Random(seed), may_diverge, 0
        c, python = zip(*self._block(0, [], True, False, 3), strict=True)
        self.source = HEAD + "\n".join(c) + "\nout[i] = v;\n}"
        self._twin = "\n".join(["def item(l, i, u, n, t, out):", "    v = i", *python, "    out[i] = v", "    yield 0"])

    def _block(self, depth, counters, together, may_jump, count):
        return [line for _ in range(count) for line in self._statement(depth, counters, together, may_jump)]

    def _statement(self, depth, counters, together, may_jump):
        pick, pad = self._random.choice, "    " * (depth + 1)
        name = self._names = self._names + 1
        alike, unlike = pick(["u", "n", *counters]), pick(["l", "i"])
        kinds = ["sum"] + ["barrier", "exchange", "helper"] * (together or self._may_diverge)
        kinds += ["if", "if", "for", "for", "do"] * (depth < 3) + ["jump"] * may_jump + ["return"] * (0 < depth < 3)
        kind, shared = pick(kinds), self._random.random() < 0.7
        if kind in ("jump", "return"):
            if not (together or self._may_diverge):
                kind = "sum"
            shared = shared or not self._may_diverge
        value = alike if shared else unlike
        test = f"({value} + {name}) % {pick([2, 3])} == 0"

        def inside(*more, jumps=may_jump):
            return self._block(depth + 1, [*counters, *more], together and shared, jumps, pick([1, 2]))

        if kind == "sum":
            return [(f"v = v * 3 + {value};", f"{pad}v = (v * 3 + {value}) % 2**32")]
        if kind == "barrier":
            return [(_BARRIER, f"{pad}yield {name}")]
        if kind in ("exchange", "helper"):
            own = f"t[l] = v; {_BARRIER} v += t[(l + 3) % 8]; {_BARRIER}"
            twin = f"{pad}t[l] = v; yield {name}; v = (v + t[(l + 3) % 8]) % 2**32; yield -{name}"
            return [(own if kind == "exchange" else "v = pass_on(t, v);", twin)]
        if kind == "jump":
            word = pick(["break", "continue"])
            return [(f"if ({test}) {word};", f"{pad}if {test}: {word}")]
        if kind == "return":
            return [(f"if ({test}) {{ out[i] = v; return; }}", f"{pad}if {test}: out[i] = v; yield 0")]
        if kind == "if":
            other = [("} else {", f"{pad}else:"), *inside()] if pick([0, 1]) else []
            return [(f"if ({test}) {{", f"{pad}if {test}:"), *inside(), *other, ("}", "")]
        k, end = f"k{name}", pick(["2", f"{value} % 3"])
        body = inside(*[k] * (together and shared), jumps=True)
        if kind == "for":
            return [(f"for (int {k} = 0; {k} < {end}; {k}++) {{", f"{pad}for {k} in range({end}):"), *body, ("}", "")]
        start = (f"int {k} = 0; do {{", f"{pad}for {k} in range(max({end}, 1)):")
        return [start, *body, (f"}} while (++{k} < {end});", "")]

    def expected(self):
        """The kernel's `out`, or None if a group parts at a barrier."""
        exec(self._twin, names := {})
        out = [0] * (GROUP * GROUPS)
        for group in range(GROUPS):
            t = [0] * GROUP
            items = [names["item"](own, group * GROUP + own, DATA[group], N, t, out) for own in range(GROUP)]
            while (places := {next(item) for item in items}) != {0}:
                if len(places) > 1:
                    return None
        return out

    @staticmethod
    def arguments():
        return np.array(DATA, np.int32), np.zeros(GROUP * GROUPS, np.uint32), N
