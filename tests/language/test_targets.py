"""Which arrays a pointer may lead into. The checker gives shadow memory to those only, so none may be left out."""

import pytest
from reading import kernel_text, parsed

from clmagic.language.analysis.pointers import Targets

HELPERS = """typedef union { ulong bits; __global int *p; } Either;
__global int *second(__global int *one, __global int *other) { return other; }
int again(int depth) { return depth ? again(depth - 1) : 0; }"""


@pytest.mark.parametrize(
    ("body", "names"),
    [
        ("p = a + i;", "a"),
        ("p = a; p = &b[3];", "b"),
        ("p = n ? a : b;", "ab"),
        ("p = second(a, b);", "b"),
        ("p = a; __global int *q = b; while (n--) { p = q; q = c; }", "abc"),
        ("__global int *both[2] = {a, c}; p = both[n];", "ac"),
        ("Either e; e.p = a; if (n) e.bits = (ulong)b; p = e.p;", "ab"),
        ("p = (__global int *)(ulong)n;", "abc"),
        ("p = ((__global Either *)a)->p;", "abc"),
        ("p = a; n = again(n);", "abc"),
    ],
)
def test_the_arrays_behind_a_pointer(body, names):
    params = "__global int *a, __global int *b, __global int *c, __local int *t, int n"
    kernel = parsed(kernel_text(params, f"__global int *p; {body} *p = 1;", HELPERS)).kernels["k"]
    pointer = [node for node in kernel.walk() if node.kind == "name" and node.name == "p"][-1]
    assert "".join(array.name for array in Targets(kernel).of(pointer, "global")) == names


def test_a_parameter_is_itself_even_in_a_kernel_that_is_too_hard_to_follow():
    kernel = parsed(kernel_text("__global int *a, __global int *b", "*a = again(3);", HELPERS)).kernels["k"]
    (pointer,) = [node for node in kernel.walk() if node.kind == "name" and node.name == "a"]
    assert [array.name for array in Targets(kernel).of(pointer, "global")] == ["a"]
