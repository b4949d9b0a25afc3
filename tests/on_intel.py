"""Runs pytest with Intel's CPU runtime as the device: `python tests/on_intel.py notebooks`."""

import os
import sys

from support import intel_environment

if __name__ == "__main__":
    os.execve(sys.executable, [sys.executable, "-m", "pytest", *sys.argv[1:]], os.environ | intel_environment())
