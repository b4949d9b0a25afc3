"""Right kernels, and mistakes to plant in them. Each mistake has the words that tell its author the true cause."""

from typing import NamedTuple

SETUP = """
rng = np.random.default_rng(0)
n = 100
x, y = rng.random((2, n), 'f4') + 1
ints = rng.integers(1, 9, n, 'i4')
pixels = rng.integers(100, 250, (n, 3), 'u1')
A, B = rng.random((16, 24), 'f4'), rng.random((24, 16), 'f4')
M = rng.random((20, 20), 'f4')
big = x * 100
wide = rng.integers(50_000, 60_000, n, 'i4')
values = rng.random(256, 'f4')
"""

RIGHT = {
    "saxpy": """%%cl -q -g 128 -o z[n] -a alpha=2.5 --expect z=2.5*x+y
__kernel void saxpy(__global const float *x, __global const float *y, __global float *z, float alpha, int n) {
    int i = get_global_id(0);
    if (i < n) z[i] = alpha * x[i] + y[i];
}""",
    "product": """%%cl -q -g 16,16 -l 8,8 -o C -a K=24 --expect C=A@B
__kernel void product(__global const float *A, __global const float *B, __global float *C, int K) {
    __local float a[8][8], b[8][8];
    int col = get_global_id(0), row = get_global_id(1), x = get_local_id(0), y = get_local_id(1);
    float sum = 0;
    for (int t = 0; t < K / 8; t++) {
        a[y][x] = A[row * K + t * 8 + x];
        b[y][x] = B[(t * 8 + y) * 16 + col];
        barrier(CLK_LOCAL_MEM_FENCE);
        for (int k = 0; k < 8; k++) sum += a[y][k] * b[k][x];
        barrier(CLK_LOCAL_MEM_FENCE);
    }
    C[row * 16 + col] = sum;
}""",
    "halving": """%%cl -q -g 256 -l 64 -o sums[4] --expect sums=values.reshape(4,-1).sum(1)
__kernel void halving(__global const float *values, __global float *sums) {
    __local float t[128];
    int l = get_local_id(0);
    t[l] = values[get_global_id(0)];
    for (int s = get_local_size(0) / 2; s > 0; s /= 2) {
        barrier(CLK_LOCAL_MEM_FENCE);
        if (l < s) t[l] += t[l + s];
    }
    if (l == 0) sums[get_group_id(0)] = t[0];
}""",
    "grey": """%%cl -q -g n -o grey --expect grey=pixels.sum(1)//3
__kernel void average(__global const uchar *pixels, __global uchar *grey) {
    int i = get_global_id(0);
    int s = 0;
    for (int c = 0; c < 3; c++) s += pixels[3 * i + c];
    grey[i] = s / 3;
}""",
    "square": """%%cl -q -g n -o squares --expect squares=wide.astype('i8')**2
__kernel void square(__global const int *wide, __global long *squares) {
    int i = get_global_id(0);
    squares[i] = (long)wide[i] * wide[i];
}""",
    "ring": """%%cl -q -g n -o z --expect z=np.roll(x,1)
__kernel void ring(__global const float *x, __global float *z, uint n) {
    uint i = get_global_id(0);
    z[i] = x[(i + n - 1) % n];
}""",
    "softmax": """%%cl -q -g n -o z --expect z=np.exp(big-big.max())/np.exp(big-big.max()).sum()
__kernel void softmax(__global const float *big, __global float *z, int n) {
    float top = 0, total = 0;
    for (int j = 0; j < n; j++) top = fmax(top, big[j]);
    for (int j = 0; j < n; j++) total += exp(big[j] - top);
    z[get_global_id(0)] = exp(big[get_global_id(0)] - top) / total;
}""",
    "forces": """%%cl -q -g n -o z --expect z=np.sign(x[:,None]-x).sum(1)
__kernel void forces(__global const float *x, __global float *z, int n) {
    int i = get_global_id(0);
    float f = 0;
    for (int j = 0; j < n; j++) {
        float d = x[i] - x[j];
        if (j != i) f += d / fabs(d);
    }
    z[i] = f;
}""",
    "third": """%%cl -q -g n -o z --expect z=(x+y+ints)/3
__kernel void third(__global const float *x, __global const float *y, __global const int *ints, __global float *z) {
    int i = get_global_id(0);
    float acc = ints[i];
    acc += x[i] + y[i];
    z[i] = 1.0f / 3 * acc;
}""",
    "transpose": """%%cl -q -g 20,20 -o T[20,20] --expect T=M.T
__kernel void transpose(__global const float *M, __global float *T) {
    int col = get_global_id(0), row = get_global_id(1);
    T[row * 20 + col] = M[col * 20 + row];
}""",
    "rows": """%%cl -q -g 20 -o sums --expect sums=M.sum(1)
__kernel void rows(__global const float *M, __global float *sums) {
    int row = get_global_id(0);
    float sum = 0;
    for (int j = 0; j < 20; j++) sum += M[row * 20 + j];
    sums[row] = sum;
}""",
    "histogram": """%%cl -q -g n -o counts[9] --expect counts=np.bincount(ints)
__kernel void histogram(__global const int *ints, __global int *counts) {
    atomic_inc(counts + ints[get_global_id(0)]);
}""",
    "total": """%%cl -q -g n -l 10 -o total[1] --expect total=ints.sum()
__kernel void add(__global const int *ints, __global int *total) {
    atomic_add(total, ints[get_global_id(0)]);
}""",
    "smooth": """%%cl -q -g n -o z --expect z=np.convolve(x,[1,2,1],'same')
__kernel void smooth(__global const float *x, __global float *z, int n) {
    int i = get_global_id(0);
    float w[3];
    w[0] = w[2] = 1; w[1] = 2;
    float left = i > 0 ? x[i - 1] : 0, right = i < n - 1 ? x[i + 1] : 0;
    z[i] = w[0] * left + w[1] * x[i] + w[2] * right;
}""",
    "pairs": """%%cl -q -g n -l 10 -a u=(u:=x.copy()) -o z --expect z=x+np.roll(x,-1)
__kernel void pairs(__global float *u, __global float *z, int n) {
    int i = get_global_id(0);
    z[i] = u[i] + u[(i + 1) % n];
}""",
    "mirror": """%%cl -q -g 128 -o z[128] --expect z=np.arange(128)<n
__kernel void mirror(__global int *z, uint n) {
    int i = get_global_id(0);
    z[i] = i < n;
}""",
    "slope": """%%cl -q -g n -o slopes --expect slopes=np.where(ints>1,x/np.maximum(ints-1,1),0).astype(int)
__kernel void slope(__global const float *x, __global const int *ints, __global int *slopes) {
    int i = get_global_id(0);
    float d = ints[i] - 1;
    slopes[i] = d != 0 ? x[i] / d : 0;
}""",
    "count": """%%cl -q -g 1 -o z -a turns=20_000_000 --expect z=2e7
__kernel void count(__global float *z, int turns) {
    int t = 0;
    for (int j = 0; j < turns; j++) t += 1;
    z[0] = t;
}""",
    "chain": """%%cl -q -k partial,final -g partial=4 -g final=1 -o parts[4],z[1] --expect z=values.sum()
__kernel void partial(__global const float *values, __global float *parts) {
    float sum = 0;
    for (int j = 0; j < 64; j++) sum += values[get_global_id(0) * 64 + j];
    parts[get_global_id(0)] = sum;
}
__kernel void final(__global const float *parts, __global float *z) {
    z[0] = parts[0] + parts[1] + parts[2] + parts[3];
}""",
}


class Mistake(NamedTuple):
    """`edits` are pairs of old and new text. `cause` is a regular expression.

    If it `is_undefined`, a device is free to give the right result.
    """

    kernel: str
    edits: tuple[str, ...]
    cause: str
    is_undefined: bool

    @property
    def cell(self):
        cell = RIGHT[self.kernel]
        for old, new in zip(self.edits[::2], self.edits[1::2], strict=True):
            assert old in cell, old
            cell = cell.replace(old, new)
        return cell


def mistake(kernel, *edits, cause, is_undefined=False):
    return Mistake(kernel, edits, cause, is_undefined)


MISTAKES = {
    "a guard that is one short": mistake("saxpy", "i < n", "i < n - 1", cause=r"No work-item wrote `z\[99\]`"),
    "a range that is too small": mistake("saxpy", "-g 128", "-g 64", cause=r"never written: `z\[64:100\]`"),
    "a local id for a global one": mistake(
        "saxpy", "-g 128", "-g 128 -l 32", "get_global_id", "get_local_id", cause=r"race on `z\[0\]`|`z\[32:100\]`"
    ),
    "a forgotten factor": mistake("saxpy", "alpha * x", "x", cause="never uses `alpha`"),
    "the wrong array": mistake("saxpy", "+ y[i]", "+ x[i]", cause="No work-item read `y` at all"),
    "the wrong operator": mistake("saxpy", "+ y[i]", "- y[i]", cause=r"alpha \* x\[i\] - y\[i\]"),
    "a fixed index": mistake("saxpy", "y[i];", "y[0];", cause=r"No work-item read `y\[1:100\]`"),
    "a result that is never stored": mistake(
        "saxpy", "if (i < n) z[i] =", "if (i < n) alpha =", cause="Nothing was written"
    ),
    "a dropped tail": mistake(
        "product",
        *("K=24", "K=20 -a A=A[:,:20].copy() -a B=B[:20]", "C=A@B", "C=A[:,:20]@B[:20]"),
        cause=r"No work-item read `A\[:, 16:20\]` and `B\[16:20, :\]`",
    ),
    "no barrier": mistake("halving", "barrier(CLK_LOCAL_MEM_FENCE);", "", cause="race on `t", is_undefined=True),
    "a tile that is read transposed": mistake(
        "product", "b[k][x]", "b[x][k]", cause=r"came from `A\[0, :\]` and `B\[0:17:8, 0:8\]`"
    ),
    "groups that are no power of two": mistake(
        "halving",
        *("-g 256 -l 64", "-g 200 -l 100 -a values=values[:200]", "sums[4]", "sums[2]"),
        *("values.reshape(4,-1)", "values[:200].reshape(2,-1)"),
        cause=r"read 100 elements of `values`, but `sums\[0\]` came from only 64",
    ),
    "a loop that ends a turn early": mistake("halving", "s > 0", "s > 1", cause="came from only 32"),
    "local memory that is never set": mistake(
        "halving", "get_local_size(0) / 2", "get_local_size(0)", cause="uninitialised", is_undefined=True
    ),
    "all groups write one element": mistake(
        "halving", "sums[get_group_id(0)]", "sums[0]", cause=r"race on `sums\[0\]`|written by 4 work-items"
    ),
    "a sum that does not fit": mistake("grey", "int s", "uchar s", cause=r"line 5.*did not fit"),
    "a wrong stride": mistake("grey", "3 * i + c", "i + c", cause=r"No work-item read `pixels\[34:100, :\]`"),
    "a product that overflows": mistake("square", "(long)", "", "long *", "int *", cause=r"line 4.*overflowed"),
    "an unsigned index below zero": mistake("ring", "i + n - 1", "i - 1", cause=r"line 4.*below zero"),
    "a shift the wrong way": mistake("ring", "i + n - 1", "i + 1", cause=r"`z\[0\]`.*came from `x\[1\]`"),
    "an exponential that overflows": mistake("softmax", " - top", "", cause=r"line 5.*made an infinity"),
    "a particle and itself": mistake("forces", "if (j != i) ", "", cause=r"line 7.*made a NaN"),
    "an integer division": mistake("third", "1.0f / 3", "1 / 3", cause=r"warning on line 6"),
    "an integer accumulator": mistake("third", "float acc", "int acc", cause=r"warning on line 5"),
    "a constant that becomes 0": mistake("third", "1.0f / 3", "(uchar)0.333f", cause=r"warning on line 6"),
    "an unsigned test": mistake("mirror", "i < n", "n - 1 - i >= 0", cause=r"warning on line 4.*always true"),
    "a float that no int holds": mistake(
        "slope", "d != 0 ? x[i] / d : 0", "x[i] / d", cause="line 5.*infinity", is_undefined=True
    ),
    "a sum that stops growing": mistake("count", "int t", "float t", cause="line 4.*stopped growing"),
    "a range that lacks a dimension": mistake(
        "transpose", "-g 20,20", "-g 20", cause=r"(?s)dimension 1.*380 of the 400 elements of `T` were never written"
    ),
    "rows for columns": mistake("transpose", "M[col * 20 + row]", "M[row * 20 + col]", cause=r"from `M\[0, 1\]`"),
    "a sum that is overwritten": mistake("rows", "sum +=", "sum =", cause="read 20 elements of `M`, but .* only 1 "),
    "a sum that is never set": mistake(
        "rows", "sum = 0", "sum", cause="`sum`, which it has not set", is_undefined=True
    ),
    "a loop that starts at 1": mistake("rows", "j = 0", "j = 1", cause=r"No work-item read `M\[:, 0\]`"),
    "a count that is set and not added to": mistake(
        "histogram",
        "atomic_inc(counts + ints[get_global_id(0)])",
        "counts[ints[get_global_id(0)]] = 1",
        cause="race|written by",
    ),
    "an output that is cleared in the kernel": mistake(
        "total",
        "    atomic_add",
        "    if (get_global_id(0) == 55) *total = 0;\n    atomic_add",
        cause="race",
        is_undefined=True,
    ),
    "an unset private element": mistake(
        "smooth", "w[0] = w[2] = 1", "w[0] = 1", cause=r"`w\[2\]`, which it has not set", is_undefined=True
    ),
    "a stencil in place": mistake(
        "pairs",
        "z[i] = u[i]",
        "z[i] = u[i] = u[i]",
        "(i + 1) % n",
        "(i + n - 1) % n",
        "x,-1",
        "x,1",
        cause="race",
        is_undefined=True,
    ),
    "a mistake in an earlier kernel": mistake(
        "chain", "sum += values", "sum = values", cause=r"`parts\[0\]` came from only 1 "
    ),
}
