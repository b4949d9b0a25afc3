"""What the notes on arithmetic add to `--check`: the checker with them against the checker alone."""

from __future__ import annotations

import functools
import sys
import time
import uuid

from harness import arguments, choose, race, verdict
from races import KERNELS, case

import clmagic
from clmagic import text
from clmagic.api.launch import bind_arguments
from clmagic.binding.request import Binding
from clmagic.instruments import runner
from clmagic.instruments.equipping import equip
from clmagic.instruments.numerics.instrument import ArithmeticChecker
from clmagic.instruments.races.instrument import RaceChecker

INSTRUMENTS = {"alone": [RaceChecker], "with notes": [RaceChecker, ArithmeticChecker]}


def check(binding: Binding, instruments: list[type]) -> None:
    session = binding.sessions[0]
    launch = equip(binding.plan, session.device, [make() for make in instruments])
    assert not any(runner.run(launch, binding.operands(), [session]).readings)


def main() -> int:
    device, met = choose(arguments(__doc__).parse_args().device), []
    for name in KERNELS:
        work = case(name, "gpu" if device.kind == "gpu" else "cpu")
        kernel = clmagic.build(f"typedef int never_built_{uuid.uuid4().hex};\n{work.code}").kernels["run"]
        arrays = [clmagic.ClArray(each, fast=True) for each in work.inputs()]
        binding = bind_arguments(kernel.over(work.size, local=work.local, check=True), (*arrays, work.n))
        calls, first = {way: functools.partial(check, binding, made) for way, made in INSTRUMENTS.items()}, {}
        for way, call in calls.items():
            start = time.perf_counter()
            call()
            first[way] = time.perf_counter() - start
        print(f"\n{name}, n = {work.n}")
        for what, times in (("first launch, with its build", first), ("later launches", race(calls, least=3))):
            words = f"{what}, {text.seconds(times['with notes'])} against {text.seconds(times['alone'])}"
            met.append(verdict(words, times["with notes"] / times["alone"], at_most=2))
    return not all(met)


if __name__ == "__main__":
    sys.exit(main())
