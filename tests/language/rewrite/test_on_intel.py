"""The checks are OpenCL C for any driver, so their tests also run on a second compiler."""

import os
import subprocess
import sys
from pathlib import Path

from support import intel_environment


def test_the_checks_pass_their_tests_on_intels_runtime():
    here = Path(__file__)
    others = [path for path in here.parent.glob("test_*.py") if path != here]
    environment = {**os.environ, **intel_environment(), "TESTED_CPU_DRIVER": "intel(r)"}
    # Its vectoriser overflows the stack on the `strict` kernel, which holds every kind of access at once.
    command = [sys.executable, "-m", "pytest", "-q", "-m", "not gpu", "-k", "not strict", *others]
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert done.returncode == 0 and "skipped" not in done.stdout, done.stdout[-4000:] + done.stderr[-2000:]
