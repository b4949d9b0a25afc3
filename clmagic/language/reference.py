"""Lists OpenCL C's built-in keywords, types and constants, and gives each function a signature and a sentence."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from clmagic.compiler.ctype import SCALARS, WIDTHS
from clmagic.language.read import prelude
from clmagic.language.read.target import Target

KEYWORDS = (
    *(
        prefix + word
        for word in ("kernel", "global", "local", "constant", "private", "read_only", "write_only", "read_write")
        for prefix in ("__", "")
    ),
    "break", "case", "const", "continue", "default", "do", "else", "enum", "false", "for", "goto", "if", "inline",
    "restrict", "return", "sizeof", "static", "struct", "switch", "true", "typedef", "union", "volatile", "while",
    "__attribute__", "reqd_work_group_size",
)  # fmt: skip
_NUMERIC = tuple(f"{name}{width}" for name in SCALARS if name != "bool" for width in ("", *WIDTHS))
TYPES = (
    *_NUMERIC, "void", "bool", "unsigned", "size_t", "ptrdiff_t", "intptr_t", "uintptr_t", "sampler_t", "event_t",
    "image1d_t", "image2d_t", "image3d_t", "image1d_array_t", "image2d_array_t", "image1d_buffer_t",
)  # fmt: skip
_LETTERS = {
    "T": "`T` is any scalar or vector type of numbers.",
    "F": "`F` is `float`, `double` or a vector of them.",
    "I": "`I` is any integer type, or a vector of one.",
}


class Builtin(NamedTuple):
    signature: str
    sentence: str

    @property
    def name(self) -> str:
        return self.signature.partition("(")[0].split()[-1]

    @property
    def legend(self) -> str:
        """Explain the letters that stand for types in the signature."""
        words = self.signature.replace("(", " ").split()
        return " ".join(meaning for letter, meaning in _LETTERS.items() if letter in words)


@functools.cache
def functions() -> dict[str, Builtin]:
    rows = (Path(__file__).parent / "reference.txt").read_text(encoding="utf-8").splitlines()
    listed = [Builtin(*map(str.strip, row.split(" | ", 1))) for row in rows if row and not row.startswith("#")]
    return {each.name: each for each in (*listed, *_variants(listed), *_families())}


@functools.cache
def constants() -> tuple[str, ...]:
    names = [*prelude.constants(Target()), *prelude.known_macros(Target(), ())]
    return tuple(name for name in names if name[0].isupper())


def _variants(listed: list[Builtin]) -> Iterator[Builtin]:
    quick = ("cos", "exp", "exp2", "exp10", "log", "log2", "log10", "powr", "rsqrt", "sin", "sqrt", "tan")
    for each in listed:
        if each.name in quick:
            for prefix, how in (("native_", "as exact as the device chooses"), ("half_", "good to about 10 bits")):
                signature = each.signature.replace(each.name, prefix + each.name).replace("F ", "float ")
                yield Builtin(signature, f"A quicker `{each.name}` for floats and their vectors, {how}.")


def _families() -> Iterator[Builtin]:
    for width in WIDTHS:
        where = f"`p[{width} * offset]`, which need not be aligned as a vector is"
        yield Builtin(f"T{width} vload{width}(size_t offset, const T *p)", f"Reads {width} elements from {where}.")
        yield Builtin(f"void vstore{width}(T{width} v, size_t offset, T *p)", f"Writes {width} elements to {where}.")
    for name in _NUMERIC:
        yield Builtin(f"{name} as_{name}(T x)", f"The same bits, read as `{name}`. The two sizes must be equal.")
        is_whole = not name.startswith(("float", "double", "half"))
        rounding = "toward zero" if is_whole else "to the nearest"
        yield Builtin(
            f"{name} convert_{name}(T x)",
            f"Each component as `{name.rstrip('0123456789')}`, rounded {rounding}. "
            "End the name with `_rte`, `_rtz`, `_rtp` or `_rtn` to round to even, to zero, up or down.",
        )
        if is_whole:
            yield Builtin(f"{name} convert_{name}_sat(T x)", f"As `convert_{name}`, with values clamped to its range.")


def look_up(name: str) -> Builtin | None:
    """Return the built-in function of this name, if there is one. A conversion's rounding mode is ignored."""
    stem = name[:-4] if name.endswith(("_rte", "_rtz", "_rtp", "_rtn")) else name
    return functions().get(stem)
