"""Advice for common slips in OpenCL C. A hint rests on the compiler's message, and on the code at its column."""

from __future__ import annotations

import difflib
import re
import unicodedata

from clmagic.compiler.tokens import Token, code_tokens

_CUDA_IDS = {
    "threadIdx": "get_local_id",
    "blockIdx": "get_group_id",
    "blockDim": "get_local_size",
    "gridDim": "get_num_groups",
}
_FROM_CUDA = {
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
_DIRECTIVES = ("define", "undef", "include", "ifdef", "ifndef", "elif", "endif", "pragma", "error")
_UNKNOWN = re.compile(
    r"(?:undeclared (?:identifier|function)|unknown type name|implicit declaration of function) '(\w+)'"
    r"|function '(\w+)' is used but never defined"
)
_SIZE_HINT = "In a kernel, an array is a pointer, and does not know its size. Pass that as well:  -a n=x.size"
_BY_UNKNOWN_NAME = {
    r"(sqrt|exp|log|sin|cos|tan|pow|fabs|floor|ceil|fmin|fmax|tanh|rsqrt)f": (
        r"OpenCL's maths functions take every type: write `\1`."
    ),
    r"np|numpy|math": "A kernel cannot call Python. OpenCL C has its own maths functions, such as `sqrt(x[i])`.",
    r"len": _SIZE_HINT,
    r"True|False": "In OpenCL C, write `true` and `false`.",
    r"s?rand|s?random|[dl]rand48": (
        "OpenCL C has no random numbers. Make them with NumPy and pass the array, or #include <clmagic/random.h> "
        "for `random_start` and `random_uniform`."
    ),
    r"(work|sub)_group_(all|any|barrier|broadcast|(reduce|scan_(in|ex)clusive)_(add|min|max))": (
        "This function needs OpenCL C 2.0 or later (-cl-std=CL3.0), and a device that has it; many do not. "
        "<clmagic/group.h> has sums, minima, maxima and scans for every device, such as `group_sum_float`."
    ),
}
_BY_MESSAGE = {
    r"pointer arguments to kernel|kernel parameter.*(private|address space)": (
        "Say where the array lives: `__global float *x`, or `__global const float *x` for an input."
    ),
    r"changes address space of pointer": (
        "A pointer keeps its address space: give both sides the same one, as in `__global float *p = x;`."
    ),
    # Intel's compiler finds the system's own header, and then misses the parts of that.
    r"'(stdio|stdlib|math|stdint|stdbool|string|bits/[\w-]+)\.h' file not found": (
        "OpenCL C has no standard headers: printf and the maths functions are built in. Remove the line."
    ),
    r"(_Bool|bool|size_t)'.*cannot be used as the type of a kernel parameter": "Use `int`, or `ulong` for a size.",
    r"call to '?atom(ic)?_(?!\w+_float)\w+'? is ambiguous|no matching function for call to 'atom(ic)?_(?!\w+_float)": (
        "Atomic functions take a `__global` or `__local` pointer to `int` or `uint`, and most take a value too. "
        "For floats, #include <clmagic/atomic.h> and use `atomic_add_float`."
    ),
    r"file not found": (
        "Headers are looked for beside the source, in the folders given with -I, and among the `%%cl --header` "
        "cells that have run."
    ),
    r"variable length array": (
        "An array's size must be a constant: set one with -D, or take a `__local` pointer sized with -a."
    ),
    r"call to '?abs'? is ambiguous": "In OpenCL C, `abs` is for integers. For floats, write `fabs`.",
    r"kernel must have void return": "A kernel returns nothing: write its results to a `__global` array.",
    r"read-only variable is not assignable": (
        "Memory that is `const` or `__constant` cannot be written. An output is `__global`, with no `const`."
    ),
    r"with const-qualified type": "If it must change, remove `const` from its declaration.",
    r"expected '}'": "A `{` before this is never closed. Check that each block ends with its `}`.",
    r"function definition is not allowed here": "This begins inside another function. End that one first, with `}`.",
    r"is used but never defined": "Check the spelling, or give the function a body: there is no library to link with.",
}
_COMMA_HINT = "C has no `a[i, j]`. Write `a[i * width + j]`, or `a[i][j]` for an array that is declared with two sizes."
_AT_COMMA = re.compile(r"comma operator|result unused|expected ']'")
_ROW_AS_VALUE = re.compile(r"array type .* not assignable|(incompatible|invalid operands).*[*\[]")
_MEMBER_OF_POINTER = re.compile(r"member reference (base )?type '[^']*[*\]][^']*'")
_POINTER, _FLOAT = r"'[^']*__(global|local|constant)[^']*\*[^']*'( \(aka '[^']*'\))?", r"'[\w ]*(float|double)\d*'"
_ON_WHOLE_ARRAY = re.compile(
    rf"invalid operands to binary expression \(({_POINTER} and|.* and {_POINTER})"
    rf"|assigning to {_POINTER} from incompatible type {_FLOAT}"
)
_ON_FLOATS = re.compile(rf"invalid operands to binary expression .*{_FLOAT}")
_FOR_INTEGERS = {
    "%": "In C, `%` is for integers. For floats, write `fmod(x, y)`, whose result has the sign of `x`.",
    "^": "In C, `^` is an exclusive or of integers. For a power, write `x * x` or `pow(x, y)`.",
}


def hint_for(message: str, code: str, has_double: bool, column: int | None) -> str:
    """Give advice for the compiler's `message` about a `column` of the line `code`, or else an empty string."""
    message, words = message[:1000], code_tokens(code[:10_000])
    at = next((number for number, word in enumerate(words) if column and word.end >= column), len(words))
    return (
        _on_lookalike(words[at].text if at < len(words) else "")
        or _on_python_comment(message, words)
        or _on_unknown_name(message, [word.text for word in words[at : at + 3]])
        or _on_double(message, has_double)
        or _on_comma(message, words, at)
        or _on_numpy_habit(message, words, at)
        or next((hint for pattern, hint in _BY_MESSAGE.items() if re.search(pattern, message)), "")
    )


def _on_lookalike(word: str) -> str:
    for character in "" if word.startswith('"') else word:
        if character in _LOOKALIKES:
            return (
                f"This is a {unicodedata.name(character).lower()} (U+{ord(character):04X}), which text pasted from "
                f"slides often has. Replace it with {_LOOKALIKES[character]}."
            )
    return ""


def _on_python_comment(message: str, words: list[Token]) -> str:
    """Recognise `# x[i] = 0;`, and `# if (i < n) {`, which is taken for an #if. A misspelt directive is no comment."""
    if len(words) < 2 or words[0].text != "#" or words[1].start == words[0].end:
        return ""
    is_statement = [word.text for word in words[1:3]] == ["if", "("] or words[1].text == "else"
    is_misspelt = difflib.get_close_matches(words[1].text, _DIRECTIVES, cutoff=0.8)
    if is_statement or ("invalid preprocessing directive" in message and not is_misspelt):
        return "In OpenCL C a comment starts with `//`. A `#`, which Ctrl-/ puts in Python, starts a directive."
    return ""


def _on_unknown_name(message: str, following: list[str]) -> str:
    """`following` are the first three tokens from the message's column."""
    if not (unknown := _UNKNOWN.search(message)):
        return ""
    name = unknown[1] or unknown[2]
    if name in _CUDA_IDS:
        return f"`{name}` is CUDA. In OpenCL, write {_opencl_id(name, following)}."
    if name in _FROM_CUDA:
        return f"`{name}` is CUDA. In OpenCL, write {_FROM_CUDA[name]}."
    matches = [(re.fullmatch(pattern, name), hint) for pattern, hint in _BY_UNKNOWN_NAME.items()]
    return next((match.expand(hint) for match, hint in matches if match), "")


def _opencl_id(name: str, following: list[str]) -> str:
    """Translate one of CUDA's ids. The axis is not known where the name comes from a macro."""
    function = _CUDA_IDS[name]
    for axis, letter in enumerate("xyz"):
        if following == [name, ".", letter]:
            whole = f"; for blockIdx.{letter} * blockDim.{letter} + threadIdx.{letter}, get_global_id({axis})"
            return f"{function}({axis}){whole * name.endswith('Idx')}"
    return f"{function}(0) for `.x`, {function}(1) for `.y` and {function}(2) for `.z`"


def _on_double(message: str, has_double: bool) -> str:
    if has_double:
        return "Start the source with: #pragma OPENCL EXTENSION cl_khr_fp64 : enable" * ("cl_khr_fp64" in message)
    if re.search(r"cl_khr_fp64|'double\d{0,2}'", message):
        return "This device has no `double`. Use `float` and literals like 0.5f, or choose another device."
    return ""


def _on_comma(message: str, words: list[Token], at: int) -> str:
    """Recognise `a[i, j]`: by a message inside its brackets, or by a row used as a value in the same statement."""
    for first, last in _brackets_with_comma(words):
        between = [word.text for word in words[min(at, first) : max(at, last)]]
        is_in_statement = at < len(words) and not {";", "{", "}"}.intersection(between)
        if (first < at <= last and _AT_COMMA.search(message)) or (is_in_statement and _ROW_AS_VALUE.search(message)):
            return _COMMA_HINT
    return ""


def _on_numpy_habit(message: str, words: list[Token], at: int) -> str:
    """Recognise what NumPy allows and C does not, by the types in the message and the tokens at its column.

    `at` is the token at the column, or the one that ends just there.
    """
    near = "".join(word.text for word in words[max(at - 1, 0) : at + 3])
    if "subscripted value is not" in message and "][" in near:
        return "An array from NumPy is flat in a kernel, whatever its shape. Write `a[y * width + x]`."
    if _MEMBER_OF_POINTER.search(message) and re.search(r"\.(size|shape|length)\b", near):
        return _SIZE_HINT
    if "indirection requires pointer" in message and "**" in near:
        return "C has no `**`. Write `x * x`, `pown(x, 3)` for a whole power, or `pow(x, y)`."
    if _ON_WHOLE_ARRAY.search(message):
        return "An array's name stands for its address, and not its elements. Take one element of each, as in `x[i]`."
    if _ON_FLOATS.search(message) and (signs := [word.text[0] for word in words[at : at + 2] if word.text[0] in "%^"]):
        return _FOR_INTEGERS[signs[-1]]
    return ""


def _brackets_with_comma(words: list[Token]) -> list[tuple[int, int]]:
    """Find each comma directly inside square brackets. Give the positions of the opening bracket and of the comma."""
    opened, found = [], []
    for number, word in enumerate(words):
        if word.text in ("(", "[", "{"):
            opened.append(number)
        elif word.text in (")", "]", "}") and opened:
            opened.pop()
        elif word.text == "," and opened and words[opened[-1]].text == "[":
            found.append((opened[-1], number))
    return found
