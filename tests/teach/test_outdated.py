"""After an edit or a failed cell, no call or exercise uses the earlier kernel without saying so."""

import pytest
from classroom import BROKEN, CHECK, RIGHT, WRONG

OTHER = "\n__kernel void other(int n) {}"
CALL = "x = np.ones(4, 'f4')\ntwice.over(4)(x, y := x.copy(), 4)\nprint(y[0])"
EARLIER = "This call runs an earlier version of `twice`"


@pytest.fixture
def run(notebook, request):
    """Runs a cell as JupyterLab does if `cell` names it: with an id that stays the same when it is edited."""

    def run(code, cell=None):
        content = {"code": code, "silent": False, "stop_on_error": False}
        metadata = {"cellId": f"{request.node.name} {cell}"} if cell else {}
        message = notebook.client.session.msg("execute_request", content, metadata=metadata)
        notebook.client.shell_channel.send(message)
        return notebook.collect(message["header"]["msg_id"])

    return run


@pytest.mark.parametrize("cell", ["answer", None], ids=["with ids", "without"])
@pytest.mark.parametrize(
    ("edited", "cause"),
    [
        (RIGHT.replace("__kernel ", ""), "`__kernel` may be missing"),
        (RIGHT.replace("__kernel ", "") + OTHER, "`__kernel` may be missing"),
        (RIGHT.replace("-q", "--quite"), "There is no flag '--quite'"),
        (RIGHT.replace("-q", "-x"), "`-x` is not a flag"),
        (RIGHT.replace("-q", "-D N=$nothing"), "`nothing` is not defined"),
        (RIGHT.partition("\n")[2], "must start with `%%cl`"),
        (RIGHT.replace("%%cl", "%%lc"), "must start with `%%cl`"),
        (RIGHT[1:], "must start with `%%cl`"),
        (BROKEN, "failed to define it"),
    ],
    ids=["no kernel", "one of two", "long flag", "short flag", "value", "no magic", "other magic", "one %", "build"],
)
def test_an_answer_whose_cell_is_spoilt_no_longer_passes(run, cell, edited, cause):
    run(RIGHT + OTHER, cell)
    assert "Passed" in run(CHECK).text
    run(edited, cell)
    verdict, called = run(CHECK).text, run(CALL).text
    assert verdict.startswith("Not yet")
    assert cause in verdict
    assert EARLIER in called
    assert cause in called
    run(RIGHT + OTHER, cell)
    assert "Passed" in run(CHECK).text
    assert run(CALL).text == "2.0\n"


def test_a_cell_with_no_kernel_says_so_even_when_quiet(run):
    assert "`__kernel` may be missing" in run("%%cl -q\nvoid never_was(int n) {}").text
    assert "`__kernel` may be missing" in run("@clmagic.exercise\ndef test(rng): never_was.over(1)(1)").text


@pytest.mark.parametrize("edited", [RIGHT.replace("twice", "double_it"), "# nothing", "%%cl --header moved\n//"])
def test_a_kernel_that_its_cell_no_longer_defines_is_outdated(run, edited):
    run(RIGHT, "answer")
    assert not run(edited, "answer").error
    assert "no longer defines it" in run(CHECK).text
    assert EARLIER in run(CALL).text


def test_a_launch_from_before_an_edit_says_so_once_in_a_cell(run):
    run(RIGHT, "answer")
    loop = "for _ in range(300): launch(x, y, 4)"
    assert not run(f"x, y = np.ones((2, 4), 'f4')\nlaunch = twice.over(64)\n{loop}").text
    run(RIGHT.replace("-q", "-q -n prog"), "answer")
    assert not run(loop).text
    run(WRONG, "answer")
    assert [run(loop).text.count(EARLIER) for _ in range(2)] == [1, 1]
    assert "was edited after" in run(CHECK.replace("twice.over(64)", "launch")).text
    assert run(CALL).text == "1.0\n"


def test_versions_from_two_cells_and_errors_in_python_draw_no_note(run):
    run(RIGHT.replace("-q", "-q -n first"), "first")
    run(WRONG, "second")
    assert run("twice(x, y", "third").error
    assert run(CALL).text == "1.0\n"
    assert run(CALL.replace("twice", "first.kernels['twice']")).text == "2.0\n"


def test_stop_during_a_build_outdates_the_kernel(run):
    run(RIGHT)
    run(
        "import signal, sys\n"
        "def stop(frame, *_):\n"
        "    if frame.f_code.co_name == 'describe':\n"
        "        sys.setprofile(None)\n"
        "        signal.raise_signal(signal.SIGINT)\n"
        "sys.setprofile(stop)"
    )
    stopped = run(WRONG + "// This text has not been built before.")
    assert stopped.error.startswith("KeyboardInterrupt")
    assert "It was stopped." in run(CHECK).text


@pytest.mark.parametrize(
    ("cell", "line"),
    [(None, "%%cl --header factor --quite"), ("header", "%%cl --haeder factor"), ("header", "%%cl --header renamed")],
)
def test_a_header_whose_cell_is_spoilt_outdates_its_kernels(run, cell, line):
    header = "%%cl --header factor\n#define FACTOR 2"
    run(header, cell)
    run(RIGHT.replace("-q", '-q\n#include "factor"').replace("x[i] + x[i]", "FACTOR * x[i]"))
    run(f"{line}\n#define FACTOR 3", cell)
    assert "the header `factor`" in run(CHECK).text
    assert EARLIER in run(CALL).text
    run(header, cell)
    assert "Passed" in run(CHECK).text


@pytest.mark.parametrize("flags", ["--expect y=x", "--expect y=np.load('absent.npy')", "-a x=absent", "-a n=99 -l 7"])
def test_a_kernel_that_built_is_bound_though_its_cell_fails(run, flags):
    run(WRONG)
    run("x, n, y = np.ones(60, 'f4'), 60, None")
    assert run(RIGHT.replace("-q", f"-g x.size -o y {flags}")).error
    assert run("print(y is not None and y[0])").text == ("2.0\n" if flags == "--expect y=x" else "False\n")
    assert "Passed" in run(CHECK).text
    if "expect" in flags:
        assert run("print(twice(x[:2], 2))").text == "[2. 2.]\n"


def test_a_search_with_a_wrong_expectation_binds_its_first_candidate(run):
    run(WRONG)
    run("x, n = np.ones(60, 'f4'), 60")
    failed = run(RIGHT.replace("-q", "-g 60 -l W -o y --tune W=2,4 --restrict W > 2 --expect y=x"))
    assert failed.error
    assert "built with `W=4`" in failed.text
    assert "Passed" in run(CHECK).text
