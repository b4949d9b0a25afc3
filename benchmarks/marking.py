"""`python -m clmagic mark` on a small class and on a larger one: the time for each submission must not grow."""

from __future__ import annotations

import csv
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import harness
import nbformat

CELLS = [
    "%load_ext clmagic\nimport numpy as np\nimport clmagic",
    f"%%cl -q\n{harness.ADD}",
    """@clmagic.exercise
def test_add(rng):
    a, b, c = rng.random((3, 64), dtype=np.float32)
    add.over(64)(a, b, c)
    clmagic.expect(c, a + b)""",
]


def mark(count: int, device: str | None) -> float:
    """Seconds for `count` right answers. They are alike, so the driver's cache has their builds."""
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(cell) for cell in CELLS])
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "class").mkdir()
        for name in ("teacher", *[f"class/{number}" for number in range(count)]):
            nbformat.write(notebook, Path(folder, f"{name}.ipynb"))
        command = [sys.executable, "-m", "clmagic", "mark", "teacher.ipynb", "class", "--csv", "marks.csv"]
        environment = os.environ | ({"CLMAGIC_DEVICE": device} if device else {})
        began = time.perf_counter()
        subprocess.run(command, cwd=folder, env=environment, check=True, capture_output=True)
        seconds = time.perf_counter() - began
        with Path(folder, "marks.csv").open(newline="") as file:
            assert [row["total"] for row in csv.DictReader(file)] == ["1"] * count
    return seconds


def main() -> int:
    parser = harness.arguments(__doc__)
    parser.add_argument("--sizes", type=int, nargs=2, default=(3, 12), help="of the two classes, such as 10 100")
    given = parser.parse_args()
    harness.choose(given.device)
    mark(1, given.device)
    times = {count: mark(count, given.device) for count in given.sizes}
    harness.show({f"{count} submissions": seconds for count, seconds in times.items()})
    small, large = (times[count] / count for count in given.sizes)
    return not harness.verdict("time for each, in the larger class against the smaller", large / small, at_most=1.25)


if __name__ == "__main__":
    sys.exit(main())
