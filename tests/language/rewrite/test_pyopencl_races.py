"""pyopencl's scan and reduction, with each of their launches also made under `--check`, which must find nothing."""

import numpy as np
import pyopencl as cl
import pytest
import test_pyopencl_kernels as theirs
from test_pyopencl_kernels import queue  # noqa: F401

import clmagic


@pytest.mark.parametrize("algorithm", [theirs.test_scan, theirs.test_reduction])
def test_no_false_alarm(chip, queue, monkeypatch, algorithm):  # noqa: F811
    context, runs, launch = clmagic.use(chip).context, [], theirs.ComparedKernel.launch

    def checked_too(self, queue, size, local):
        # The scan reads global memory after a barrier that orders only local memory, which is a race.
        text = self._rig.text.replace(
            "barrier(CLK_LOCAL_MEM_FENCE)", "barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE)"
        )
        kernel = clmagic.build(text, options=self._rig.source.options).kernels[self.function_name]
        copies, values = {}, []
        for param, value in zip(kernel.params, self._arguments, strict=True):
            if isinstance(value, cl.Buffer):
                contents = np.frombuffer(theirs._read(queue, value), np.uint8)
                value = copies.setdefault(value, cl.Buffer(context, cl.mem_flags.COPY_HOST_PTR, hostbuf=contents))
            values.append(np.frombuffer(value, param.dtype)[0] if isinstance(value, bytes) else value)
        runs.append(kernel.over(size, local=local, check=True)(*values))
        return launch(self, queue, size, local)

    monkeypatch.setattr(theirs.ComparedKernel, "launch", checked_too)
    algorithm(queue)
    assert runs and all(run.checked for run in runs)
    assert not [note for run in runs for note in run.notes if "same value" in note]
