"""CuPy against NumPy."""

import cupy as cp
import numpy as np

SOURCE = """extern "C" __global__ void reverse(const float *in, float *out, int n)
{ int i = blockIdx.x * blockDim.x + threadIdx.x; if (i < n) out[n - 1 - i] = in[i]; }"""


def same(found, expected):
    np.testing.assert_allclose(found.get(), expected, rtol=1e-4, atol=1e-5)


a, b = np.random.default_rng(1).random((2, 48, 48), dtype=np.float32)
x, y = cp.asarray(a), cp.asarray(b)
same(cp.exp(x) * y + 1, np.exp(a) * b + 1)
same(x.sum(), a.sum())
same(x.max(axis=0), a.max(axis=0))
same(y.argmin(axis=1), b.argmin(axis=1))
same(x @ y, a @ b)
out = cp.empty(a.size, cp.float32)
cp.RawKernel(SOURCE, "reverse")((9,), (256,), (x, out, np.int32(a.size)))
same(out, a.ravel()[::-1])
print("PASSED")
