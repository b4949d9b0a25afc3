"""Writes the plain pyopencl program that does what a Binding does."""

from __future__ import annotations

import dataclasses
import keyword
import re
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyopencl as cl

from clmagic.binding import layouts
from clmagic.binding.arrays import NumpyArgument
from clmagic.binding.request import Binding
from clmagic.compiler import driver
from clmagic.compiler.ctype import SCALARS
from clmagic.compiler.source import File, Source
from clmagic.execute import narrow_groups
from clmagic.language.facts import Param
from clmagic.measure import copies
from clmagic.plan.plan import Arg, Rotation

SPELLED_OUT = 64  # The script holds at most this many numbers of one array.
_OWN = """
    cl np cltypes rfn tempfile Path SOURCE HEADERS bytes complex print range ValueError
    run rng flags context queue program step folder name text
"""


def script(binding: Binding) -> str:
    """Return a module whose `run` takes the input arrays and returns the written ones.

    Call this before the binding runs.
    """
    return _Writer(copies.on_copies(binding)).module()


class _Writer:
    def __init__(self, binding: Binding) -> None:
        self.binding, self.source = binding, binding.calls[0].signature.printable or binding.calls[0].source
        if computed := len(self.source.computed_headers):  # The script finds these through its -I options.
            self.source = dataclasses.replace(self.source, files=self.source.files[:-computed])
        steps = [
            step._replace(local_size=call.geometry.local_size)
            for call, step in zip(binding.calls, binding.plan.steps, strict=True)
            if step in binding.plan.running
        ]
        self.steps = [narrow_groups.shaped(step, self.source, binding.sessions[0].device) for step in steps]
        self.given = copies.arrays_of(binding)
        self._taken = set(_OWN.split())
        self.arrays = [self._name(entry.name) for entry in binding.arrays]
        self.buffers = [self._name(f"{name}_buffer") for name in self.arrays]
        # A step whose groups are reshaped has lines of its own in front of the source, and so a program of its own.
        sources = enumerate(dict.fromkeys([self.source, *[each.source for each in self.steps]]))
        self.prefixes = {source: self._name(f"ROW_PREFIX_{number}") for number, source in sources if number}
        launched = dict.fromkeys((each.source, each.step.kernel) for each in self.steps)
        self.kernels = {(source, name): self._name(f"{name}_kernel") for source, name in launched}
        shapes = (arg.value[:2] for step in binding.plan.steps for arg in step.args if arg.kind == "image")
        self.images = {key: self._name(f"{self.arrays[key[0]]}_image") for key in dict.fromkeys(shapes)}
        samplers = {arg.value: arg.name for step in binding.plan.steps for arg in step.args if arg.kind == "sampler"}
        self.samplers = {settings: self._name(name) for settings, name in samplers.items()}

    def _name(self, wanted: str) -> str:
        name = re.sub(r"\W", "_", wanted)
        while name in self._taken or keyword.iskeyword(name):
            name += "_"
        self._taken.add(name)
        return name

    def module(self) -> str:
        entries = list(zip(self.arrays, self.given, strict=True))
        inputs = [(name, entry) for name, entry in entries if not entry.blank]
        results = [name for name, entry in entries if entry.returns]
        call = f"run({', '.join(name for name, _ in inputs)})"
        body = [
            *self._validate_shapes(inputs),
            *self._build(),
            "",
            *self._copy_in(),
            *self._launch(),
            "",
            *self._copy_out(results),
        ]
        main = [line for name, entry in inputs for line in _example(name, entry.array)]
        main += [f"{', '.join(results)} = {call}" if results else call, *(f'print("{n} =", {n})' for n in results)]
        code = "\n".join([f"def {call}:", *_indented(body), "", "", 'if __name__ == "__main__":', *_indented(main)])
        if "rng." in code:
            code = code.replace('"__main__":\n', '"__main__":\n    rng = np.random.default_rng(0)\n')
        imports = {
            "tempfile.": "import tempfile\nfrom pathlib import Path\n",
            "": "import numpy as np\nimport pyopencl as cl",
            "rfn.": "from numpy.lib import recfunctions as rfn",
            "cltypes.": "from pyopencl import cltypes",
        }
        head = [line for word, line in imports.items() if word in code]
        return "\n".join([*head, "", *_sources(self.source, self._renamed()), *self._prefixes(), "", "", code, ""])

    def _prefixes(self) -> Iterator[str]:
        for source, name in self.prefixes.items():
            lines = source.preamble[: len(source.preamble) - len(self.source.preamble)]
            yield "# PoCL gets groups that are one work-item wide wrong. This lets them run as rows, with the same ids."
            yield f"{name} = {_quoted(chr(10).join(lines))}"

    @staticmethod
    def _validate_shapes(inputs: list[tuple[str, NumpyArgument]]) -> Iterator[str]:
        if inputs:
            yield "# The ranges, scalars and outputs below suit only arrays of the cell's shapes."
            names, shapes = (
                ", ".join(f"np.shape({name})" for name, _ in inputs),
                [each.array.shape for _, each in inputs],
            )
            yield f"if [{names}] != {shapes}:"
            yield f'    raise ValueError(f"run needs the shapes {shapes}, not {{[{names}]}}. Edit its sizes first.")'
            yield ""

    def _renamed(self) -> list[str]:
        names = driver.binary(self.binding.sessions[0], self.binding.calls[0].signature.source).names
        return [name for name in dict.fromkeys(name for _, name in self.kernels) if names[name] != name]

    def _build(self) -> Iterator[str]:
        options = [repr(option) for option in (*self.source.options, *(f"-I{path}" for path in self.source.search))]
        yield "# A context owns memory and programs, and a queue runs commands. PYOPENCL_CTX picks the device."
        yield "context = cl.create_some_context(interactive=False)"
        yield "queue = cl.CommandQueue(context)"
        lines = []
        if has_headers := len(self.source.files) > 1:
            options += [repr("-I"), "folder"]
        for source in dict.fromkeys(source for source, _ in self.kernels):
            code = f"{self.prefixes[source]} + SOURCE" if source in self.prefixes else "SOURCE"
            lines.append(f"program = cl.Program(context, {code}).build({_listed(options) if options else ''})")
            its = [(kernel, name) for (each, kernel), name in self.kernels.items() if each == source]
            lines += [f'{name} = cl.Kernel(program, "{kernel}")' for kernel, name in its]
        if has_headers:
            yield "with tempfile.TemporaryDirectory() as folder:"
            yield "    for name, text in HEADERS.items():"
            yield '        Path(folder, name).write_text(text, encoding="utf-8")'
        yield from _indented(lines) if has_headers else lines

    def _copy_in(self) -> Iterator[str]:
        if self.arrays:
            yield "# Give each array the layout that the kernel expects, and copy it to the device."
            yield "flags = cl.mem_flags"
        for name, buffer, entry in zip(self.arrays, self.buffers, self.given, strict=True):
            yield from _laid_out(name, entry)
            access = "flags.READ_WRITE" if entry.written else "flags.READ_ONLY"
            if entry.nbytes:
                yield f"{buffer} = cl.Buffer(context, {access} | flags.COPY_HOST_PTR, hostbuf={name})"
            else:
                yield f"{buffer} = None  # OpenCL has no empty buffers"
        for (_, image), name in self.images.items():
            layout = f"cl.ImageFormat(cl.channel_order.{image.order}, cl.channel_type.{image.channel_type})"
            yield f"{name} = cl.create_image(context, flags.READ_WRITE, {layout}, {image.size})"
        for (normalized, addressing, filtering), name in self.samplers.items():  # PoCL keeps none alive for a launch
            edges, blend = cl.addressing_mode.to_string(addressing), cl.filter_mode.to_string(filtering)
            yield f"{name} = cl.Sampler(context, {normalized}, cl.addressing_mode.{edges}, cl.filter_mode.{blend})"
        if self.arrays:
            yield ""

    def _launch(self) -> Iterator[str]:
        plan = self.binding.plan
        yield "# A launch takes the queue, the global and local sizes, and arguments of exact types."
        if plan.parts:
            yield "# The cell ran the range in parts. Here it runs whole, on one device."
        lines = [line for shaped in self.steps for line in self._step(shaped)]
        swaps = {self._move(rotation): rotation.turns for rotation in plan.rotations}
        if lines and (plan.repeat > 1 or self.binding.options.counter):
            start = self.binding.options.start
            yield f"for step in range({f'{start}, ' if start else ''}{start + plan.repeat}):"
            yield from _indented([*lines, *swaps])
            yield from (f"{swap}  # the last step needs no swap" for swap, n in swaps.items() if n < plan.repeat)
        else:
            yield from [*lines, *(swap for swap, turns in swaps.items() for _ in range(turns))]

    def _move(self, rotation: Rotation) -> str:
        return " = ".join(", ".join(self.buffers[slot] for slot in rotation.after(turns)) for turns in (0, 1))

    def _step(self, shaped: narrow_groups.Shaped) -> Iterator[str]:
        step, (size, local, offset) = shaped.step, shaped.range_of(None)
        images: list[Any] = [(self.images[a.value[:2]], *a.value) for a in step.args if a.kind == "image"]
        boxes = [f"offset=0, origin={(0,) * len(image.size)}, region={image.size}" for _, _, image, _ in images]
        for (name, slot, _, _), box in zip(images, boxes, strict=True):
            yield f"cl.enqueue_copy(queue, {name}, {self.buffers[slot]}, {box})"
        args = ["queue", str(size), str(local), *map(self._argument, step.args, step.known.params)]
        args += [f"global_offset={offset}"] if offset else []
        yield f"{self.kernels[shaped.source, step.kernel]}({', '.join(args)})"
        for (name, slot, _, written), box in zip(images, boxes, strict=True):
            if written:
                yield f"cl.enqueue_copy(queue, {self.buffers[slot]}, {name}, {box})"

    def _argument(self, arg: Arg, param: Param) -> str:
        if arg.kind == "array":
            return self.buffers[arg.value]
        if arg.kind == "image":
            return self.images[arg.value[:2]]
        if arg.kind == "null":
            return "None"
        if arg.kind == "local":
            return f"cl.LocalMemory({arg.value})"
        if arg.kind == "sampler":
            return self.samplers[arg.value]
        ctype = param.ctype
        if arg.kind == "counter":
            return f"{_dtype(ctype.dtype)}(step)"
        if ctype.leaf.kind != "scalar":
            return f"bytes.fromhex({arg.value.hex(' ', -4)!r})"
        numbers = np.frombuffer(arg.value, ctype.leaf.dtype)
        if ctype.kind == "scalar":
            return f"{_dtype(numbers.dtype)}({_literal(numbers[0])})"
        return f"np.array({_literal(numbers)}, {_dtype(numbers.dtype)})"

    def _copy_out(self, results: list[str]) -> Iterator[str]:
        if results:
            yield "# Copy the results back. Each copy waits for the kernels before it."
        for name, buffer, entry in zip(self.arrays, self.buffers, self.given, strict=True):
            if entry.returns and entry.nbytes:
                yield f"cl.enqueue_copy(queue, {name}, {buffer})"
                if padding := len(entry.layout.padding):
                    yield f"{name} = {name}[..., :-{padding}]"
        yield f"return {', '.join(results)}" if results else "queue.finish()"


def _indented(lines: list[str]) -> list[str]:
    return [f"    {line}" if line else "" for line in lines]


def _listed(items: list[str]) -> str:
    return f"[{', '.join(items)}]"


def _sources(source: Source, renamed: list[str]) -> Iterator[str]:
    """Yield the script's SOURCE and HEADERS. The `renamed` kernels have a built-in's name, which the driver would
    change.
    """

    def relinked(file: File) -> str:
        code = file.text
        for start, end, index in reversed(file.includes):
            code = f'{code[:start]}"header{index}.h"{code[end:]}'
        return code

    lines = [*(f"#undef {name}" for name in renamed), *source.preamble, relinked(source.files[0])]
    yield "SOURCE = " + _quoted("\n".join(lines))
    if len(source.files) > 1:
        yield "HEADERS = {"
        yield from (f'    "header{i}.h": {_quoted(relinked(file))},' for i, file in enumerate(source.files[1:], 1))
        yield "}"


def _quoted(code: str) -> str:
    """Return a literal that reads as the code does, where Python allows that."""
    code = f"\n{code.strip(chr(10))}\n"
    if all(character.isprintable() or character in "\n\t" for character in code):
        for quotes in ('"""', "'''"):
            if quotes not in code:
                return f"r{quotes}{code}{quotes}"
    return "(\n" + "".join(f"    {line + chr(10)!r}\n" for line in code.split("\n")[1:-1]) + ")"


def _dtype(dtype: np.dtype | None) -> str:
    assert dtype is not None
    if vector := layouts.vector_of(dtype):
        scalar = next(name for name, code in SCALARS.items() if np.dtype(code) == vector[0])
        return f"cltypes.{scalar}{vector[1]}"
    if dtype.subdtype:
        return f"({_dtype(dtype.base)}, {dtype.shape})"
    if dtype.fields is None:
        return "np.bool_" if dtype.kind == "b" else f"np.{dtype.name}" if dtype.kind in "iufc" else repr(dtype.str)
    names = list(dtype.names or ())
    formats, offsets = _listed([_dtype(dtype[name]) for name in names]), [dtype.fields[name][1] for name in names]
    return f"np.dtype({{'names': {names}, 'formats': {formats}, 'offsets': {offsets}, 'itemsize': {dtype.itemsize}}})"


def _laid_out(name: str, entry: NumpyArgument) -> Iterator[str]:
    layout, dtype = entry.layout, entry.layout.dtype
    if entry.array.dtype.kind == "c":
        dtype = np.dtype(f"c{max(2 * dtype.itemsize, 8)}")
    elif layouts.vector_of(entry.array.dtype) and layout.view.dtype == dtype:
        dtype = entry.array.dtype
    elif layouts.vector_of(entry.array.dtype):
        yield f"{name} = {name}[..., None].view({_dtype(layout.view.dtype)})[..., :{layout.view.shape[-1]}]"
    if entry.blank:
        yield f"{name} = np.zeros({entry.array.shape}, {_dtype(dtype)})"
    elif layout.struct and entry.array.dtype != dtype:
        yield f"{name} = rfn.require_fields({name}, {_dtype(dtype)})"
    else:
        yield f'{name} = np.array({name}, {_dtype(dtype)}, order="C")'
    if layout.padding and not layouts.vector_of(dtype):
        if dtype.kind == "c":
            yield f"{name} = {name}[..., None].view({_dtype(layout.dtype)})"
        padding = f"np.full((*{name}.shape[:-1], {len(layout.padding)}), {layout.padding}, {name}.dtype)"
        yield f"{name} = np.concatenate([{name}, {padding}], axis=-1)  # the device has four components"


def _literal(value: np.ndarray | np.generic) -> str:
    if isinstance(value, np.ndarray):
        return _listed([_literal(item) for item in value]) if value.ndim else _literal(value[()])
    if value.dtype.names:
        return f"({''.join(f'{_literal(value[name])}, ' for name in value.dtype.names)})"  # type: ignore[index]
    if value.dtype.kind == "c":
        return f"complex({_literal(value.real)}, {_literal(value.imag)})"
    return re.sub("nan|inf", r"np.\g<0>", str(value)) if value.dtype.kind == "f" else repr(value.item())


def _example(name: str, array: np.ndarray) -> Iterator[str]:
    """Yield lines that make the array again if it is small or uniform, and otherwise one like it."""
    dtype, shape = _dtype(array.dtype), array.shape
    numbers = array.size * (array.itemsize // 4 if array.dtype.names else 1)
    is_real = array.dtype.kind in "biuf"
    if not array.size or (is_real and not array.any()):
        yield f"{name} = np.zeros({shape}, {dtype})"
    elif is_real and array.min() == array.max():
        yield f"{name} = np.full({shape}, {_literal(array.flat[0])}, {dtype})"
    elif numbers <= SPELLED_OUT:
        yield f"{name} = np.array({_literal(array)}, {dtype})"
    elif array.ndim == 1 and is_real and np.array_equal(array, np.arange(array.size)):
        yield f"{name} = np.arange({array.size}, dtype={dtype})"
    else:
        made = f"np.zeros({shape}, {dtype})"
        if array.dtype.kind in "fc":
            made = f"rng.random({shape}).astype({dtype})"
        elif is_real:  # The range is kept, in case they are indices.
            made = f"rng.integers({int(array.min())}, {int(array.max())}, {shape}, {dtype}, endpoint=True)"
        yield f"{name} = {made}  # a stand-in for the notebook's data"
