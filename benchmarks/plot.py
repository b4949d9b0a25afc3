"""Draws the files that `round_trip.py --save` wrote:  python benchmarks/plot.py OUT.png FILE.json..."""

from __future__ import annotations

import json
import sys
from pathlib import Path

from clmagic import text
from clmagic.plots import style

LINES = ("pyopencl", "CuPy", "clmagic", "clmagic, -o")


def main(picture: str, *files: str) -> None:
    figure = style.picture("round trips", 3.2)
    for index, (file, axes) in enumerate(zip(files, figure.subplots(1, len(files), squeeze=False)[0], strict=True)):
        saved = json.loads(Path(file).read_text())
        sizes = [int(size) for size in saved["times"]]
        for name, colour in zip(LINES, style.SERIES, strict=False):
            if times := [1e3 * each[name] for each in saved["times"].values() if name in each]:
                axes.loglog(sizes, times, marker="o", markersize=3, color=colour, label=None if index else name)
        style.dress(axes, title=saved["device"], x="size of each array", y="round trip (ms)", grid="both")
        ticks = [1 << power for power in range(10, 31, 5)]
        axes.set_xticks(ticks, map(text.size, ticks))
        axes.minorticks_off()
    style.legend(figure)
    figure.savefig(picture, dpi=130, facecolor="none")


if __name__ == "__main__":
    main(*sys.argv[1:])
