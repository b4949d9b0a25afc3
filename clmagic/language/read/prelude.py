"""Declares the types and macros that OpenCL C gives every program, since libclang ships no header for them."""

from __future__ import annotations

import math
from collections.abc import Sequence

from clmagic.compiler.ctype import SCALARS, WIDTHS, builtin
from clmagic.language.read.target import Target

# The specification fixes these values, so #if may ask about them.
_LIMITS = {
    "CHAR_BIT": "8", "CHAR_MAX": "127", "CHAR_MIN": "(-128)", "SCHAR_MAX": "127", "SCHAR_MIN": "(-128)",
    "UCHAR_MAX": "255", "SHRT_MAX": "32767", "SHRT_MIN": "(-32768)", "USHRT_MAX": "65535",
    "INT_MAX": "2147483647", "INT_MIN": "(-2147483647 - 1)", "UINT_MAX": "0xffffffff",
    "LONG_MAX": "0x7fffffffffffffffL", "LONG_MIN": "(-0x7fffffffffffffffL - 1)", "ULONG_MAX": "0xffffffffffffffffUL",
    "CL_VERSION_1_0": "100", "CL_VERSION_1_1": "110", "CL_VERSION_1_2": "120", "CL_VERSION_2_0": "200",
    "CL_VERSION_3_0": "300", "CL_VERSION_3_1": "310", "__STDC__": "1", "__STDC_VERSION__": "199901L",
    "__STDC_HOSTED__": "1",
}  # fmt: skip
_FLOAT_LIMITS = ("DIG", "MANT_DIG", "MAX_10_EXP", "MAX_EXP", "MIN_10_EXP", "MIN_EXP", "RADIX")
_FLOATS = {  # Each has its extension, the suffixes of literals and of M_PI, and the values of _FLOAT_LIMITS.
    "FLT": ("", "f", "_F", (6, 24, 38, 128, -37, -125, 2)),
    "DBL": ("cl_khr_fp64", "", "", (15, 53, 308, 1024, -307, -1021, 2)),
    "HALF": ("cl_khr_fp16", "f", "_H", (3, 11, 4, 16, -4, -13, 2)),
}
_MATHS = {
    "E": math.e, "LOG2E": 1 / math.log(2), "LOG10E": 1 / math.log(10), "LN2": math.log(2), "LN10": math.log(10),
    "PI": math.pi, "PI_2": math.pi / 2, "PI_4": math.pi / 4, "1_PI": 1 / math.pi, "2_PI": 2 / math.pi,
    "2_SQRTPI": 2 / math.sqrt(math.pi), "SQRT2": math.sqrt(2), "SQRT1_2": math.sqrt(0.5),
}  # fmt: skip
_FLAGS = {
    "LOCAL_MEM_FENCE": 1, "GLOBAL_MEM_FENCE": 2, "IMAGE_MEM_FENCE": 4,
    "NORMALIZED_COORDS_FALSE": 0, "NORMALIZED_COORDS_TRUE": 1, "FILTER_NEAREST": 16, "FILTER_LINEAR": 32,
    "ADDRESS_NONE": 0, "ADDRESS_CLAMP_TO_EDGE": 2, "ADDRESS_CLAMP": 4, "ADDRESS_REPEAT": 6,
    "ADDRESS_MIRRORED_REPEAT": 8,
}  # fmt: skip
_CHANNEL_ORDERS = (
    "R", "A", "RG", "RA", "RGB", "RGBA", "BGRA", "ARGB", "INTENSITY", "LUMINANCE", "Rx", "RGx", "RGBx", "DEPTH",
    "DEPTH_STENCIL", "sRGB", "sRGBx", "sRGBA", "sBGRA", "ABGR",
)  # fmt: skip
_CHANNEL_TYPES = (
    "SNORM_INT8", "SNORM_INT16", "UNORM_INT8", "UNORM_INT16", "UNORM_SHORT_565", "UNORM_SHORT_555",
    "UNORM_INT_101010", "SIGNED_INT8", "SIGNED_INT16", "SIGNED_INT32", "UNSIGNED_INT8", "UNSIGNED_INT16",
    "UNSIGNED_INT32", "HALF_FLOAT", "FLOAT", "UNORM_INT24", "UNORM_INT_101010_2",
)  # fmt: skip

# OpenCL C has this macro under two names, with and without the underscores.
KERNEL_EXEC = (
    "kernel_exec(X, typen) "
    "__kernel __attribute__((work_group_size_hint(X, 1, 1))) __attribute__((vec_type_hint(typen)))"
)

# `assert` is declared only for a source that calls it and has none of its own. Where it is not tested, its condition
# keeps its side effects, so that all builds are one program.
ASSERT = "void assert(bool condition);"
UNTESTED_ASSERT = "#define assert(condition) ((void)(bool)(condition))"

# What clang defines in spite of -undef, and a driver may not.
CLANG_MACROS = ("__OPENCL_C_VERSION__", "__ENDIAN_LITTLE__", "__IMAGE_SUPPORT__", "__STDC_UTF_16__", "__STDC_UTF_32__")

_WIDE_ATOMICS = ("add", "sub", "inc", "dec", "cmpxchg", "min", "max", "and", "or", "xor")

_TYPES = """\
typedef unsigned char uchar; typedef unsigned short ushort; typedef unsigned int uint; typedef unsigned long ulong;
typedef __typeof__(sizeof(int)) size_t; typedef size_t uintptr_t;
typedef __typeof__((char *)0 - (char *)0) ptrdiff_t; typedef ptrdiff_t intptr_t;
typedef uint cl_mem_fence_flags;
int printf(__constant const char *format, ...);
"""
_ATOMICS = """\
typedef enum memory_scope {
    memory_scope_work_item, memory_scope_work_group, memory_scope_device, memory_scope_all_svm_devices,
    memory_scope_all_devices = 3, memory_scope_sub_group } memory_scope;
typedef enum memory_order {
    memory_order_relaxed, memory_order_acquire = 2, memory_order_release, memory_order_acq_rel,
    memory_order_seq_cst } memory_order;
#define ATOMIC_VAR_INIT(x) x
#define ATOMIC_FLAG_INIT 0
"""


def known_macros(target: Target, options: Sequence[str]) -> dict[str, str]:
    """Return the driver's macros whose values are known, so that #if may compute with them."""
    language = target.language_for(options)
    macros = {**_LIMITS, "__OPENCL_VERSION__": str(target.version), "__OPENCL_C_VERSION__": str(language)}
    for prefix, (extension, _, _, limits) in _FLOATS.items():
        if not extension or extension in target.extensions:
            macros |= {f"{prefix}_{name}": f"({value})" for name, value in zip(_FLOAT_LIMITS, limits, strict=True)}
    switches = {
        "__ENDIAN_LITTLE__": target.little_endian,
        "__IMAGE_SUPPORT__": target.images,
        "__FAST_RELAXED_MATH__": "-cl-fast-relaxed-math" in options,
        **dict.fromkeys(target.extensions, True),
        **dict.fromkeys(target.features_for(options), True),
    }
    macros |= {name: "1" for name, on in switches.items() if on and name.isidentifier()}
    return {name: value for name, value in {**macros, **dict(target.macros)}.items() if value is not None}


def constants(target: Target) -> dict[str, str]:
    """Return the driver's other macros, each with a value of the right type. Their names stay in the expanded text."""
    macros = {f"CLK_{name}": str(value) for name, value in _FLAGS.items()}
    macros |= {f"CLK_{name}": str(value) for value, name in enumerate(_CHANNEL_ORDERS, 0x10B0)}
    macros |= {f"CLK_{name}": str(value) for value, name in enumerate(_CHANNEL_TYPES, 0x10D0)}
    macros |= {"INFINITY": "(1.0f / 0.0f)", "HUGE_VALF": "(1.0f / 0.0f)", "NAN": "(0.0f / 0.0f)"}
    macros |= {"MAXFLOAT": "0x1.fffffep127f", "FP_ILOGB0": "INT_MIN", "FP_ILOGBNAN": "INT_MAX", "NULL": "((void *)0)"}
    for prefix, (extension, literal, suffix, (_, digits, _, highest, _, lowest, _)) in _FLOATS.items():
        if not extension or extension in target.extensions:
            values = {f"M_{name}{suffix}": value for name, value in _MATHS.items()}
            values[f"{prefix}_MAX"] = math.ldexp(1 - 2.0**-digits, highest)
            values[f"{prefix}_MIN"] = math.ldexp(1, lowest - 1)
            values[f"{prefix}_EPSILON"] = math.ldexp(1, 1 - digits)
            cast = "(half)" if prefix == "HALF" else ""
            macros |= {name: f"({cast}{value.hex()}{literal})" for name, value in values.items()}
    if "cl_khr_fp64" in target.extensions:
        macros["HUGE_VAL"] = "(1.0 / 0.0)"
    return macros


def header(text: str, target: Target, options: Sequence[str]) -> str:
    """Return the declarations that `text` needs. Leaving out those that it never names halves the time to parse."""
    macros = {name: value for name, value in known_macros(target, options).items() if value != name}
    # Clang declares some built-ins only if its own header has defined these.
    if "__opencl_c_generic_address_space" not in target.features_for(options):
        macros["__opencl_c_named_address_space_builtins"] = "1"
    if macros.keys() & {"cl_khr_subgroups", "cl_intel_subgroups", "__opencl_c_subgroups"}:
        macros["__opencl_subgroup_builtins"] = "1"
    if target.wide_atomics:
        macros |= {f"atomic_{name}": f"atom_{name}" for name in _WIDE_ATOMICS if f"atomic_{name}" in text}
    macros |= {name: value for name, value in constants(target).items() if name in text}
    lines = [f"#undef {name}\n#define {name} {value}" for name, value in macros.items()]
    needs = {"double": "cl_khr_fp64", "half": "cl_khr_fp16"}
    scalars = [name for name in SCALARS if name != "bool" and (name not in needs or needs[name] in target.extensions)]
    lines += [_TYPES, _ATOMICS if target.language_for(options) >= 200 else ""]
    if "half" in scalars:
        lines.append("#pragma OPENCL EXTENSION cl_khr_fp16 : enable")
    sizes = {name: ctype.size for name in scalars if (ctype := builtin(name))}
    for name in scalars:
        for width in WIDTHS:
            sizes[f"{name}{width}"] = sizes[name] * (4 if width == 3 else width)
            if f"{name}{width}" in text or "as_" in text:
                lines.append(f"typedef {name} {name}{width} __attribute__((ext_vector_type({width})));")
    sizes |= dict.fromkeys(("size_t", "ptrdiff_t", "intptr_t", "uintptr_t"), target.address_bits // 8)
    # Drivers make macros of the as_ functions, but the parts of a macro have no place of their own in the text.
    for result, size in sizes.items():
        if f"as_{result}" in text:
            sources = [name for name in sizes if sizes[name] == size and not name.endswith("_t")]
            lines += [f"{result} __attribute__((overloadable, const)) as_{result}({name});" for name in sources]
    return "\n".join([*lines, ""])
