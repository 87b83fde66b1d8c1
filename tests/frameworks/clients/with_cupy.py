"""CuPy against NumPy. With --dry, no result is checked."""

import sys

import cupy as cp
import numpy as np
from cupyx.scipy import sparse

CHECKS = "--dry" not in sys.argv
SOURCE = """extern "C" __global__ void reverse(const float *in, float *out, int n)
{ int i = blockIdx.x * blockDim.x + threadIdx.x; if (i < n) out[n - 1 - i] = in[i]; }"""


def same(found, expected):
    found = found.get()
    if CHECKS:
        np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-5)


a, b = np.random.default_rng(1).random((2, 48, 48), dtype=np.float32)
x, y = cp.asarray(a), cp.asarray(b)
same(cp.exp(x) * y + 1, np.exp(a) * b + 1)
same(x.sum(), a.sum())
same(x.max(axis=0), a.max(axis=0))
same(y.argmin(axis=1), b.argmin(axis=1))
same(x @ y, a @ b)
same(x.astype("e") @ cp.eye(48, dtype="e"), a.astype("e"))
same(cp.sort(x.ravel()), np.sort(a.ravel()))
same(x[0].cumsum(), a[0].cumsum())
same(cp.fft.ifft2(cp.fft.fft2(x) * 2).real, a * 2)
same(x @ cp.linalg.solve(x + 9 * cp.eye(48), y), a @ np.linalg.solve(a + 9 * np.eye(48), b))
if CHECKS:  # its size is a result too
    few = sparse.csr_matrix(x * (x > 0.9))
    same((few @ few).toarray(), np.linalg.matrix_power(a * (a > 0.9), 2))
same(cp.random.default_rng(1).random(10000).mean().round(1), 0.5)
out = cp.empty(a.size, cp.float32)
cp.RawKernel(SOURCE, "reverse")((9,), (256,), (x, out, np.int32(a.size)))
same(out, a.ravel()[::-1])
print("PASSED")
