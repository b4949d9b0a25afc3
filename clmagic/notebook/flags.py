"""The help that `%%cl?` shows, made from the table of flags."""

from __future__ import annotations

import textwrap

from clmagic.api.flags.table import FLAGS, GROUPS

_COMMON = ("-g", "-l", "-o", "-a", "-D", "-q", "--expect", "--plot")
_INTRODUCTION = """\
Build OpenCL kernels and define them as variables. With -g, also run.

    %%cl -g a.size -o c
    __kernel void add(__global const float *a, __global const float *b, __global float *c) {
        size_t i = get_global_id(0);
        c[i] = a[i] + b[i];
    }

Each parameter is bound to the variable of its name. `const` arrays are copied in; others are
copied in and out, in place. `%cl FILE` takes the same flags for a file.

A value runs to the next flag, so spaces and minus signs need no quotes. Leading lines that start
with //cl: continue the flags. EXPR is Python; -a and -o also know `local_size` and `num_groups`.
$name and {expr} expand in -D, -I, --options, -d, --label and FILE. Defaults: %config ClMagics
"""


def reference() -> str:
    lines = [_INTRODUCTION]
    common = [FLAGS[spelling] for spelling in _COMMON]
    others = {title: [flag for flag in group if flag not in common] for title, group in GROUPS.items()}
    for title, group in {"Most used": common, **others}.items():
        lines.append(title)
        for flag in group:
            usage = f"  {f'{flag.short}, ' if flag.short else ''}{flag.long} {flag.takes}"
            lines.append(textwrap.fill(flag.help, 100, initial_indent=f"{usage:<28} ", subsequent_indent=" " * 29))
        lines.append("")
    return "\n".join(lines)
