import pickle
import random

import numpy as np
import pyopencl as cl
import pytest
from reading import built, facts, kernel_text, parsed, program, run

import clmagic
from clmagic.compiler.source import load
from clmagic.language.describing import read
from clmagic.language.read.parsing import Target

ON_EACH_DRIVER = pytest.mark.parametrize(
    "device", ["zero-copy", pytest.param("gpu", marks=pytest.mark.gpu)], indirect=True
)
SIMPLE = ["char", "ushort", "int", "long", "float", "double", "uchar3", "short2", "float3", "int8", "enum colour"]


def plain_build(text, **change):
    """The build that carries the front end's assertions, for a target with that change."""
    return built(*read(load(text), Target.of(clmagic.current().device)._replace(**change)).plain.for_driver())


def random_types(rng, count):
    lines, serial = ["enum colour { RED, GREEN };"], iter(range(10**6))

    def members(depth):
        found = []
        for _ in range(rng.randint(1, 4)):
            name, roll = f"m{next(serial)}", rng.random()
            if depth and roll < 0.25:
                found.append(f"{rng.choice(['struct', 'union'])} {{ {members(depth - 1)} }} {rng.choice(['', name])};")
            else:
                base = f"T{rng.randrange(len(lines) - 1)}" if roll > 0.9 and len(lines) > 1 else rng.choice(SIMPLE)
                found.append(f"{base} {name}{rng.choice(['', '', '[3]', '[2][2]', ' __attribute__((aligned(32)))'])};")
        return " ".join(found)

    for number in range(count):
        attribute = rng.choice(["", "", "__attribute__((packed))", "__attribute__((aligned(64)))"])
        lines.append(f"typedef {rng.choice(['struct', 'struct', 'union'])} {attribute} {{ {members(2)} }} T{number};")
    return "\n".join(lines)


@ON_EACH_DRIVER
def test_layouts_are_the_drivers_own(device):
    text, questions = random_types(random.Random(1), 25), {}
    types = program(text).types
    for name in (f"T{number}" for number in range(25)):
        questions |= {f"sizeof({name})": types[name].dtype.itemsize, f"__alignof__({name})": types[name].align}
        for field, offset, ctype in types[name].fields:
            member = f"((__global {name} *)out)->{field}"
            questions |= {f"(__global char *)&{member} - (__global char *)out": offset, f"sizeof({member})": ctype.size}
    body = "\n".join(f"out[{number}] = {question};" for number, question in enumerate(questions))
    users = "".join(f"\n__kernel void k{number}(__global T{number} *p) {{}}" for number in range(25))
    text = kernel_text("__global long *out", body, text) + users
    answers = np.zeros(len(questions), np.int64)
    run(plain_build(text), "k", answers)
    assert dict(zip(questions, answers.tolist(), strict=True)) == questions


TYPES = "typedef float real; typedef struct { int a; } S; struct P { char c; }; enum E { A };"
TYPES += "typedef __global short *shorts;"
DECLARED = {
    "__global const real *restrict a": "__global const real *a",
    "__constant S *b": "__constant S *b",
    "__local volatile unsigned int *c": "__local uint *c",
    "__global float (*d)[4]": "__global float[4] *d",
    "__global struct P e[]": "__global struct P *e",
    "__global int f[][2][3]": "__global int[2][3] *f",
    "__global void *const g": "__global void *g",
    "shorts h": "__global short *h",
    "const signed char j": "char j",
    "unsigned long int m": "ulong m",
    "enum E n": "enum E n",
    "float3 o": "float3 o",
    "image2d_t p": "read_only image2d_t p",
    "__write_only image2d_t q": "write_only image2d_t q",
    "sampler_t r": "sampler_t r",
}


def test_parameters_are_named_as_declared():
    params = facts(", ".join(DECLARED), "", TYPES).params
    assert [str(param) for param in params] == list(DECLARED.values())
    assert "".join(param.name for param in params if not param.const) == "cdefghq"
    dtypes = {param.name: param.dtype for param in params}
    assert (dtypes["a"], dtypes["d"].shape, dtypes["e"].names, dtypes["g"], dtypes["n"]) == (
        "f4",
        (4,),
        ("c",),
        None,
        "u4",
    )


def test_pasted_names_and_anonymous_members():
    text = "#define PAIR(n) float n##_lo, n##_hi;\n"
    text += "typedef struct { PAIR(x) union { int whole; struct { short a, b; }; }; } S;"
    ctype = program(text).types["S"]
    assert [field[:2] for field in ctype.fields] == [("x_lo", 0), ("x_hi", 4), ("whole", 8), ("a", 8), ("b", 10)]
    assert ctype.alternatives == (({"whole"}, {"a", "b"}),)
    assert (ctype.rivals("a"), ctype.rivals("x_lo")) == ({"whole"}, set())
    assert (ctype.missing({"x_lo", "a"}), ctype.missing({"x_lo", "x_hi", "whole"})) == (["x_hi", "b"], [])


def test_pyopencls_complex_type():
    (param,) = facts("__global cfloat_t *z", "z[i] = cfloat_mul(z[i], z[i]);", "#include <pyopencl-complex.h>").params
    numbers = np.array([1 + 2j], np.complex64).view(param.dtype)
    assert (numbers["real"], numbers["y"], param.ctype.missing({"real", "imag"})) == (1, 2, [])


def test_what_numpy_cannot_hold_is_opaque():
    chain = "struct s0 { int a; };" + "".join(f"struct s{n + 1} {{ struct s{n} inner; }};" for n in range(400))
    types = pickle.loads(
        pickle.dumps(program(chain + "struct node { __global struct node *next; }; struct later;"))
    ).types
    assert [types[f"struct {name}"].dtype is None for name in ("s5", "s400", "node", "later")] == [
        False,
        True,
        True,
        True,
    ]


VENDORS = """
#ifndef GUARD
#define GUARD
#define RECENT (__OPENCL_VERSION__ >= CL_VERSION_1_2)
#if defined(__NV_CL_C_VERSION) || defined __APPLE__ || defined(__CUDACC__)
#elif RECENT && defined(cl_khr_fp64) && __ENDIAN_LITTLE__
#endif
#if __OPENCL_C_VERSION__ >= 200
#endif
#ifdef __clang__
#endif
#ifdef FP_FAST_FMAF
#endif
#endif
typedef struct { float length; int count; } S;
__kernel void k(__global S *s) {}
#define count 3
"""


@ON_EACH_DRIVER
def test_common_vendor_macros_are_right(device):
    result = parsed(VENDORS)
    assert {"__NV_CL_C_VERSION", "__clang__", "FP_FAST_FMAF"} <= result.consulted.macros.keys()
    assert result.consulted.macros["GUARD"] is None and "RECENT" not in result.consulted.macros
    log = plain_build(VENDORS).get_build_info(device.cl, cl.program_build_info.LOG)
    assert "warning:" not in log


@pytest.mark.parametrize(
    ("text", "change"),
    [
        ("#ifdef __NV_CL_C_VERSION\n#endif", {"macros": (("__NV_CL_C_VERSION", "120"),)}),
        ("#if 0\n#elif defined(cl_khr_fp64)\n#else\n#endif", {"extensions": (), "features": ()}),
        ("#define V __OPENCL_VERSION__\n#if V < 120\n#endif", {"version": 110}),
        ("typedef struct { char c; size_t n; } S; __kernel void k(__global S *s) {}", {"address_bits": 32}),
    ],
)
def test_a_wrong_reading_fails_the_real_build(text, change):
    with pytest.raises(cl.Error, match="clmagic_assert"):
        plain_build(text, **change)
