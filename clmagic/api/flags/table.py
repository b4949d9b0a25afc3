"""The flags of `%%cl`, declared once: the parser, the help and Tab completion all read this table."""

from __future__ import annotations

from typing import NamedTuple

CONTINUATION = "//cl:"  # This starts a line of the source that holds more flags.


class Flag(NamedTuple):
    """`takes` names the value, if there is one. A value that is `text` is not Python, and may be quoted."""

    long: str
    short: str
    takes: str
    help: str
    repeats: bool = False
    text: bool = False

    @property
    def name(self) -> str:
        return self.long.removeprefix("--")

    @property
    def spelling(self) -> str:
        return self.short or self.long


BUILDING = (
    Flag("--define", "-D", "NAME[=VALUE]", "Define a macro.", repeats=True, text=True),
    Flag("--include", "-I", "DIR", "Look for headers in this folder.", repeats=True, text=True),
    Flag("--options", "", '"..."', "Pass options to the compiler.", repeats=True, text=True),
    Flag(
        "--device",
        "-d",
        "SELECTOR",
        "The device for this cell. Several, or `all`, split the range.",
        text=True,
    ),
    Flag("--name", "-n", "VAR", "Keep the Program in this variable."),
    Flag("--header", "", "NAME", 'The cell is no program, but what #include "NAME" reads.', text=True),
    Flag("--quiet", "-q", "", "Show only problems and printf output."),
)
RUNNING = (
    Flag(
        "--global",
        "-g",
        "EXPR",
        "Run over this many work-items: -g n, -g w,h. In a chain, -g KERNEL=EXPR.",
        True,
    ),
    Flag("--local", "-l", "EXPR", "The size of a work-group. In a chain, -l KERNEL=EXPR.", True),
    Flag("--offset", "", "EXPR", "The first global id.", True),
    Flag("--round-up", "", "", "Round the global size up to a multiple of the local size."),
    Flag("--out", "-o", "c,d[m,n]", "Bind new zeroed arrays, by default of the reversed global size.", True),
    Flag("--in", "-i", "A,B", "These variables never change, though their parameters are not const.", True),
    Flag(
        "--arg",
        "-a",
        "NAME=EXPR",
        "Bind a parameter to an expression. In a chain, -a KERNEL.NAME=EXPR.",
        True,
    ),
    Flag("--kernel", "-k", "A,B", "The kernels to run, in order. Needed when the cell has several."),
    Flag("--repeat", "-r", "N", "Run N times between one copy-in and one copy-out."),
    Flag("--swap", "", "A,B[,C]", "Exchange two arrays after each step, or rotate three. A ends the newest.", True),
    Flag("--counter", "", "T[=START]", "Parameter T receives the step number, from 0 or from START."),
    Flag("--show", "", "EXPR", "Draw this array, and redraw it while -r runs."),
    Flag("--every", "", "N", "The steps between two pictures of --show."),
    Flag("--pipeline", "", "N", "Overlap copies and computing, in N chunks."),
    Flag("--label", "", "TEXT", "Name the run in plots.", text=True),
    Flag("--plot", "", "", "Draw the timeline of copy-in, kernel and copy-out."),
)
DEBUGGING = (
    Flag("--guard", "", "MODE", "Check every access: auto (unless it repeats a launch that passed), always or never."),
    Flag("--timeout", "", "SECONDS", "Stop a kernel that runs longer."),
    Flag("--check", "", "", "Also find data races, divergent barriers, reads of unset memory, NaNs and overflows."),
    Flag("--racy", "", "A,B", "Races on these arrays are meant. --check still checks the rest.", True),
    Flag("--expect", "", "GOT=WANT", "Fail unless GOT, after the run, is what WANT was before it.", True),
    Flag("--explain", "", "C[I]|ID", "Show where an element came from, or step through the work-item of this id."),
    Flag("--rtol", "", "EXPR", "The relative tolerance of --expect."),
    Flag("--atol", "", "EXPR", "The absolute tolerance of --expect."),
)
MEASURING = (
    Flag("--bench", "", "", "Time the launch properly, on copies: only -o arrays receive results."),
    Flag("--trace", "", "", "Count and draw every access. With --bench, draw the roofline from the counts."),
    Flag("--flops", "", "EXPR", "Benchmark, with the rate of this many operations beside the device's ceiling."),
    Flag("--bytes", "", "EXPR", "The same for bytes read and written. With --flops, draw the roofline."),
    Flag("--tune", "", "NAME=V1,V2", "Try each value as a macro and in the other flags, and run the best.", True),
    Flag("--restrict", "", "EXPR", "Tune only where this is true.", True),
    Flag("--budget", "", "SECONDS", "The time for --tune, or else for --bench."),
    Flag("--inspect", "", "", "Show work-group limits, memory, registers and assembly. Needs no -g."),
    Flag("--show-host", "", "", "Print a plain pyopencl script that does what the cell does."),
)
GROUPS = {"Building": BUILDING, "Running": RUNNING, "Debugging": DEBUGGING, "Measuring": MEASURING}
FLAGS = {
    spelling: flag for group in GROUPS.values() for flag in group for spelling in (flag.long, flag.short) if spelling
}
NEED_A_RANGE = tuple(flag for flag in (*RUNNING, *DEBUGGING, *MEASURING) if flag.name != "inspect")
NEED_ANOTHER = {"restrict": ("tune",), "every": ("show",), "budget": ("bench", "tune", "flops", "bytes")}
