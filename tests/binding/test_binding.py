"""The Binding table, row by row, on every route that data can take."""

import numpy as np
import pandas as pd
import PIL.Image
import pyopencl as cl
import pyopencl.array
import pytest
import xarray
from pyopencl import cltypes
from support import ADD, kernel

import clmagic
from clmagic import BindingError
from clmagic.compiler.ctype import SCALARS

COPY = "__global const {0} *a, __global {0} *b", "b[i] = a[i];"


def copier(ctype):
    return kernel(COPY[0].format(ctype), COPY[1])


def doubler():
    return kernel("__global float *x", "x[i] *= 2;")


@pytest.fixture
def add():
    return clmagic.build(ADD).kernels["add"]


def test_const_goes_in_and_the_rest_in_and_out(device, guard, add):
    a, b, c = np.random.default_rng(0).random((3, 1000), dtype=np.float32)
    run = add.over(1000)(a, b, c=c)
    assert np.array_equal(c, a + b)
    assert (run.device, run.guarded) == (device, guard == "always")
    in_place = device.kind == "cpu" and clmagic.settings.zero_copy
    assert (run.bytes_in, run.bytes_out) == ((0, 0) if in_place else (12000, 4000))
    assert 0 < run.kernel < run.wall


def test_params_come_from_the_compiler(device):
    k = kernel(
        "__global const real *a, __constant int *t, OUT b, __local float4 *s, index n /* , int no */",
        "",
        "typedef float real; typedef unsigned short index;\n#define OUT __global real *restrict",
    )
    assert [(p.name, p.kind, p.const, p.dtype) for p in k.params] == [
        ("a", "array", True, np.float32),
        ("t", "array", True, np.int32),
        ("b", "array", False, np.float32),
        ("s", "local", False, cltypes.float4),
        ("n", "value", True, np.uint16),
    ]


def test_every_scalar_type_takes_its_extremes(device):
    names = [name for name in SCALARS if name not in ("half", "bool")]
    k = kernel(
        ", ".join(f"{name} v_{name}, __global {name} *o_{name}" for name in names),
        " ".join(f"*o_{name} = v_{name};" for name in names),
    )
    for end in ("min", "max"):
        outs = [np.zeros(1, SCALARS[name]) for name in names]
        values = [getattr((np.finfo if out.dtype.kind == "f" else np.iinfo)(out.dtype), end) for out in outs]
        k.over(1)(*(each for pair in zip(values, outs, strict=True) for each in pair))
        assert [out[0] for out in outs] == values


@pytest.mark.parametrize(
    ("ctype", "value", "words"),
    [
        ("int", 2**31, "-2147483648 to 2147483647"),
        ("int", 2.5, "whole numbers"),
        ("int", float("nan"), "whole numbers"),
        ("int", 10**5000, "bits"),
        ("int", np.arange(3), "declare it `__global int \\*`"),
        ("int", "3", "real number"),
        ("uint", -1, "0 to 4294967295"),
        ("float", 1e39, "3.403e\\+38"),
        ("float", 1j, "real number"),
        ("float4", (1, 2, 3), "tuple of 4"),
        ("float4", 1.0, "tuple of 4"),
    ],
    ids=lambda each: each if isinstance(each, str) else type(each).__name__,
)
def test_a_scalar_that_does_not_fit_is_refused(ctype, value, words):
    with pytest.raises(BindingError, match=words):
        kernel(f"{ctype} n", "").over(1)(value)


def test_numbers_and_tuples_take_the_declared_type(device):
    k = kernel("float f, int n, float3 v, float2 z, __global float *o", "*o = f + n + v.x + v.z + z.y;")
    out = np.zeros(1, np.float32)
    k.over(1)(1, 2.0, (4, 0, np.float64(8)), 16j, out)
    assert out[0] == 31
    k.over(1)(np.array(0.5), True, cltypes.make_float3(1, 0, 2), np.array([0, 4]), out)
    assert out[0] == 8.5


def test_local_memory_is_counted_in_elements_and_held_against_the_limit(device, guard):
    k = kernel(
        "__global int *x, __local int *t",
        "int l = get_local_id(0); t[l] = x[i]; barrier(CLK_LOCAL_MEM_FENCE); x[i] = t[7 - l];",
    )
    x = np.arange(16, dtype=np.int32)
    k.over(16, local=8)(x, 8)
    assert np.array_equal(x, np.arange(16).reshape(2, 8)[:, ::-1].ravel())
    k.over(16, local=8)(x, cl.LocalMemory(32))
    assert np.array_equal(x, np.arange(16))
    with pytest.raises(clmagic.LaunchError, match=f"{device.local_memory + 4:,} bytes.*{device.local_memory:,}"):
        k.over(16, local=8)(x, device.local_memory // 4 + 1)
    with pytest.raises(BindingError, match="number of elements"):
        k.over(16, local=8)(x, x)


@pytest.mark.parametrize(
    ("ctype", "given"),
    [
        ("float", np.array([0.5, -np.inf, 3])),
        ("float", np.array([1, -2, 3])),
        ("float", [1, 2.5, 3]),
        ("float", range(3)),
        ("float", pd.Series([1.0, 2.0, 3.0])),
        ("int", (1, -(2**31), 3)),
        ("int", np.array([True, False, True])),
        ("uchar", np.array([0, 255, 3])),
    ],
)
def test_inputs_are_converted_with_a_note(ctype, given, capsys):
    out = np.zeros(3, SCALARS[ctype])
    run = copier(ctype).over(3)(given, out)
    assert out.tolist() == list(given)
    assert "`a` was converted from" in run.notes[0]
    assert run.notes[0] in capsys.readouterr().err


@pytest.mark.parametrize(
    ("ctype", "given", "words"),
    [
        ("int", np.array([1.0]), "astype"),
        ("int", np.array([2**31]), "holds 2147483648"),
        ("uchar", np.array([-1]), "holds -1"),
        ("float", np.array([np.nan, 1e300]), "holds 1e\\+300"),
        ("float", np.array([1j]), "double2"),
        ("float", np.array(["1"]), "numbers"),
        ("float", np.array([1], "M8[s]"), "numbers"),
        ("float", [[1], [1, 2]], "cannot make an array"),
        ("float", np.ma.array([1.0], mask=[True]), "mask"),
        ("float", 1.0, "without the `\\*`"),
        ("float", {}, "NumPy array"),
        ("float", np.zeros(1, cltypes.float4), "float32x4"),
    ],
)
def test_other_inputs_are_refused(ctype, given, words):
    with pytest.raises(BindingError, match=words):
        copier(ctype).over(1)(given, np.zeros(1, SCALARS[ctype]))


def test_a_written_array_of_another_dtype_is_refused(add):
    a, c = np.ones(4, np.float32), np.ones(4)
    with pytest.raises(BindingError) as caught:
        add.over(4)(a, a, c)
    assert str(caught.value) == (
        "`c` is float64, but `add` writes it as `__global float *c` (float32).\n"
        "Convert it first:  c = c.astype(np.float32)\n"
        "If the kernel only reads it, declare it `const`, or give `-i c` (`inputs=` in Python), "
        "and it is converted for you."
    )
    assert (c == 1).all()


@pytest.mark.parametrize("given", [[1.0], pd.Series([1], dtype="f4"), np.broadcast_to(np.float32(1), (1,))])
def test_writing_to_what_cannot_receive_results_is_refused(given):
    with pytest.raises(BindingError, match="`const`"):
        doubler().over(1)(given)


LAYOUTS = {
    "slice": lambda base: base[1:, ::2],
    "transpose": lambda base: base.T,
    "reversed": lambda base: base[::-1, ::-1],
    "fortran": np.asfortranarray,
    "big-endian": lambda base: base.astype(">f4"),
    "unaligned": lambda base: np.frombuffer(bytearray(b"." + base.tobytes()), "f4", offset=1),
    "0-d": lambda base: base[1, 1, ...],
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_the_kernel_sees_the_ravelled_array_and_results_go_back_through_the_view(device, guard, layout):
    base = np.arange(24, dtype=np.float32).reshape(4, 6)
    expected_base = base.copy()
    view, expected = LAYOUTS[layout](base), LAYOUTS[layout](expected_base)
    kernel("__global float *x", "x[i] += 100 * (i + 1);").over(view.size)(view)
    expected += 100 * np.arange(1, view.size + 1).reshape(view.shape)
    assert np.array_equal(view, expected)
    assert np.array_equal(base, expected_base)


def test_vector_casts_work_on_data_of_any_alignment(guard):
    k = kernel("__global float *x, __global float8 *y", "((__global float16 *)x)[i] += 1; y[i] += 1;")
    for shift in range(1, 5):
        x, y = np.zeros(70, np.float32)[shift:][:64], np.zeros(40, np.float32)[shift:][:32]
        k.over(4)(x, y)
        assert (x == 1).all() and (y == 1).all()


def test_an_unreversed_shape_gets_a_note():
    k, image = (
        kernel("__global float *x", "x[get_global_id(1) * get_global_size(0) + i] = 1;"),
        np.zeros((4, 6), np.float32),
    )
    assert "x.shape[::-1]" in k.over(image.shape)(image).notes[0]
    assert not k.over(image.shape[::-1])(image).notes


@pytest.mark.parametrize(
    ("ctype", "make"),
    [
        ("float4", lambda: np.arange(8, dtype="f4").reshape(2, 4)),
        ("float4", lambda: np.arange(8, dtype="f4")),
        ("float4", lambda: np.arange(8, dtype="f4").view(cltypes.float4)),
        ("float3", lambda: np.arange(6, dtype="f4").reshape(2, 3)),
        ("float3", lambda: np.array([(1, 2, 3, 0), (4, 5, 6, 0)], cltypes.float3)),
        ("float2", lambda: np.array([1 + 2j, 3 + 4j], "c8")),
        ("uchar", lambda: np.array([True, True])),
    ],
)
def test_vectors(device, guard, ctype, make):
    a = make()
    for wrap in (np.asarray, clmagic.ClArray, lambda x: clmagic.ClArray(x, fast=True)):
        b = wrap(np.zeros_like(a))
        assert not copier(ctype).over(2)(wrap(a), b).notes
        assert np.asarray(b).tolist() == a.tolist()


def test_a_written_bool_array_holds_only_true_and_false(device):
    flags = np.zeros(3, bool)
    kernel("__global char *x", "x[i] = i;").over(3)(flags)
    assert flags.view(np.uint8).tolist() == [0, 1, 1]


def test_half_arrays(device):
    x = np.array([1.5, -2], np.float16)
    kernel("__global half *x", "vstore_half(2 * vload_half(i, x), i, x);").over(2)(x)
    assert x.tolist() == [3, -4]


@pytest.mark.parametrize(("ctype", "shape"), [("float4", (4, 3)), ("float4", (6,)), ("float3", (12,))])
def test_a_shape_that_is_no_array_of_vectors_is_refused(ctype, shape):
    with pytest.raises(BindingError, match="last axis"):
        copier(ctype).over(1)(np.zeros(shape, "f4"), np.zeros(shape, "f4"))


def test_a_pointer_to_arrays(device):
    x = np.zeros((2, 4), np.float32)
    kernel("__global float (*x)[4]", "x[i][3] = i + 1;").over(2)(x)
    assert x.tolist() == [[0, 0, 0, 1], [0, 0, 0, 2]]


def test_one_array_bound_twice_is_one_buffer(device, guard):
    k = kernel("__global float *a, __global float *b", "a[i] += 1; b[i] *= 10;")
    x = np.ones((2, 4), np.float32)
    k.over(8)(x, x.reshape(-1))
    k.over(4)(x[:, ::2], x[:, ::2])
    k.over(8)(clmagic.ClArray(x), x)
    assert x.tolist() == [[2110, 210, 2110, 210]] * 2


def test_views_that_partly_overlap_are_refused_if_either_is_written(add):
    x, out = np.arange(9, dtype=np.float32), np.zeros(8, np.float32)
    add.over(8)(x[1:], x[:-1], out)
    assert out.tolist() == list(range(1, 17, 2))
    add.over(4)(x[0:8:2], x[0:8:2], x[1:8:2])
    assert x[1:8:2].tolist() == [0, 4, 8, 12]
    square = np.zeros((3, 3), np.float32)
    for arguments in ((x[1:], out, x[:-1]), (x[:-1], x[1:], x[:-1]), (square.T, x, square)):
        with pytest.raises(BindingError, match="overlap"):
            add.over(8)(*arguments)


def test_an_input_only_array_never_changes(device, guard):
    k = kernel("__global float *a, __global float *b", "a[i] += 1; b[i] = a[i];")
    for a in (np.ones(4, np.float32), clmagic.ClArray(np.ones(4, np.float32), fast=True), [1, 1, 1, 1]):
        b = np.zeros(4, np.float32)
        k.over(4, inputs="a")(a, b)
        assert (np.asarray(a).tolist(), b.tolist()) == ([1] * 4, [2] * 4)


def test_empty_arrays_bind_and_an_empty_range_runs_nothing(device, guard):
    k, x = kernel("__global float *none, __global float *x", "x[i] = 1;"), np.zeros(2, np.float32)
    assert "did not run" in k.over(0)(x[:0], x).notes[0]
    assert not x.any()
    k.over(2)(np.zeros(0, np.float32), x)
    assert x.all()


@pytest.mark.parametrize(
    ("args", "named", "words"),
    [
        ((1, 2), {}, "not given `c`"),
        ((1, 2, 3, 4), {}, "given 4"),
        ((1, 2), {"cc": 3}, "Did you mean `c`"),
        ((1, 2, 3), {"a": 1}, "`a` twice"),
    ],
)
def test_wrong_argument_lists(add, args, named, words):
    with pytest.raises(BindingError, match=words):
        add.over(1)(*args, **named)


def test_pyopencl_objects_pass_through(device, add):
    queue = clmagic.current().queue
    host = np.arange(1024, dtype=np.float32)
    a = pyopencl.array.to_device(queue, host)
    b = cl.Buffer(queue.context, cl.mem_flags.COPY_HOST_PTR, hostbuf=host)
    c = pyopencl.array.zeros(queue, 1024, np.float32)
    run = add.over(512)(a[512:], b, c[256:768])
    assert (run.bytes_in, run.bytes_out, run.notes) == (0, 0, ())
    expected = np.r_[np.zeros(256), host[512:] + host[:512], np.zeros(256)]
    assert np.array_equal(c.get(), expected)
    with pytest.raises(clmagic.KernelFault, match=r"read `a\[512\]`"):
        add.over(513)(a[512:], b, c)
    assert np.array_equal(c.get(), expected)
    for bad, words in ((a.astype(np.int32), "int32"), (a[::2], "contiguous"), (a[1:], "4 bytes into")):
        with pytest.raises(BindingError, match=words):
            add.over(8)(bad, b, c)


def test_a_pyopencl_context_or_queue_can_be_brought(device, add):
    context = cl.Context([device.cl])  # On Intel's runtime, a queue does not keep its context alive.
    queue = cl.CommandQueue(context)
    a = pyopencl.array.arange(queue, 8, dtype=np.float32)
    with pytest.raises(BindingError, match="clmagic.use\\(queue\\)"):
        add.over(8)(a, a, a)
    for selector in (queue, queue.context):
        assert clmagic.use(selector).context == queue.context
        add.over(8)(a, a, a)
    assert a.get().tolist() == list(range(0, 32, 4))


def test_an_array_past_the_largest_allocation_is_refused_untouched(device, add):
    huge = np.broadcast_to(np.float32(0), (device.max_allocation // 4 + 1,))
    with pytest.raises(BindingError, match="largest allocation"):
        add.over(1)(huge, huge, np.zeros(1, np.float32))
    with pytest.raises(BindingError, match="__global const"):
        kernel("__constant float *t", "").over(1)(huge[: device.constant_memory])


def test_views_whose_overlap_is_too_hard_to_decide_are_refused():
    base = np.zeros(200_000_000, np.int8)  # never touched
    a = np.lib.stride_tricks.as_strided(base, (1049, 1049, 1049), (36674, 61119, 85569))
    c = np.lib.stride_tricks.as_strided(base[64023025:], (1049, 1049), (12223, 12224))
    with pytest.raises(RuntimeError, match="max_work"):
        np.shares_memory(a, c, max_work=100_000)
    with pytest.raises(BindingError, match="overlap"):
        kernel("__global const char *a, __global char *c", "").over(1)(a, c)


def test_none_is_a_null_pointer(device, guard):
    k, out = kernel("__global const float *w, __global float *out", "out[i] = w ? w[i] : 7;"), np.zeros(2, "f4")
    for given, expected in ((None, [7, 7]), (None, [7, 7]), (np.float32([1, 2]), [1, 2]), (None, [7, 7])):
        k.over(2)(given, out)
        assert out.tolist() == expected


def test_using_a_null_pointer_is_a_fault():
    with pytest.raises(clmagic.KernelFault, match=r"read `a\[0\]`, but `a` is None"):
        copier("float").over(1)(None, np.zeros(1, "f4"))


@pytest.mark.parametrize("kind", [bytes, bytearray, memoryview])
def test_bytes_are_not_taken_for_wider_numbers(kind):
    raw, out = kind(np.float32([1.5, 2.5]).tobytes()), np.zeros(2, "f4")
    with pytest.raises(BindingError, match=r"a = np.frombuffer\(a, np.float32\)"):
        copier("float").over(2)(raw, out)
    copier("uchar").over(8)(raw, out.view("u1"))
    assert out.tolist() == [1.5, 2.5]


PAIR = "typedef struct { float x, y; } pair;"


@pytest.mark.parametrize(
    ("ctype", "b"),
    [
        ("pair", np.zeros(4, "f4")),
        ("pair", np.zeros((2, 2), "f4")),
        ("pair", np.zeros(16, "u1")),
        ("pair", np.zeros(2, "f4,f4")),
        ("char", np.zeros(2, "u1")),
        ("float", np.zeros(2, "f4").view("u1")),
    ],
)
def test_the_right_bytes_under_another_dtype_get_the_view_to_type(ctype, b):
    launch = kernel(f"__global {ctype} *b", "((__global char *)b)[0] = 9;", PAIR).over(1)
    with pytest.raises(BindingError) as caught:
        launch(b)
    assert "astype" not in str(caught.value)
    names = {"b": b, "np": np}
    exec(str(caught.value).rpartition(":  ")[2], names)
    launch(names["b"])
    assert b.view("u1").flat[0] == 9


def test_a_view_of_floats_as_bytes_is_not_converted_byte_by_byte():
    with pytest.raises(BindingError, match=r"a.view\(np.float32\)"):
        copier("float").over(2)(np.ones(2, "f4").view("u1"), np.zeros(2, "f4"))


@pytest.mark.parametrize("a", [np.zeros(2), np.broadcast_to(np.float32(0), 2)], ids=["float64", "read-only"])
def test_an_input_without_const_is_told_of_dash_i_and_of_no_write(a):
    k = kernel("__global float *a, __global float *b", "b[i] = a[i] + 1;")
    with pytest.raises(BindingError, match=r"(?s)`k` takes it as.*`-i a`"):
        k.over(2)(a, b := np.zeros(2, "f4"))
    k.over(2, inputs="a")(a, b)
    assert b.tolist() == [1, 1]


def test_complex_numbers_suit_cfloat_t_and_float2(shell):
    shell.set(z=np.complex64([1 + 2j, 3 - 1j]), by=2j)
    shell.run(
        "%%cl -g 2 -o w[z] --expect w=z*by\n#include <pyopencl-complex.h>\n"
        "__kernel void k(__global const cfloat_t *z, __global cfloat_t *w, cfloat_t by) {"
        " w[get_global_id(0)] = cfloat_mul(z[get_global_id(0)], by); }"
    )
    assert shell["w"].dtype == np.complex64
    cell = "%%cl -g 2 -o w[z] --expect w={}\n__kernel void k(__global const float2 *z, __global float2 *w) {{ {} }}"
    body = "w[get_global_id(0)] = z[get_global_id(0)];"
    shell.run(cell.format("z", body))
    assert (shell["w"].dtype, shell["w"].shape) == (np.float32, (2, 2))
    with pytest.raises(clmagic.MismatchError, match="differs in 2 of 2"):
        shell.run(cell.format("z.conj()", body))


class Tensor:
    """All that a library must offer to speak DLPack."""

    def __init__(self, array):
        self.shape, self.__dlpack__, self.__dlpack_device__ = array.shape, array.__dlpack__, array.__dlpack_device__


def test_other_libraries_arrays_are_inputs_outputs_and_scalars(device):
    scale = kernel("__global const uchar *a, __global float *b, float by", "b[i] = a[i] * by;").over(4)
    pixels = np.uint8([[1, 2], [3, 4]])
    labelled = xarray.DataArray(np.zeros(4, "f4"))
    scale(PIL.Image.fromarray(pixels), labelled, xarray.DataArray(2.0))
    assert labelled.values.tolist() == [2, 4, 6, 8]
    out = np.zeros(4, "f4")
    scale(Tensor(pixels), Tensor(out), Tensor(np.array(3.0)))
    assert out.tolist() == [3, 6, 9, 12]


def test_an_array_that_lends_only_a_copy_cannot_be_an_output():
    class Copying:
        def __array__(self, dtype=None, copy=None):
            return np.zeros(2, "f4")

    with pytest.raises(BindingError, match="cannot receive results"):
        copier("float").over(2)(np.ones(2, "f4"), Copying())


def test_a_clarray_speaks_dlpack_both_ways():
    base = np.zeros(2, "f4")
    shared, fast = clmagic.ClArray(Tensor(base)), clmagic.ClArray.zeros(2)
    for x in (shared, fast):
        copier("float").over(2)(np.float32([1, 2]), x)
        assert np.from_dlpack(x).tolist() == [1, 2]
    assert np.shares_memory(np.from_dlpack(shared), base)


def test_a_range_with_a_dimension_that_the_kernel_ignores_gets_a_warning(shell):
    shell.set(m=np.zeros((8, 8), "f4"))
    cell = "%%cl -g {}\n__kernel void k(__global float *m) {{ m[get_global_id(0)] = 1; }}"
    assert "line 2: warning: the range (8, 8) has 2 dimensions" in shell.run(cell.format("m.shape")).text
    assert "never asks" in shell["k"].over((8, 8))(shell["m"]).notes[0]
    assert "no warnings" in shell.run(cell.format("m.size")).text + shell.run(cell.format("8,1")).text


@pytest.mark.parametrize(("dtype", "fix"), [("u1", "Declare it unsigned"), ("i4", "Declare a wider type")])
def test_bytes_that_do_not_fit_a_char(dtype, fix):
    with pytest.raises(clmagic.BindingError, match=fix):
        kernel("__global const char *data", "").over(1)(np.array([255], dtype))
