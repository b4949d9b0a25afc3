"""pyopencl's own algorithms, with each of their launches made twice: checked on copies, and then plain."""

import numpy as np
import pyopencl as cl
import pyopencl.array as cla
import pytest
from pyopencl import algorithm, clmath, clrandom, scan
from pyopencl.tools import VectorArg
from rig import Report, Rig, session_of

from clmagic.instruments.bounds import findings
from clmagic.language.rewrite import report

enqueue, Program = cl.enqueue_nd_range_kernel, cl.Program


class ComparedKernel:
    """Takes the place of a pyopencl Kernel."""

    def __init__(self, rig, name, launched):
        self._rig, self.function_name, self._launched = rig, name, launched
        self._plain, self._types, self._arguments = rig.plain_binary.kernel(name), None, []
        self.get_work_group_info = self._plain.get_work_group_info

    def set_scalar_arg_dtypes(self, types):
        self._types = types

    def set_args(self, *arguments):
        self._arguments = []
        for argument, kind in zip(arguments, self._types or [None] * len(arguments), strict=True):
            if isinstance(kind, VectorArg):
                self._arguments += [argument.base_data, *[np.int64(argument.offset)] * kind.with_offset]
            else:
                self._arguments.append(argument if kind is None else np.array(argument, kind).tobytes())

    def __call__(self, queue, size, local, *arguments, g_times_l=False, **_):
        self.set_args(*arguments)
        return self.launch(queue, tuple(np.multiply(size, local).tolist()) if g_times_l else size, local)

    def launch(self, queue, size, local):
        buffers = {each.int_ptr: each for each in self._arguments if isinstance(each, cl.Buffer)}
        copies = {key: cl.Buffer(queue.context, 0, buffer.size) for key, buffer in buffers.items()}
        for key, buffer in buffers.items():
            cl.enqueue_copy(queue, copies[key], buffer)
        given = [copies[each.int_ptr] if isinstance(each, cl.Buffer) else each for each in self._arguments]
        shared = Report(self._rig.session)
        self._rig.enqueue(self.function_name, size, given, shared, local=local)
        data = shared.read()
        assert not report.status(data).halted, findings.finding(self._rig.checked, self.function_name, data, size)
        event = self._plain(queue, size, local, *self._arguments)
        for key, buffer in buffers.items():
            assert _read(queue, buffer) == _read(queue, copies[key]), self.function_name
        self._launched.append(self._rig.checked.gaps[self.function_name])
        return event


def _read(queue, buffer):
    data = np.empty(buffer.size, np.uint8)
    cl.enqueue_copy(queue, data, buffer)
    return data.tobytes()


@pytest.fixture
def queue(chip, monkeypatch):
    launched = []

    class ComparedProgram:
        def __new__(cls, context, *others):
            is_ours = others and context == session_of(chip).context
            return super().__new__(cls) if is_ours else Program(context, *others)

        def __init__(self, context, text):
            self._text = text

        def build(self, options=None, **_):
            self._rig = Rig(chip, self._text, options or "")
            return self

        def __getattr__(self, name):
            return ComparedKernel(self._rig, name, launched)

    def enqueue_either(queue, kernel, size, local, *others, **options):
        if isinstance(kernel, ComparedKernel):
            return kernel.launch(queue, size, local)
        return enqueue(queue, kernel, size, local, *others, **options)

    monkeypatch.setattr(cl, "Program", ComparedProgram)
    monkeypatch.setattr(cl, "enqueue_nd_range_kernel", enqueue_either)
    yield session_of(chip).share_queue()
    cl.tools.clear_first_arg_caches()
    assert launched and not any(launched)  # all were checked in full


VALUES = np.random.default_rng(0).random(5000, dtype=np.float32)


def test_scan(queue):
    values = cla.to_device(queue, VALUES)
    scan.InclusiveScanKernel(queue.context, np.float32, "a+b", "0")(values, queue=queue)
    assert np.allclose(values.get(), np.cumsum(VALUES), rtol=1e-4)


def test_reduction(queue):
    values = cla.to_device(queue, VALUES)
    assert np.isclose(cla.dot(values, values).get(), VALUES @ VALUES, rtol=1e-4)


def test_radix_sort(queue):
    keys = (VALUES * 16).astype(np.uint32)
    sort = algorithm.RadixSort(queue.context, "uint *keys", "keys[i]", ["keys"])
    (ordered,), _ = sort(cla.to_device(queue, keys), key_bits=4, queue=queue)
    assert np.array_equal(ordered.get(), np.sort(keys))


@pytest.mark.parametrize("generator", [clrandom.PhiloxGenerator, clrandom.ThreefryGenerator])
def test_random123(queue, generator):
    values = generator(queue.context, seed=1).normal(queue, 5001, np.float32).get()
    assert abs(values.mean()) < 0.1 and abs(values.std() - 1) < 0.1


def test_bessel_function(queue):
    values = clmath.bessel_jn(3, cla.to_device(queue, np.append(VALUES * 20, 1).astype(np.float64))).get()
    assert np.isclose(values[-1], 0.019563353982668)
