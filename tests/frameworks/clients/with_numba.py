"""numba-cuda against NumPy. With --dry, the kernel's result is not checked."""

import sys

import numpy as np
from numba import cuda, float32

BLOCK = 128


@cuda.jit
def add_squares(values, total):
    squares = cuda.shared.array(BLOCK, float32)
    i = cuda.grid(1)
    squares[cuda.threadIdx.x] = values[i] ** 2 if i < values.size else 0
    cuda.syncthreads()
    if cuda.threadIdx.x == 0:
        for square in squares:
            cuda.atomic.add(total, 0, square)


values = np.random.default_rng(1).random(1000, dtype=np.float32)
total = cuda.to_device(np.zeros(1, np.float32))
add_squares[8, BLOCK](cuda.to_device(values), total)
(found,) = total.copy_to_host()
if "--dry" not in sys.argv:
    np.testing.assert_allclose(found, (values**2).sum(), rtol=1e-4)

# Its arrays are freed with no context current, and the next use starts afresh. That is not so in
# the newest release, which goes on with the context that it has reset, and never retains it again.
cuda.close()
if "--dry" not in sys.argv:
    np.testing.assert_array_equal(cuda.to_device(values).copy_to_host(), values)
print("PASSED")
