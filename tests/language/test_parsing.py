import pickle
import subprocess
import sys

import numpy as np
import pytest
from reading import built, kernel_text, parsed, program, run

import clmagic
from clmagic.compiler.source import load
from clmagic.language.read.parsing import Target, Unreadable, parse


def nodes(text, kind):
    result = parsed(text)
    return result, [node for node in result.tree.walk() if node.kind == kind]


def test_accesses_have_their_text_space_and_size():
    body = "/* é */ __local int t[4][2]; t[lid][1] = s->v.y + x[i + 1];"
    result, found = nodes(
        kernel_text("__global const short *x, __constant S *s", body, "typedef struct { float3 v; } S;"), "subscript"
    )
    assert [(result.text_of(node), node.type.declare(), node.type.size) for node in found] == [
        ("t[lid][1]", "__local int", 4),
        ("t[lid]", "__local int [2]", 8),
        ("x[i + 1]", "__global const short", 2),
    ]
    assert found[2].children[0].declaration is result.kernels["k"].parameters[0]
    assert result.place(found[2].start) == ("<source>", 3, body.index("x[") + 1, body)


def test_an_array_parameter_is_a_pointer():
    _, found = nodes("int f(__global int a[4]) { return (a + 1)[0]; }", "binary")
    assert [node.type.declare() for node in (found[0], found[0].children[0])] == ["__global int *"] * 2


@pytest.mark.parametrize(
    "value", ["(float4)(2)", "(float4)(1, (float2)(2), 3)", "v + (float4)(FLT_MAX)", "as_float4(as_int4(v))"]
)
def test_an_expression_covers_all_of_its_text(value):
    result, found = nodes(f"float4 f(float4 v) {{ return {value}; }}", "return")
    assert result.text_of(found[0].children[0]) == value


@pytest.mark.parametrize(
    "parts", [("int j = 0;", "", ""), (";", "i < 3", ""), (";", "", "i++"), ("i = ';';", "i", "i--")]
)
def test_a_for_loop_has_four_parts(parts):
    result, found = nodes(kernel_text("", "for ({} {}; {}) break;".format(*parts)), "for")
    assert [result.text_of(node).rstrip(";") for node in found[0].children] == [parts[0][:-1], *parts[1:], "break"]


def test_a_call_leads_to_the_definition():
    _, (call,) = nodes("int f(int); int g(void) { return f(1); } int f(int a) { return a; }", "call")
    assert call.declaration.body is not None


def test_an_expansion_is_placed_at_its_macro_and_a_header_in_its_file(tmp_path):
    (tmp_path / "at.h").write_text(
        "#pragma once\n#define AT(j) x[(j) + K]\nint first(__global int *p) { return p[0]; }"
    )
    text = '#include "at.h"\n#include "at.h"\n' + kernel_text("__global int *x", "AT(\ni) = x[2];")
    result = parsed(text, "-DK=1", defines={"F(a)": "a"}, include_dirs=[tmp_path])
    found = [node for node in result.tree.walk() if node.kind == "subscript"]
    assert [result.place(node.start)[:3] for node in found] == [
        (str(tmp_path / "at.h"), 3, 37),
        ("<source>", 5, 1),
        ("<source>", 6, 6),
    ]
    assert result.end_place(found[1].end)[1:3] == (6, 3)


def test_a_header_that_a_macro_names_is_inlined(tmp_path):
    (tmp_path / "n.h").write_text("#define N 7\n#include <m.h>")
    (tmp_path / "m.h").write_text("typedef int row[N];")
    text = "#define Q(x) #x\n#define NAME(n) Q(n.h)\n#include NAME(n)"
    assert program(text, include_dirs=[tmp_path]).types["row"].size == 28


def test_the_drivers_macros_and_pragmas_stay():
    before = (
        "#pragma OPENCL EXTENSION cl_khr_fp64 : enable\n#define BIG FLT_MAX\n#define U 2\n#ifndef M_PI\n#error\n#endif"
    )
    text = parsed(kernel_text("", "barrier(CLK_LOCAL_MEM_FENCE);\n#pragma unroll U\nwhile (BIG < M_PI);", before)).text
    for kept in ("EXTENSION cl_khr_fp64 : enable", "CLK_LOCAL_MEM_FENCE", "#pragma unroll 2 while ( FLT_MAX < M_PI)"):
        assert kept in " ".join(text.split())


MACROS = r"""
#define f 100
#define e 200
#define NEG -1
#define MINUS(a) -a
#define ID(a) a
#define CALL ID
#define CAT(a, b) a ## b
#define SUM(a, ...) (a + CAT(ad, d)(__VA_ARGS__))
#define QUOTE(a) #a
#define HERE __LINE__
#define add(a, b) add(a, (b) * 2) // goes on \
    to this line
#if 0
    it's not C: ID(
#elif defined(f) && f + GIVEN(1) > 101 && INT_MAX > 32767
#define PICKED 1
#else
#define PICKED 2
#endif
"""
USES = [
    "1.5f * 2", "1e2", "-NEG", "MINUS(-3)", "MINUS(NEG)", "CALL(4)", "(ID(unsigned)int)5", "CAT(1, 2)", "SUM(1, 2, 3)",
    'sizeof(QUOTE(a-f "\\n"))', "HERE", "ID(\n__LINE__\n)", "PICKED", "ID(\n#ifdef e\n7\n#else\n8\n#endif\n)",
    "')' + ID(')')", "\n#line 500\nHERE",
]  # fmt: skip


def test_macros_expand_as_the_driver_expands_them():
    body = "\n".join(f"out[{number}] = {use};" for number, use in enumerate(USES))
    before = "int add(int a, int b) { return a + b; }" + MACROS
    result = parsed(kernel_text("__global int *out", body, before), defines={"GIVEN(a)": "a + 1"})
    theirs, ours = np.zeros((2, len(USES)), np.int32)
    run(built("#define GIVEN(a) a + 1\n#line 1\n" + result.source.text), "k", theirs)
    run(built(result.text, result.options), "k", ours)
    assert ours.tolist() == theirs.tolist()
    assert theirs[:5].tolist() == [3, 100, 1, 3, 1]


@pytest.mark.parametrize(
    ("text", "line", "words"),
    [
        ("#define V oops\nint f(void) {\n  return V;\n}", 3, "undeclared identifier 'oops'"),
        ("int f(void) {\n  if (1) { return 1;\n}\n\n// the end\n", 3, "expected '}'"),
        ("\n#if 1\n#error no good\n#endif", 3, "no good"),
        ("\n#include <stdio.h>", 2, "file not found"),
        ("#define F(a) a\nint x = F(1, 2);", 2, "too many arguments"),
        ("#define F(a) a\n\nint x = F(1;", 3, "no closing parenthesis"),
        ("\n#ifdef A\n", 2, "unterminated conditional"),
        ("\n/* never closed", 2, "unterminated"),
        ('void f(void) {\n  __asm__("nop");\n}', 2, "inline assembly"),
        ("int f(int a) { return " + "!" * 2100 + "a; }", 1, "nested"),
        ("int f(int a) { return " + "(" * 300 + "a" + ")" * 300 + "; }", 1, "nesting"),
    ],
    ids=lambda value: value if isinstance(value, int) else value[:20],
)
def test_what_cannot_be_read_is_placed(text, line, words):
    with pytest.raises(Unreadable, match=f"line {line}: .*{words}") as caught:
        parsed(text)
    copy = pickle.loads(pickle.dumps(caught.value))
    assert (str(copy), copy.diagnostics[0].code) == (str(caught.value), text.split("\n")[line - 1])


def test_the_deepest_tree_is_followed():
    body = (
        "x[i] = " + " + ".join(["y[i]"] * 1900) + ";\n" + " else ".join(f"if (n == {j}) x[i] = 1;" for j in range(900))
    )
    found = program(kernel_text("__global int *x, __global int *y, int n", body)).kernels["k"]
    assert (found.reads, found.writes, found.depends_on_data) == ({"y"}, {"x"}, False)


def test_the_target_decides_what_exists():
    source = load("#ifdef cl_khr_fp64\ntypedef double real;\n#else\ntypedef float real;\n#endif\ntypedef size_t count;")
    sizes = [
        [node.type.size for node in parse(source, target).tree.children]
        for target in (Target(), Target((), address_bits=32))
    ]
    assert sizes == [[8, 8], [4, 4]]
    generic = "void f(int *p) {} __kernel void k(__global int *x) { f(x); x[0] = work_group_reduce_add(1); }"
    assert list(parse(load(generic, "-cl-std=CL2.0"), Target()).kernels) == ["k"]
    with pytest.raises(Unreadable, match="address space"):
        parse(load(generic), Target())


def test_facts_and_names_do_not_load_clang():
    script = "import sys, clmagic.language.facts, clmagic.language.read.lexing, clmagic.language.read.target"
    script += "; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.split()
    assert "clmagic.language.facts" in loaded
    assert not {"clang", "pcpp", "bs4", "clmagic.language.read.libclang"} & set(loaded)
    target = Target.of(clmagic.current().device)
    assert pickle.loads(pickle.dumps(target)) == target


def test_a_type_that_is_nested_too_deeply_is_refused():
    with pytest.raises(Unreadable, match="nested too deeply"):
        parsed("typedef int " + "*" * 2000 + "p;")


@pytest.mark.parametrize(
    "body",
    [
        "x[0] = __builtin_expect(n, 0);",
        "atomic_fetch_add_explicit((__global atomic_int *)x, 1, memory_order_relaxed, memory_scope_device);",
        "float c; x[0] = sincos(1.0f, &c); work_group_barrier(CLK_LOCAL_MEM_FENCE, memory_scope_work_group);",
        "atom_add((__global long *)x, 1L);",
        "x[0] = ({ int a = n; a + (struct in { int b; }){1}.b; });",
    ],
)
@pytest.mark.pocl
def test_what_pocl_builds_is_read(body):
    text = kernel_text("__global int *x, int n", body)
    assert built(text).num_kernels == 1
    found = program(text)
    assert (found.kernels["k"].writes, found.types) == ({"x"}, {})


def test_the_rarer_names_of_opencl_are_known():
    source = "__kernel_exec(64, float4) void k(__global int *x) { x[0] = CL_VERSION_3_1 + CLK_UNORM_INT_101010_2; }"
    assert list(parse(load(source), Target()).kernels) == ["k"]
    k = clmagic.build("__kernel_exec(64, float4) void k(__global int *x) { x[1] = 1; }").kernels["k"]
    with pytest.raises(clmagic.KernelFault, match=r"wrote `x\[1\]`"):
        k.over(1)(np.zeros(1, "i4"))
