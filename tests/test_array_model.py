"""ClArray against a plain NumPy model of a host copy and a device copy."""

import numpy as np
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, precondition, rule, run_state_machine_as_test

import clmagic

SOURCE = """
__kernel void advance(__global int *x, int k) { int i = get_global_id(0); x[i] = x[i] % 1000 * 3 + k; }
__kernel void look(__global const int *x, __global int *seen) { int i = get_global_id(0); seen[i] = x[i]; }
"""
values = st.integers(0, 99)
fractions = st.floats(0, 1)


class Machine(RuleBasedStateMachine):
    @initialize(fast=st.booleans(), copy_in=st.booleans(), copy_out=st.booleans(), blank=st.booleans())
    def start(self, fast, copy_in, copy_out, blank):
        self.host, self.device = np.arange(12, dtype=np.int32) * (not blank), None
        flags = {"copy_in": copy_in, "copy_out": copy_out, "per_item": 1}
        self.x = (
            clmagic.ClArray.zeros(12, "i4", **flags) if blank else clmagic.ClArray(self.host.copy(), fast=fast, **flags)
        )

    def settle(self):
        if self.device is not None and self.x.fast and self.x.copy_in:
            self.device = self.host.copy()

    def span(self, a, b):
        return slice(*sorted(round(f * self.host.size) for f in (a, b)))

    def copy_in(self):
        if self.x.copy_in or self.device is None:
            self.device = self.host.copy()

    @rule(
        k=values,
        times=st.integers(1, 3),
        guard=st.sampled_from(["never", "never", "always"]),
        chunks=st.sampled_from([1, 1, 3]),
        whole=st.booleans(),
    )
    def launch(self, k, times, guard, chunks, whole):
        n = self.host.size if whole else self.host.size // 2
        launch = self.kernels["advance"].over(n, local=1, guard=guard, pipeline=chunks)
        for _ in range(times):
            launch(self.x, k)
            self.copy_in()
            self.device[:n] = self.device[:n] % 1000 * 3 + k
            if self.x.copy_out or self.x.fast:
                self.host = self.device.copy()

    @rule(guard=st.sampled_from(["never", "always"]))
    def look_on_the_device(self, guard):
        seen = np.zeros_like(self.host)
        self.kernels["look"].over(seen.size, local=1, guard=guard)(self.x, clmagic.ClArray(seen, per_item=1))
        self.copy_in()
        assert np.array_equal(seen, self.device)

    @rule(a=fractions, b=fractions)
    def look_on_the_host(self, a, b):
        assert np.array_equal(self.x[self.span(a, b)], self.host[self.span(a, b)])

    @rule(a=fractions, b=fractions, value=values, how=st.sampled_from(["index", "stride", "add", "block", "copy"]))
    def write(self, a, b, value, how):
        span = self.span(a, b)
        span = slice(span.start, span.stop, 2) if how == "stride" else span
        if how == "block":
            with self.x.host() as view:
                view[span] = value
        elif how == "copy":
            self.x.copy_from(np.full(span.stop - span.start, value), span.start)
        elif how == "add":
            self.x[span] += value
        else:
            self.x[span] = value
        self.host[span] = value + self.host[span] * (how == "add")
        self.settle()

    @rule(flag=st.sampled_from(["fast", "copy_in", "copy_out"]))
    def flip(self, flag):
        setattr(self.x, flag, not getattr(self.x, flag))
        self.settle()

    @rule(n=st.sampled_from([4, 12, 20]))
    def resize(self, n):
        self.x.resize(n)
        self.host = np.r_[self.host, np.zeros(n, "i4")][:n]
        self.device = None if self.device is None else np.r_[self.device, np.zeros(n, "i4")][:n]

    @rule(a=fractions, b=fractions, blocking=st.booleans())
    def upload(self, a, b, blocking):
        span = self.span(a, b)
        self.x.upload(span.start, span.stop - span.start, blocking=blocking)
        if self.device is None:
            self.device = self.host.copy()
        self.device[span] = self.host[span]

    @rule(a=fractions, b=fractions, blocking=st.booleans())
    def download(self, a, b, blocking):
        span = self.span(a, b)
        self.x.download(span.start, span.stop - span.start, blocking=blocking)
        if self.device is not None:
            self.host[span] = self.device[span]

    @precondition(lambda self: len(self.choices) > 1)
    @rule(data=st.data())
    def change_device(self, data):
        clmagic.use(data.draw(st.sampled_from(self.choices)))

    def teardown(self):
        clmagic.use(self.choices[0])
        if hasattr(self, "x"):
            self.look_on_the_host(0, 1)
            self.look_on_the_device("never")


def test_a_clarray_behaves_as_its_model(device, cpus):
    Machine.kernels = clmagic.build(SOURCE).kernels
    Machine.choices = [device, cpus[1], [device, cpus[1]]]
    run_state_machine_as_test(Machine, settings=settings(max_examples=120, stateful_step_count=25))
