"""The time from the last key to a squiggle, in JupyterLab under Chromium, with the kernel idle."""

from __future__ import annotations

import statistics
import sys
import tempfile
from pathlib import Path

from harness import ADD, verdict

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from browser import Lab, chromium, jupyter_server

HELPER = "float f{0}(float x) {{\n    for (int i = 0; i < {0}; i++)\n        x = sqrt(x + i);\n    return x;\n}}\n"
CELLS = {"5 lines": ADD, "105 lines": "".join(map(HELPER.format, range(20))) + ADD}
# Both moments are taken in the page. The second is the frame that first has the squiggle.
WATCH = """editor => {
    editor.addEventListener("keydown", event => { window.pressed = event.timeStamp }, { once: true, capture: true });
    window.delay = new Promise(function look(resolve) {
        requestAnimationFrame(() =>
            editor.querySelector(".clmagic-squiggle") ? resolve(performance.now() - window.pressed) : look(resolve));
    });
}"""


def delays(lab: Lab, source: str, count: int) -> list[float]:
    """Milliseconds. Each time, a new slip is typed at the end, and then taken back."""
    cell, found = lab.type(f"%%cl -g a.size -o c\n{source}"), []
    for letter in "abcdefghijklmnopqrstuvwxyz"[:count]:
        cell.locator(".cm-content").evaluate(WATCH)
        lab.page.keyboard.press(letter)
        found.append(lab.page.evaluate("window.delay"))
        lab.page.keyboard.press("Backspace")
        lab.page.wait_for_timeout(500)
    return found


def main() -> int:
    with tempfile.TemporaryDirectory() as home, chromium() as browser, jupyter_server(Path(home)) as server:
        lab = Lab(browser, server, "editor.ipynb")
        lab.run("%load_ext clmagic")
        print(f"the first squiggle, which starts a worker: {delays(lab, ADD, 1)[0]:.0f} ms")
        met = [
            verdict(f"median ms to a squiggle, {name}", statistics.median(delays(lab, source, 15)), at_most=300)
            for name, source in CELLS.items()
        ]
    return not all(met)


if __name__ == "__main__":
    sys.exit(main())
