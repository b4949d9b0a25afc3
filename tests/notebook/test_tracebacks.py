"""No traceback shows clmagic's own frames for a user's mistake or for Stop: in a notebook, a script or pytest."""

import subprocess
import sys
import time

import pytest
from support import ADD

SPIN = "__kernel void spin(volatile __global int *x) { while (x[0] >= 0) x[1]++; }"


@pytest.mark.parametrize(
    ("cell", "error"),
    [
        ("d.reshape(7)", "ValueError"),
        ("d[100]", "IndexError"),
        ("d + clmagic.to_device(np.ones(3, 'f4'))", "ValueError"),
        ("d.nonsense", "AttributeError"),
        ("clmagic.ClArray(np.ones(3))[9]", "IndexError"),
        ("clmagic.settings.gaurd = 1", "AttributeError"),
        ("clmagic.sweep(add, [8], args=lambda n: 1 / 0)", "ZeroDivisionError"),
    ],
)
def test_a_mistake_in_a_notebook_shows_only_the_users_lines(notebook, cell, error):
    notebook.run("d = clmagic.to_device(np.ones(8, 'f4'))")
    notebook.run(f"%%cl -q\n{ADD}")
    *lines, last = notebook.run(cell).traceback.splitlines()
    assert last.startswith(f"{error}: ")
    assert lines and all(line.startswith("line 1") and line.endswith(cell) for line in lines)


def test_a_cause_is_shown_as_briefly_and_other_errors_are_left_alone(notebook):
    shown = notebook.run(
        "try:\n    clmagic.load('absent.cl')\nexcept Exception as e:\n    raise OSError('mine') from e"
    )
    first, cause, *rest = shown.traceback.splitlines()
    assert first == "line 2: clmagic.load('absent.cl')" and cause.startswith("BuildError: 'absent.cl' cannot be read")
    assert rest == ["line 4: raise OSError('mine') from e", "OSError: mine"]
    assert "Traceback (most recent call last)" in notebook.run("1 / 0").traceback
    notebook.run("%xmode Verbose")
    whole = notebook.run("clmagic.settings.gaurd = 1").traceback
    notebook.run("%xmode Context")
    assert "settings.py" in whole


@pytest.mark.parametrize("call", ["spin.over(1)(x)", "spin.over(1).trace(x)", "while True: d = (d + 1) * 0.5"])
def test_stop_from_python_shows_only_the_users_line(notebook, call):
    notebook.run("x, d = np.zeros(2, 'i4'), clmagic.to_device(np.ones(1 << 20, 'f4'))")
    notebook.run(f"%%cl -q\n{SPIN}")
    request = notebook.start(f"print('go', flush=True)\n{call}")
    while notebook.client.get_iopub_msg(timeout=120)["msg_type"] != "stream":
        pass
    time.sleep(1)
    notebook.manager.interrupt_kernel()
    shown = notebook.collect(request).traceback
    assert call in shown and "KeyboardInterrupt" in shown and ".py" not in shown


def test_a_script_and_pytest_show_only_the_users_frames(tmp_path):
    test = tmp_path / "test_mine.py"
    test.write_text(
        "import clmagic\n\ndef test_it():\n    clmagic.load('absent.cl')\n\nif __name__ == '__main__':\n    test_it()\n"
    )
    for options, is_whole in (([], False), (["-m", "pytest", "-q", "-p", "no:nbval"], False), (["-X", "dev"], True)):
        done = subprocess.run([sys.executable, *options, test.name], cwd=tmp_path, capture_output=True, text=True)
        said = done.stdout + done.stderr
        assert done.returncode == 1 and "clmagic.load('absent.cl')" in said and "cannot be read" in said
        assert ("loading.py" in said) == is_whole, said
