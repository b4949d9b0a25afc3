import numpy as np
import pytest
from pyopencl import cltypes
from support import kernel

import clmagic
from clmagic import BindingError

BODY = "typedef struct { char tag; float3 at; struct { short lo; double hi; } range; int ids[3]; } body;"
PACKED = np.dtype([("tag", "i1"), ("at", "f4", 3), ("range", [("lo", "i2"), ("hi", "f8")]), ("ids", "i4", 3)])


def mover():
    return kernel("__global body *b", "b[i].at.z += b[i].tag; b[i].range.hi += b[i].range.lo; b[i].ids[2] = i;", BODY)


def test_the_program_gives_the_devices_layout(device):
    program = mover().program
    dtype = program.dtype("body")
    assert (dtype.itemsize, [dtype.fields[name][1] for name in dtype.names]) == (64, [0, 16, 32, 48])
    with pytest.raises(BindingError, match="Did you mean `body`"):
        program.dtype("bodi")


def test_a_type_that_no_kernel_takes_has_a_dtype_too():
    program = clmagic.build("struct node { int key; uchar4 colour; }; typedef double real;")
    assert (program.dtype("node").itemsize, program.dtype("struct node").names) == (8, ("key", "colour"))
    assert program.dtype("real") == np.float64


@pytest.mark.parametrize("layout", ["device", "packed", "reordered", "fast"])
def test_structured_arrays_are_repacked(device, guard, layout):
    k = mover()
    dtype = {"device": k.program.dtype("body"), "reordered": np.dtype(PACKED.descr[::-1])}.get(layout, PACKED)
    bodies = np.zeros(5, dtype)
    bodies["tag"], bodies["range"]["lo"], bodies["at"] = 3, -7, (1, 2, 4)
    given = clmagic.ClArray(bodies, fast=True) if layout == "fast" else bodies
    k.over(5)(given)
    result = np.asarray(given)
    assert result["at"].tolist() == [[1, 2, 7]] * 5
    assert (result["range"]["hi"] == -7).all()
    assert result["ids"][:, 2].tolist() == list(range(5))


def test_a_656_byte_struct_whose_numpy_twin_has_652(device, guard):
    twin = np.dtype([("rows", cltypes.float4, 40), ("a", "i4"), ("b", "i4"), ("c", "f4")])
    k = kernel(
        "__global big *s",
        "s[i].c = s[i].rows[39].w + s[i].b;",
        "typedef struct { float4 rows[40]; int a, b; float c; } big;",
    )
    assert (twin.itemsize, k.params[0].dtype.itemsize) == (652, 656)
    data = np.zeros(9, twin)
    data["rows"]["w"][:, 39], data["b"] = np.arange(9), 100
    k.over(9)(data)
    assert data["c"].tolist() == list(range(100, 109))


def test_structs_by_value(device, guard):
    k = kernel("body b, __global double *o", "*o = b.tag + b.at.y + b.range.hi + b.ids[2];", BODY)
    out, record = np.zeros(1), np.array([(1, (0, 2, 0), (0, 4), (0, 0, 8))], PACKED)
    for value in (record, record[0], {"tag": 1, "at": (0, 2, 0), "range": {"lo": 0, "hi": 4}, "ids": [0, 0, 8]}):
        out[0] = 0
        k.over(1)(value, out)
        assert out[0] == 15
    for value, words in (({"tag": 1}, "needs `at`"), ({"tig": 1}, "no field `tig`"), (3, "Give a dict")):
        with pytest.raises(BindingError, match=words):
            k.over(1)(value, out)


@pytest.mark.parametrize(
    ("dtype", "words"),
    [
        (np.float32, "is float32"),
        (PACKED.descr[:3], "has the fields `tag`, `at`, `range`, but"),
        ([*PACKED.descr[:3], ("ids", "f4", 3)], "`ids` of `b` is float32\\[3\\].*int32\\[3\\]"),
        ([*PACKED.descr[:3], ("ids", "i4", 2)], "int32\\[2\\]"),
        ([*PACKED.descr[:2], ("range", [("lo", "i2"), ("hi", "f4")]), PACKED.descr[3]], "`hi` of `b\\['range'\\]`"),
    ],
)
def test_a_dtype_that_differs_from_the_struct_is_refused(dtype, words):
    with pytest.raises(BindingError, match=words):
        mover().over(1)(np.zeros(1, dtype))


def test_pasted_field_names_and_anonymous_unions(device):
    before = """#define PAIR(n) float n##_lo, n##_hi;
        typedef struct { PAIR(x) union { int count; float weight; }; } S;"""
    launch, out = (
        kernel("S s, __global float *out", "*out = s.x_lo + s.x_hi + s.weight;", before).over(1),
        np.zeros(1, "f4"),
    )
    launch({"x_lo": 1, "x_hi": 2, "weight": 4}, out)
    assert out[0] == 7
    with pytest.raises(BindingError, match="`weight` and `count` in one union"):
        launch({"x_lo": 1, "x_hi": 2, "weight": 4, "count": 1}, out)
