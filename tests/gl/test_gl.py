"""Buffers and textures of a real OpenGL context, which EGL gives without a display."""

import concurrent.futures
import contextlib
import pickle
import subprocess
import sys

import moderngl
import numpy as np
import pytest
from stopping import Stop
from support import kernel

import clmagic
from clmagic import BindingError, ClArray, Image, KernelFault, gl
from clmagic.gl import context

SIZE = 32
VERTEX_SHADER = """#version 330
in vec2 position;
out vec2 where;
void main() { where = position; gl_Position = vec4(position, 0, 1); }"""
FRAGMENT_SHADER = """#version 330
uniform sampler2D picture;
in vec2 where;
out vec4 colour;
void main() { colour = texture(picture, where); }"""
PAINT = """__kernel void paint(write_only image2d_t picture, float blue) {
    int x = get_global_id(0), y = get_global_id(1);
    write_imagef(picture, (int2)(x, y), (float4)(16 * x, 8 * y, blue, 255) / 255);
}"""


@pytest.fixture
def ctx():
    made = moderngl.create_context(standalone=True, backend="egl")
    yield made
    made.release()


@pytest.fixture
def move():
    return kernel("__global float *x, float by", "x[i] += by;")


def floats(buffer):
    return np.frombuffer(buffer.read(), np.float32).tolist()


def new(ctx, *values):
    buffer = ctx.buffer(np.array(values, np.float32))
    return buffer, gl.buffer(buffer, np.float32)


def in_a_thread(call, *args):
    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        return pool.submit(call, *args).result()


@pytest.mark.parametrize("by_name", [False, True])
def test_kernels_move_vertices_and_paint_a_texture_for_a_frame(device, ctx, move, by_name):
    square = ctx.buffer(np.array([[-1, -1], [0, -1], [-1, 0], [0, 0]], np.float32))
    picture = ctx.texture((SIZE // 2, SIZE // 2), 4)
    picture.filter = moderngl.NEAREST, moderngl.NEAREST
    picture.use()
    program = ctx.program(vertex_shader=VERTEX_SHADER, fragment_shader=FRAGMENT_SHADER)
    scene, frame = ctx.vertex_array(program, square, "position"), ctx.simple_framebuffer((SIZE, SIZE))
    frame.use()
    vertices = gl.buffer(square.glo if by_name else square, (np.float32, 2))
    pixels = gl.texture(picture.glo if by_name else picture)
    assert (type(vertices), vertices.shape, type(pixels), pixels.shape) == (ClArray, (4, 2), Image, (16, 16, 4))
    step, paint = move.over(8), clmagic.build(PAINT).kernels["paint"].over((16, 16))
    y, x = np.mgrid[:SIZE, :SIZE]
    for turn in range(1, 5):  # the square moves up and right, by four pixels each time
        with gl.acquired(vertices, pixels):
            step(vertices, 0.125)
            step(vertices, 0.125)
            paint(pixels, 50 * turn)
        frame.clear()
        scene.render(moderngl.TRIANGLE_STRIP)
        inside = (np.minimum(x, y) >= 4 * turn) & (np.maximum(x, y) < 4 * turn + 16)
        expected = np.stack([x % 16 * 16, y % 16 * 8, np.full_like(x, 50 * turn)], -1) * inside[..., None]
        np.testing.assert_array_equal(np.frombuffer(frame.read(), np.uint8).reshape(SIZE, SIZE, 3), expected)
    assert ctx.error == "GL_NO_ERROR"


def test_each_side_sees_what_the_other_wrote(device, ctx, move):
    buffer, x = new(ctx, 1, 2)
    step = move.over(2)
    for start in (10, 20, 30):
        buffer.write(np.float32([start, 0]))
        gl.acquire(x)
        step(x, 1)
        x[1] = 7
        in_a_thread(step, x, 1)
        assert (clmagic.to_device(x).get().tolist(), floats(buffer)) == ([start + 2, 8], [start, 0])
        gl.release(x)
        assert floats(buffer) == [start + 2, 8]


def test_a_cell_runs_on_it_only_while_it_is_acquired(ctx, shell):
    buffer, x = new(ctx, 1, 2)
    shell.set(x=x)
    cell = "%%cl -g x.size\n__kernel void twice(__global float *x) { x[get_global_id(0)] *= 2; }"
    with gl.acquired(x):
        shell.run(cell)
    with pytest.raises(BindingError, match="acquire"):
        shell.run(cell)
    assert floats(buffer) == [2, 4]


@pytest.mark.parametrize(
    ("code", "dtype", "channels"),
    [
        ("f1", "u1", 3),
        ("f2", "f2", 2),
        ("f4", "f4", 1),
        ("u1", "u1", 4),
        ("i2", "i2", 3),
        ("u4", "u4", 1),
        ("nu2", "u2", 4),
    ],
)
@pytest.mark.parametrize("size", [(5, 3), (5, 3, 2)])
def test_texture_formats(ctx, code, dtype, channels, size):
    pixels = np.random.default_rng(0).integers(0, 100, (*size[::-1], channels)).astype(dtype).squeeze()
    texture = (ctx.texture if len(size) == 2 else ctx.texture3d)(size, channels, pixels, dtype=code)
    image = gl.texture(texture)
    assert (image.dtype, image.normalized) == (pixels.dtype, code in ("f1", "nu2"))
    with gl.acquired(image):
        np.testing.assert_array_equal(image.get(), pixels)
        image += 1
    assert texture.read() == (pixels + 1).tobytes()


def test_a_kernel_paints_three_channels(ctx):
    texture = ctx.texture((3, 2), 3)
    with gl.acquired(image := gl.texture(texture)):
        clmagic.build(PAINT).kernels["paint"].over((3, 2))(image, 9)
    assert list(texture.read()[-6:]) == [16, 8, 9, 32, 8, 9]


def test_the_state_of_the_context_neither_matters_nor_changes(ctx):
    texture, other, spare = ctx.texture((3, 2), 1, bytes(range(6))), ctx.texture((1, 1), 1), ctx.buffer(reserve=64)
    image, current = gl.texture(texture), context.current()
    state = [
        ("glBindTexture", 0x0DE1, 0x8069, other.glo),
        *[("glBindBuffer", target, target + 2 + (target == 0x88EC), spare.glo) for target in (0x88EB, 0x88EC)],
        *[("glPixelStorei", what, what, 8) for what in (0x0D02, 0x0D05, 0x0CF2, 0x0CF5)],
    ]
    with contextlib.ExitStack() as stack:
        for setting in state:
            stack.enter_context(current.setting(*setting))
        with gl.acquired(image):
            image *= 2
        assert [current.ask("glGetIntegerv", query) for _, _, query, _ in state] == [value for *_, value in state]
    assert (list(texture.read()), ctx.error) == ([0, 2, 4, 6, 8, 10], "GL_NO_ERROR")


def test_every_use_needs_it_acquired(ctx, move):
    buffer, x = new(ctx, 1, 2)
    step, theirs = move.over(2), clmagic.to_device(np.zeros(2, np.float32))
    uses = [
        *(x.get, x.upload, x.download, x.to_pyopencl, lambda: x.host().__enter__(), lambda: x.download(blocking=False)),
        *(lambda: step(x, 1), lambda: step.bench(x, 1), lambda: x.compute(move, 2, others=[1]), lambda: theirs + x),
        *(lambda: x[0], lambda: x.__setitem__(0, 1), lambda: np.asarray(x), lambda: x + 1, lambda: pickle.dumps(x)),
    ]
    for _ in range(2):  # before it has ever been acquired, and after a launch that could be repeated
        for use in uses:
            with pytest.raises(BindingError, match=f"OpenGL buffer {buffer.glo}.*acquire it"):
                use()
        with gl.acquired(x):
            for _ in range(3):
                step(x, 1)
    assert (floats(buffer), repr(x)) == ([7, 8], "<ClArray float32 (2,), fast: held by OpenGL, as its buffer 1>")


def test_acquiring_twice_and_releasing_what_is_not_held(ctx):
    (buffer, x), (_, y) = new(ctx, 1), new(ctx, 2)
    with gl.acquired(x):
        x[0] = 5
        for arrays in ([x], [y, x], [y, y], [gl.buffer(buffer.glo, np.int32)]):
            with pytest.raises(BindingError, match="already acquired"):
                gl.acquire(*arrays)
        with pytest.raises(BindingError, match="buffer 2 is not acquired"):
            gl.release(x, y)
        with pytest.raises(BindingError, match=r"clmagic.gl.release\(x\)"):
            x.release()
    assert floats(buffer) == [5]
    with pytest.raises(BindingError, match="not acquired"):
        gl.release(x)
    x.release()
    with pytest.raises(BindingError, match="was released"):
        gl.acquire(x)


@pytest.mark.parametrize("by_name", [False, True])
@pytest.mark.parametrize(
    ("change", "words"),
    [(moderngl.Buffer.release, "was deleted"), (lambda b: b.orphan(4), "was resized, from 8 bytes to 4 bytes")],
)
def test_a_deleted_or_resized_buffer(ctx, by_name, change, words):
    buffers = [ctx.buffer(reserve=8) for _ in range(3)]
    before, during, sound = (gl.buffer(each.glo if by_name else each) for each in buffers)
    change(buffers[0])
    with pytest.raises(BindingError, match=words):
        gl.acquire(sound, before)
    with pytest.raises(BindingError, match=f"(?s){words}.*stays acquired"), gl.acquired(during, sound):
        during[:] = sound[:] = 3
        change(buffers[1])
    assert during.get().tolist() == floats(buffers[2]) == [3, 3]


def test_a_deleted_texture_whose_name_is_used_again(ctx):
    texture = ctx.texture((2, 2), 4)
    image = gl.texture(texture)
    texture.release()
    ctx.texture((2, 2), 4)
    with pytest.raises(BindingError, match="texture 1 was deleted"):
        gl.acquire(image)


def test_the_wrong_thread(ctx):
    buffer, x = new(ctx, 1)
    for given in (buffer, buffer.glo):
        with pytest.raises(BindingError, match="This thread has no OpenGL context"):
            in_a_thread(gl.buffer, given)
    with pytest.raises(BindingError, match="wrong thread.*`MainThread`"):
        in_a_thread(gl.acquire, x)
    with gl.acquired(x):
        x[0] = 2
        with pytest.raises(BindingError, match="wrong thread"):
            in_a_thread(gl.release, x)
    assert floats(buffer) == [2]


def test_another_context_with_the_same_names(ctx):
    buffer, x = new(ctx, 1)
    second = moderngl.create_context(standalone=True, backend="egl")
    other, y = new(second, 2)
    assert other.glo == buffer.glo
    for use in (lambda: gl.acquire(x), lambda: gl.buffer(buffer)):
        with pytest.raises(BindingError, match="not current"):
            use()
    with gl.acquired(y):
        assert y[0] == 2
    second.release()
    with ctx, gl.acquired(x):
        assert x[0] == 1


def test_a_queued_fault_is_raised_by_release_and_never_reaches_opengl(ctx):
    buffer, x = new(ctx, 0, 0)
    scatter = kernel("__global float *x, __global const int *to", "x[to[i]] += 1;").over(2)
    good, bad = (clmagic.to_device(np.int32(to)) for to in ([0, 1], [0, 2]))
    gl.acquire(x)
    for to in (good, good, good, bad):
        scatter(x, to)
    with pytest.raises(KernelFault, match=r"(?s)x\[2\].*as they were when they were acquired"):
        gl.release(x)
    with gl.acquired(x):
        assert x.get().tolist() == floats(buffer) == [0, 0]


def test_an_error_in_the_block_hands_the_array_back(ctx):
    buffer, x = new(ctx, 1)
    with pytest.raises(ZeroDivisionError), gl.acquired(x):
        x[0] = 2
        x[0] = 1 // 0
    assert floats(buffer) == [2]


def test_bad_input(ctx):
    buffer, x = new(ctx, 1, 2, 3)
    for use, words in [
        (lambda: gl.buffer(ctx.texture((1, 1), 1)), "takes a moderngl Buffer"),
        (lambda: gl.texture(buffer), "takes a moderngl Texture or Texture3D"),
        (lambda: gl.buffer(0), "positive integer"),
        (lambda: gl.buffer(99), "buffer 99 was deleted, or never made"),
        (lambda: gl.buffer(buffer, np.float64), "12 bytes.*float64"),
        (lambda: gl.buffer(buffer, "floaty"), "not a dtype"),
        (lambda: gl.texture(ctx.depth_texture((2, 2))), "holds depths"),
        (lambda: gl.texture(ctx.texture_cube((2, 2), 4).glo), "not a plain 2-D or 3-D texture"),
        (lambda: gl.acquire(buffer), "that `gl.buffer` or `gl.texture` gave"),
        (lambda: gl.acquire(ClArray.zeros(1)), "that `gl.buffer` or `gl.texture` gave"),
        (lambda: x.resize(5), "size and flags are fixed"),
    ]:
        with pytest.raises(BindingError, match=words):
            use()


def test_a_bare_import_has_it_and_needs_no_moderngl():
    code = "import sys, clmagic; clmagic.gl.acquired; assert 'moderngl' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_stop_at_any_moment_of_a_block_hands_the_buffer_back_whole(ctx, move):
    vertices = ctx.buffer(np.zeros(SIZE, np.float32))
    x, launch = gl.buffer(vertices), move.over(SIZE)

    def work():
        with gl.acquired(x):
            launch(x, 1)

    def value():
        (only,) = set(np.frombuffer(vertices.read(), np.float32))
        return only

    for _ in range(3):
        work()
    for place in range(Stop(work).places):
        before, stop = value(), Stop(work, place)
        assert stop.error or not stop.stack, stop.stack
        work()
        assert value() - before in (1, 2), stop.stack
