"""What the front end's tests share: reading a source, and running one on the driver with nothing in between."""

import warnings

import pyopencl as cl

import clmagic
from clmagic.compiler.source import load
from clmagic.language.analysis.program import analyse
from clmagic.language.read.parsing import Target, parse


def parsed(text, *args, **options):
    return parse(load(text, *args, **options), Target.of(clmagic.current().device))


def program(text, *args, **options):
    return analyse(parsed(text, *args, **options))


def kernel_text(params, body, before=""):
    """The kernel `k`, whose body starts on line 3, and in which `i` and `lid` are the first global and local ids."""
    return f"{before}\n__kernel void k({params}) {{ int i = get_global_id(0), lid = get_local_id(0);\n{body}\n}}"


def facts(params, body, before=""):
    return program(kernel_text(params, body, before)).kernels["k"]


def built(text, options=()):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", cl.CompilerWarning)
        return cl.Program(clmagic.current().context, text).build(list(options), cache_dir=False)


def run(driver_program, name, *args, size=1):
    """Launch a kernel, and copy each array back."""
    queue = cl.CommandQueue(driver_program.context)
    given = [cl.Buffer(queue.context, cl.mem_flags.COPY_HOST_PTR, hostbuf=a) if a.shape else a for a in args]
    cl.Kernel(driver_program, name)(queue, (size,), None, *given)
    for array, buffer in zip(args, given, strict=True):
        if array.shape:
            cl.enqueue_copy(queue, array, buffer)
