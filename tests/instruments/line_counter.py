"""An example of an instrument: it counts how often the statements of each line run."""

from collections import Counter

import numpy as np

from clmagic.instruments import runner
from clmagic.instruments.equipping import equip
from clmagic.instruments.instrument import BufferRequest, Hooks, Instrument, Needs


class LineHooks(Hooks):
    """The device's half. Each line has a word in a buffer, and each statement adds 1 to its line's."""

    parameters = ("__global uint *clmagic_lines",)
    fields = ("__global uint *lines;",)  # Functions that the kernel calls find the buffer here.

    def __init__(self, parsed, kernel):
        self.words = {}

    def begin(self, frame):
        return [f"{frame.state()}->lines = clmagic_lines;"]

    def statement(self, frame, node):
        word = self.words.setdefault(frame.parsed.place(node.start).line, len(self.words))
        return [f"atomic_inc({frame.state()}->lines + {word})"]

    def table(self, checks):
        return list(self.words)


class LineCounter(Instrument):
    """The host's half. Each kernel of a launch gets a buffer, and the reading is the sum of them all, by line."""

    def hooks(self, step):
        return LineHooks

    def needs(self, plan, builds, device):
        return Needs.one_each([BufferRequest("the line counts", 4 * len(build.table)) for build in builds])

    def read(self, builds, buffers):
        counts = Counter()
        for build, buffer in zip(builds, buffers, strict=True):
            counts.update(dict(zip(build.table, buffer.read(np.uint32).tolist(), strict=True)))
        return dict(counts)


def count_lines(binding):
    """Run a bound launch on copies of its arrays, and give the count for each line."""
    session = binding.sessions[0]
    launch = equip(binding.plan, session.device, [LineCounter()])
    outcome = runner.run(launch, binding.operands(), [session], timeout=binding.options.timeout, on_copies=True)
    return outcome.readings[0]
