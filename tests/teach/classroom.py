"""An assignment, and answers to it."""

import nbformat

SETUP = "%load_ext clmagic\nimport numpy as np\nimport clmagic"
ANSWER = """%%cl -q
__kernel void twice(__global const float *x, __global float *y, int n) {{
    int i = get_global_id(0);
    {}
}}"""
RIGHT = ANSWER.format("if (i < n) y[i] = x[i] + x[i];")
WRONG = ANSWER.format("if (i < n) y[i] = x[i];")
STRAY = ANSWER.format("y[i] = x[i] + x[i];")  # right, but for the work-items past the end
BROKEN = ANSWER.format("if (i < n) y[i] = x[i] + x[i]")
CHECK = """def reference(x):
    return 2 * x


@clmagic.exercise(points=2)
def test_twice(rng):
    x = rng.random(60, dtype=np.float32)
    y = np.zeros_like(x)
    twice.over(64)(x, y, x.size)
    clmagic.expect(y, reference(x))"""
HALF = "def half(n):\n    return n / 2"
CHECK_HALF = """@clmagic.exercise(points=0.5)
def test_half(rng):
    n = rng.integers(1, 100)
    assert half(n) == n / 2, 'That is not half.'"""


def write(path, *cells):
    """A cell is its source, or that and its metadata."""
    pairs = [(cell, {}) if isinstance(cell, str) else cell for cell in cells]
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(s, metadata=m) for s, m in pairs])
    notebook.metadata.kernelspec = {"name": "python3", "display_name": "Python 3", "language": "python"}
    path.parent.mkdir(parents=True, exist_ok=True)
    nbformat.write(notebook, path)
    return path
