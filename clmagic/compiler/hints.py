"""Advice for the slips that people make most."""

from __future__ import annotations

import re
import unicodedata

from clmagic.compiler.tokens import Token, code_tokens

_FROM_CUDA = {
    "threadIdx": "get_local_id(0); for blockIdx.x * blockDim.x + threadIdx.x, get_global_id(0)",
    "blockIdx": "get_group_id(0); for blockIdx.x * blockDim.x + threadIdx.x, get_global_id(0)",
    "blockDim": "get_local_size(0)",
    "gridDim": "get_num_groups(0)",
    "__syncthreads": "barrier(CLK_LOCAL_MEM_FENCE)",
    "__global__": "__kernel",
    "__shared__": "__local",
    "__constant__": "__constant",
    "__device__": "a plain function, with no qualifier",
    "atomicAdd": "atomic_add, or for floats atomic_add_float from <clmagic/atomic.h>",
    "make_float4": "(float4)(x, y, z, w)",
}
_LOOKALIKES = {
    **dict.fromkeys("“”„", 'a straight quote (")'),
    **dict.fromkeys("‘’", "a straight quote (')"),
    **dict.fromkeys("–\u2014−", "a minus sign (-)"),
    **dict.fromkeys("\xa0\u2009\u202f\u2003\u2002", "a plain space"),
    **dict.fromkeys("\u200b\ufeff", "nothing"),
    "×": "an asterisk (*)",
    "…": "three full stops",
}
_MISSING = "(function|identifier) '{}'"
_BY_MESSAGE = {
    r"pointer arguments to kernel|kernel parameter.*(private|address space)": (
        "Say where the array lives: `__global float *x`, or `__global const float *x` for an input."
    ),
    r"changes address space of pointer": (
        "A pointer keeps its address space: give both sides the same one, as in `__global float *p = x;`."
    ),
    r"'(stdio|stdlib|math|stdint|stdbool|string)\.h' file not found": (
        "OpenCL C has no standard headers: printf and the maths functions are built in. Remove the line."
    ),
    r"(_Bool|bool|size_t)'.*cannot be used as the type of a kernel parameter": "Use `int`, or `ulong` for a size.",
    r"call to '?atomi?c?_\w+'? is ambiguous|no matching function for call to 'atomi?c?_": (
        "Atomic functions take a pointer to `int` or `uint`. For floats, #include <clmagic/atomic.h> and use "
        "`atomic_add_float`."
    ),
    r"file not found": (
        "Headers are looked for beside the source, in the folders given with -I, and among the `%%cl --header` "
        "cells that have run."
    ),
    r"variable length array": (
        "An array's size must be a constant: set one with -D, or take a `__local` pointer sized with -a."
    ),
    r"kernel must have void return": "A kernel returns nothing: write its results to a `__global` array.",
    r"(read-only variable|const-qualified type)": "Remove `const` from a parameter that the kernel writes.",
    r"expected '}'|function definition is not allowed here": (
        "A `{` before this is never closed. Check that each block ends with its `}`."
    ),
    _MISSING.format("(s?rand|s?random|[dl]rand48)"): (
        "OpenCL C has no random numbers. Make them with NumPy and pass the array, or #include <clmagic/random.h> "
        "for `random_start` and `random_uniform`."
    ),
    _MISSING.format(r"(work|sub)_group_\w+"): (
        "This function needs OpenCL C 2.0 or later (-cl-std=CL3.0), and a device that has it; many do not. "
        "<clmagic/group.h> has sums, minima, maxima and scans for every device, such as `group_sum_float`."
    ),
    r"is used but never defined": "Check the spelling, or give the function a body: there is no library to link with.",
}
_AFTER_COMMA = re.compile("comma operator|result unused|incompatible|not assignable|invalid operands|expected ']'")
_C_MATH = re.compile(r"'(sqrt|exp|log|sin|cos|tan|pow|fabs|floor|ceil|fmin|fmax|tanh|rsqrt)f'")


def hint_for(message: str, code: str, has_double: bool) -> str:
    """Advice for the compiler's `message` about the line `code`, or nothing."""
    message, words = message[:1000], [word for word in code_tokens(code[:1000]) if word.text[0] != '"']
    names = [word.text for word in words if word.kind == "name"]
    for character in "".join(word.text for word in words):
        if character in _LOOKALIKES:
            return (
                f"This line has a {unicodedata.name(character).lower()} (U+{ord(character):04X}), as text "
                f"pasted from slides does. Replace it with {_LOOKALIKES[character]}."
            )
    if _is_python_comment(message, words):
        return "In OpenCL C a comment starts with `//`. A `#`, which Ctrl-/ puts in Python, starts a directive."
    mentioned = [*re.findall(r"\w+", message), *names]
    for name in mentioned:
        if name in _FROM_CUDA:
            return f"`{name}` is CUDA. In OpenCL, write {_FROM_CUDA[name]}."
    if "cl_khr_fp64" in message or (not has_double and any(name.startswith("double") for name in mentioned)):
        if has_double:
            return "Start the source with: #pragma OPENCL EXTENSION cl_khr_fp64 : enable"
        return "This device has no `double`. Use `float` and literals like 0.5f, or choose another device."
    if match := _C_MATH.search(message):
        return f"OpenCL's maths functions take every type: write `{match[1]}`."
    if _AFTER_COMMA.search(message) and _has_comma_in_brackets(words):
        return (
            "C has no `a[i, j]`. Write `a[i * width + j]`, or `a[i][j]` for an array that is declared with two sizes."
        )
    return next((hint for pattern, hint in _BY_MESSAGE.items() if re.search(pattern, message)), "")


def _is_python_comment(message: str, words: list[Token]) -> bool:
    """Such as `# x[i] = 0;`, or `# if (i < n) {`, which is taken for an #if. A misspelt `#defin` is not one."""
    if len(words) < 2 or words[0].text != "#" or words[1].start == words[0].end:
        return False
    is_statement = [word.text for word in words[1:3]] == ["if", "("] or words[1].text == "else"
    return is_statement or "invalid preprocessing directive" in message


def _has_comma_in_brackets(words: list[Token]) -> bool:
    opened = [""]
    for word in words:
        if word.text in ("(", "[", "{"):
            opened.append(word.text)
        elif word.text in (")", "]", "}") and len(opened) > 1:
            opened.pop()
        elif word.text == "," and opened[-1] == "[":
            return True
    return False
