"""The flag grammar, and seeded fuzzing of all three parsers."""

import contextlib
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from clmagic import ClError, LaunchError
from clmagic.api.flags import grammar
from clmagic.api.flags.table import FLAGS
from clmagic.compiler import diagnostics
from clmagic.compiler.source import load
from clmagic.worker import protocol


@pytest.mark.parametrize(
    ("line", "values"),
    [
        ("-g (w - 2, h - 2) -q", {"global": ["(w - 2, h - 2)"], "quiet": [""]}),
        ("-g n -1 -l img.shape[::-1]", {"global": ["n -1"], "local": ["img.shape[::-1]"]}),
        ("-g (n -l) -a x=-y -a s=len('a -q')", {"global": ["(n -l)"], "arg": ["x=-y", "s=len('a -q')"]}),
        ("--global=8 -DN=4 -D M -I/a/b", {"global": ["8"], "define": ["N=4", "M"], "include": ["/a/b"]}),
        ('--options "-D X -w" --options -cl-opt-disable', {"options": ["-D X -w", "-cl-opt-disable"]}),
        ("-g 4 # don't -q\n--plot # four", {"global": ["4"], "plot": [""]}),
        ("--label it's done :) --plot", {"label": ["it's done :)"], "plot": [""]}),
    ],
)
def test_a_value_runs_to_the_next_flag(line, values):
    assert grammar.parse(line).values == values


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("--glob 8", "Did you mean `--global`"),
        ("-g", "needs a value"),
        ("--plot yes", "takes no value"),
        ("-q -plot", "Did you mean `--plot`"),
        ("-g (8 -o c", "never closed"),
        ("-r 2 -r 3", "given twice"),
    ],
)
def test_slips_are_named(line, words):
    with pytest.raises(LaunchError, match=words):
        grammar.parse(line)


def test_lists_and_assignments():
    assert grammar.split("c, d[m,n] ,e") == ["c", "d[m,n]", "e"]
    assert grammar.assignments("a=1,2, B.n=f(x, y=2)") == [("a", "1,2"), ("B.n", "f(x, y=2)")]
    assert grammar.assignments("n==2") == [(None, "n==2")]
    assert grammar.sides("c.sum(axis=0)==a>=b", "--expect") == ("c.sum(axis=0)", "a>=b")


def test_expansion():
    names = {"n": 4, "on": True}
    assert (
        grammar.expand("$n {n * 2} {{n}} $$ {on} { {'a': 1}['a'] }", lambda code: eval(code, names)) == "4 8 {n} $ 1 1"
    )


def soup(pieces):
    return st.lists(st.sampled_from(pieces) | st.text(max_size=4), max_size=30).map("".join)


FLAG_PIECES = [*FLAGS, *" ()[]{}'\"\\,=$-", " ", " ", "n"]
LOG_PIECES = [
    "error: ",
    "warning: ",
    "note: ",
    "<kernel>",
    "/t/tempfile_a.cl",
    ":1",
    ":0",
    ":999999999",
    ": ",
    "\n",
    "é",
    "ptxas ",
    "Cannot find symbol f",
]
SOURCE = load("__kernel void k(__global int *x) { /* é */ f(); }")


def read_flags(line):
    for read in (grammar.parse, grammar.split, grammar.assignments, lambda value: grammar.expand(value, str)):
        with contextlib.suppress(ClError):
            read(line)


def read_log(log):
    return diagnostics.parse(log, SOURCE)[1]


@settings(max_examples=400)
@given(soup(FLAG_PIECES))
def test_any_line_gives_flags_or_a_clerror(line):
    read_flags(line)
    with contextlib.suppress(ClError):
        assert set(grammar.parse(line).values) <= {flag.name for flag in FLAGS.values()}


@settings(max_examples=400)
@given(soup(LOG_PIECES))
def test_any_log_gives_diagnostics_that_print(log):
    assert all(found.severity in str(found) for found in read_log(log))


@given(st.lists(st.binary(max_size=8) | st.just(b"\x1eMA") | st.integers(), max_size=10), st.integers(1, 40))
def test_a_workers_messages_survive_any_text_and_any_cut(items, size):
    stream = b"".join(item if isinstance(item, bytes) else protocol.frame(b"\x1eMARK", item) for item in items)
    pieces = iter([stream[at : at + size] for at in range(0, len(stream), size)] + [b""])
    printed, messages = bytearray(), []
    protocol.receive(pieces.__next__, b"\x1eMARK", printed.extend, messages.append)
    assert messages == [item for item in items if isinstance(item, int)]
    assert printed == b"".join(item for item in items if isinstance(item, bytes))


def steps(function, argument):
    """The lines of Python that a call runs: a measure of work that no other process can disturb."""
    count = 0

    def trace(frame, event, _):
        nonlocal count
        count += 1
        return trace

    previous = sys.gettrace()
    sys.settrace(trace)
    try:
        function(argument)
    finally:
        sys.settrace(previous)
    return count


@pytest.mark.parametrize(("read", "pieces"), [(read_flags, ["-a x=1 ", *FLAG_PIECES]), (read_log, LOG_PIECES)])
def test_work_grows_linearly(read, pieces):
    for piece in [*pieces, "".join(pieces)]:
        read(piece * 99)  # for what only a first call does. The same text again would come from a cache.
        assert steps(read, piece * 400) <= 5 * steps(read, piece * 100), piece


@pytest.mark.parametrize("piece", ["a", " ", "/", ":1", "1:1:", "error: ", ",", ", a", "\t", "{", "$", "-", " -a"])
def test_no_pattern_backtracks_on_a_long_line(piece):
    # Quadratic matching would take hours here, and meet the suite's time limit.
    line = piece * (1_000_000 // len(piece))
    read_flags(line[:300_000])
    assert len(read_log(line)) <= 1
