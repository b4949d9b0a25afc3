"""`@clmagic.exercise`, in a shell, in a notebook's kernel and in plain Python."""

import time

import pytest
from classroom import ANSWER, BROKEN, CHECK, RIGHT, STRAY, WRONG

import clmagic
from clmagic import LaunchError

RACY = ANSWER.format("if (i < n) { y[i] = 2 * x[i]; y[0] = i; y[0] = 2 * x[0]; }")
ENDLESS = ANSWER.format("while (i < n && x[i] >= 0) y[i] += 1;")
THRIFTY = ANSWER.format("if (i < n) y[i] = 2 * x[i];")


@pytest.fixture(autouse=True)
def not_marking(monkeypatch):
    monkeypatch.delenv("CLMAGIC_MARKING", raising=False)


def verdict(shell, *answers, options="points=2", check=CHECK):
    for answer in answers:
        shell.run(answer)
    return shell.run(check.replace("points=2", options)).bundles[-1]["text/plain"]


@pytest.mark.parametrize(
    ("answer", "words"),
    [(WRONG, "the input unchanged: what `x` held"), (STRAY, "`x[60]`"), (RACY, "data race on `y[0]`")],
    ids=["wrong", "stray", "racy"],
)
def test_a_bad_answer_gets_the_reason_and_run_all_goes_on(shell, answer, words):
    said = verdict(shell, answer)
    assert said.startswith("Not yet.")
    assert words in said
    assert "`" not in shell.last.html
    assert verdict(shell, RIGHT) == "Passed on 3 random inputs."


@pytest.mark.parametrize("variable", ["CLMAGIC_MARKING", "NBGRADER_EXECUTION"])
def test_not_yet_raises_when_marking(shell, monkeypatch, variable):
    monkeypatch.setenv(variable, "1")
    assert verdict(shell, RIGHT).startswith("Passed")
    with pytest.raises(AssertionError, match="Not yet. The result differs"):
        verdict(shell, WRONG)


def test_a_launch_that_was_prepared_or_unguarded_is_checked_too_and_only_inside(shell):
    shell.run(RACY)
    shell.run("launch = twice.over(64, guard='never')\nx = np.ones(60, 'f4')\ny = x.copy()\nlaunch(x, y, 60)")
    assert "data race" in verdict(shell, check=CHECK.replace("twice.over(64)", "launch"))
    shell.run("run = launch(x, y, 60)")
    assert not shell["run"].checked


def test_a_called_kernel_and_a_cell_inside_a_check_are_checked(shell):
    shell.run("x = np.ones(60, 'f4')\nn = 60")
    shell.run(RACY.replace("-q", "-q -g 64 -o y[x]"))
    assert "data race" in verdict(shell, check=CHECK.replace("twice.over(64)(x, y, x.size)", "y = twice(x, 60)"))
    shell.set(cell=RACY.partition("\n")[2])
    inside = "get_ipython().run_cell_magic('cl', '-q -g 64', cell)"
    assert "found 1 problem" in verdict(shell, check=CHECK.replace("twice.over(64)(x, y, x.size)", inside))


@pytest.mark.parametrize(
    "failing",
    [
        BROKEN,
        RIGHT.replace("void", "viod"),
        "void f( {\n".join([RIGHT[:8], RIGHT[8:]]),
        RIGHT.replace("-q", "--quite"),
    ],
    ids=["semicolon", "signature", "braces", "flag"],
)
def test_the_kernel_from_before_a_failed_cell_never_passes(shell, failing):
    shell.run(RIGHT)
    with pytest.raises(clmagic.ClError):
        shell.run(failing)
    assert "latest cell for `twice` failed" in verdict(shell)
    shell.run("del twice")
    assert "latest cell for `twice` failed" in verdict(shell)
    assert verdict(shell, RIGHT).startswith("Passed")


def test_other_cells_that_fail_or_use_the_name_spoil_nothing(shell):
    shell.run(RIGHT)
    with pytest.raises(clmagic.BuildError):
        shell.run("%%cl\n// void twice(\n__kernel void other(__global int *x) { twice(x) }")
    assert verdict(shell, "%%cl\nint twice(int n) { return 2 * n; }\n__kernel void other(int n) {}").startswith(
        "Passed"
    )


def test_limits_cap_any_one_work_item_and_draw_the_trace(shell):
    options = "limits={'global_reads': 1, 'global_writes': 1}"
    assert "work-item 0 of `twice` makes 2 `global_reads`, where 1 will do" in verdict(shell, RIGHT, options=options)
    assert verdict(shell, THRIFTY, options=options).startswith("Passed")
    assert shell.last.text.startswith("<Figure")
    by_numpy = CHECK.replace("twice.over(64)(x, y, x.size)", "y = 2 * x")
    assert "No kernel was launched" in verdict(shell, options=options, check=by_numpy)


def test_a_pipelined_launch_must_still_keep_to_its_parts(shell):
    check = CHECK.replace("np.zeros_like(x)", "clmagic.ClArray(np.zeros_like(x), per_item=1)")
    check = check.replace("over(64)", "over(60, local=10, pipeline=2)")
    assert verdict(shell, RIGHT, check=check).startswith("Passed")
    assert verdict(shell, ANSWER.format("y[n - 1 - i] = 2 * x[n - 1 - i];"), check=check).startswith("Not yet")


def test_a_right_answer_passes_with_two_devices_picked(shell, cpus):
    clmagic.use(cpus)
    assert verdict(shell, RIGHT).startswith("Passed")


@pytest.mark.parametrize(
    "call",
    [
        "twice.over(64)(x, y, 60)",
        "while True: pass",
        "import time; time.sleep(999)",
        "while 1: twice.over(64)(x, y, 0)",
    ],
    ids=["kernel", "Python", "sleep", "launches"],
)
def test_the_timeout_stops_an_endless_answer(shell, call):
    check = CHECK.replace("twice.over(64)(x, y, x.size)", call)
    assert "timeout of 0.3 s" in verdict(shell, ENDLESS, options="timeout=0.3", check=check)
    assert verdict(shell, RIGHT).startswith("Passed")


def test_the_timeout_leaves_out_compiling(shell):
    shell.set(source=RIGHT[8:] + f"\n__constant long unique = {time.time_ns()};")
    check = CHECK.replace("twice.over", "clmagic.build(source).kernels['twice'].over")
    assert verdict(shell, options="timeout=0.5, limits={'global_writes': 1}", check=check).startswith("Passed")


def test_stop_inside_a_check_is_brief_and_is_no_verdict(notebook):
    notebook.run(ENDLESS)
    request = notebook.start(
        CHECK.replace("points=2", "timeout=None").replace("    twice", "    print('go')\n    twice")
    )
    while notebook.client.get_iopub_msg(timeout=120)["msg_type"] != "update_display_data":  # "still running"
        pass
    notebook.manager.interrupt_kernel()
    stopped = notebook.collect(request)
    assert stopped.error.startswith("KeyboardInterrupt")
    assert len(stopped.traceback.splitlines()) < 10
    assert "Not yet" not in stopped.text
    notebook.run(RIGHT)
    assert "Passed" in notebook.run(CHECK).text


def test_stop_inside_a_library_that_clmagic_called_shows_only_the_users_lines(notebook):
    notebook.run(RIGHT)
    notebook.run(
        "import functools, signal\n"
        "get_ipython().display_pub.register_hook(stop := functools.partial(signal.default_int_handler, 2))"
    )
    try:
        stopped = notebook.run(CHECK)  # in ipykernel, as the verdict is sent
    finally:
        notebook.run("get_ipython().display_pub.unregister_hook(stop)")
    assert stopped.traceback == "line 5: @clmagic.exercise(points=2)\nKeyboardInterrupt: The check was stopped."


def test_the_inputs_differ_from_each_other_and_are_the_same_on_every_run(shell):
    drawn = []
    for _ in range(2):
        clmagic.exercise(lambda rng: drawn.append(rng.random()))
    assert drawn[:3] == drawn[3:]
    assert len(set(drawn)) == 3


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ("assert rng is None", "line 3 in test: assert rng is None"),
        ("raise SystemExit", "SystemExit"),
        ("missing()", "'missing' is not defined. Run the cell"),
        ("assert False, '<img src=x>'", "<img src=x>"),
    ],
)
def test_any_error_is_a_not_yet_and_stays_text(shell, body, words):
    assert words in verdict(shell, check=f"@clmagic.exercise\ndef test(rng):\n    {body}")
    assert "<img" not in shell.last.html


async def never_runs(rng): ...


@pytest.mark.parametrize(
    ("function", "options", "words"),
    [
        (print, {"points": -1}, "`points` must be"),
        (print, {"timeout": 0}, "`timeout` must be"),
        (print, {"limits": {"global_read": 1}}, "Did you mean `global_reads`"),
        (print, {"limits": {"sectors": "4"}}, "must be a number"),
        (print, {"limits": 4}, "takes a dict"),
        (2, {}, "by name"),
        (lambda: None, {}, "one argument"),
        (never_runs, {}, "plain function"),
    ],
)
def test_a_teachers_slip_is_an_error(function, options, words):
    with pytest.raises(LaunchError, match=words):
        clmagic.exercise(function, **options)
