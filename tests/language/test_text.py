"""What is learnt from a source's bytes and tokens, and from a driver's log about it."""

import codecs

import pytest
from hypothesis import given
from hypothesis import strategies as st

import clmagic
from clmagic import BuildError
from clmagic.compiler import diagnostics
from clmagic.compiler.source import STAGE_VARIABLE, load, read_text
from clmagic.compiler.tokens import tokens
from clmagic.language.read.lexing import kernel_names, names_in


@given(st.text("ab1.e+ \n\\/*\"'#é(", max_size=40))
def test_any_text_has_tokens_that_leave_out_only_blanks(text):
    position = 0
    for token in tokens(text):
        assert not text[position : token.start].strip("\\ \n") and text[token.start : token.end] == token.text
        position = token.end
    assert not text[position:].strip("\\ \n")


def test_kernels_are_named_in_a_source_that_does_not_compile():
    text = """// __kernel void gone(
        __kernel __attribute__((reqd_work_group_size(8, 1, 1))) void first(int n) { printf("kernel void no(");
        void helper(int kernel) { oops(
        kernel void /* the */ second ("""
    assert kernel_names(text) == ["first", "second"]


def test_the_names_that_tuning_asks_about():
    text = "#ifndef A\n#define A 1.0f\n#endif\n#if defined ( B ) // C\n#endif\n"
    text += "void g(uint4 *const D, int E) { F = (int)G; }"
    names = names_in(load(text, defines={"H": "J + 1"}))
    assert (names.defined, names.tested, names.variables, names.pastes) == ({"A"}, {"A", "B"}, {"D", "E"}, False)
    assert set("ABDEFGJ") <= names.used and not {"C", "f"} & names.used
    assert names_in(load("#define V(n) float##n")).pastes and names_in(load("#include WHICH")).pastes


def test_only_real_include_lines_are_followed(tmp_path):
    for name in "abc":
        (tmp_path / f"{name}.h").write_text("")
    text = '/*\n#include "a.h"\n*/ // \\\n#include "a.h"\n/**/ # /**/ include <b.h>\n#include \\\n "c.h" // \'\n'
    assert [file.name[-3:] for file in load(text, include_dirs=[tmp_path]).files[1:]] == ["b.h", "c.h"]


@pytest.mark.parametrize("text", ['printf("é – °"); // Größe', ""])
@pytest.mark.parametrize(
    ("mark", "encoding"),
    [(b"", "utf-8"), (b"", "utf-8-sig"), (b"", "utf-16"), (codecs.BOM_UTF16_BE, "utf-16-be"), (b"", "cp1252"),
     (codecs.BOM_UTF8, "cp1252")],
)  # fmt: skip
def test_each_encoding_gives_the_same_text(tmp_path, caplog, text, mark, encoding):
    (tmp_path / "k.cl").write_bytes(mark + text.encode(encoding))
    assert (read_text(tmp_path / "k.cl"), caplog.text) == (text, "")


def test_a_folder_that_cannot_take_the_headers_is_named(tmp_path, monkeypatch):
    (tmp_path / "n.h").write_text("")
    monkeypatch.setenv(STAGE_VARIABLE, str(tmp_path / "n.h" / "stage"))
    with pytest.raises(BuildError, match=f"stage, which cannot be written(.|\n)*set {STAGE_VARIABLE}"):
        load('#include "n.h"', include_dirs=[tmp_path]).for_driver()


@pytest.mark.parametrize(
    ("body", "hint"),
    [
        ("x[0] = work_group_reduce_add(x[1]); }", "<clmagic/group.h>"),
        ("x[0] = rand(); }", "no random numbers"),
        ("int t[2][2]; t[0, 1] = 1; }", "a[i][j]"),
        ("if (x[0]) { x[1] = 0; }\n\n", "never closed"),
    ],
)
def test_a_slip_gets_its_line_and_a_hint(body, hint):
    with pytest.raises(BuildError) as caught:
        clmagic.build(f"__kernel void k(__global int *x) {{\n{body}")
    first = caught.value.diagnostics[0]
    assert (first.line, first.code) == (2, body.strip())
    assert hint in first.hint


@pytest.mark.parametrize(
    ("log", "name", "column"),
    [
        ("Cannot find symbol _Z21work_group_reduce_addi in kernel library", "work_group_reduce_add", 12),
        ("ptxas fatal   : Unresolved extern function '_Z21work_group_reduce_addi'", "work_group_reduce_add", 12),
        ("JIT session error: Symbols not found: [ f, g ]", "f", 10),
        ('Unresolved external reference to "f".', "f", 10),
    ],
)
def test_a_missing_function_is_placed_at_its_call(log, name, column):
    source = load("int f(int); // work_group_reduce_add(\nint h(void) {\n  return f(work_group_reduce_add(1)); }")
    first = diagnostics.parse(log, source)[1][0]
    assert (first.line, first.column, first.message) == (3, column, f"function '{name}' is used but never defined")
    assert first.hint
