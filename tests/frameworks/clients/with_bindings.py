"""cuda-bindings: NVRTC, the driver API and the runtime API, against NumPy.

Its arguments, if any, are an NVRTC to use and the version of PTX that this must write.
"""

import ctypes
import sys

import numpy as np
from cuda.bindings import driver, nvrtc, runtime

SOURCE = b"""extern "C" __global__ void saxpy(float a, const float *x, float *y, int n)
{ int i = blockIdx.x * blockDim.x + threadIdx.x; if (i < n) y[i] += a * x[i]; }"""
COUNT = 1000


def ok(answer):
    assert int(answer[0]) == 0, answer[0]
    return answer[1] if len(answer) > 1 else None


if sys.argv[1:]:
    ctypes.CDLL(sys.argv[1])  # the bindings take one that is loaded
program = ok(nvrtc.nvrtcCreateProgram(SOURCE, b"saxpy.cu", 0, [], []))
ok(nvrtc.nvrtcCompileProgram(program, 0, []))
ptx = bytearray(ok(nvrtc.nvrtcGetPTXSize(program)))
ok(nvrtc.nvrtcGetPTX(program, ptx))
assert not sys.argv[1:] or f".version {sys.argv[2]}\n".encode() in ptx, ptx

x, y = np.random.default_rng(1).random((2, COUNT), dtype=np.float32)
on_device = [ok(runtime.cudaMalloc(x.nbytes)) for _ in range(2)]
stream = ok(driver.cuStreamCreate(0))
for address, values in zip(on_device, (x, y), strict=True):
    ok(driver.cuMemcpyHtoDAsync(address, values.ctypes.data, values.nbytes, stream))
kernel = ok(driver.cuModuleGetFunction(ok(driver.cuModuleLoadData(bytes(ptx))), b"saxpy"))
arguments = [np.array([2], np.float32), *np.array(on_device, np.uint64)[:, None], np.array([COUNT])]
addresses = np.array([each.ctypes.data for each in arguments], np.uint64)
ok(driver.cuLaunchKernel(kernel, 4, 1, 1, 256, 1, 1, 0, stream, addresses.ctypes.data, 0))
found = np.empty_like(y)
to_host = runtime.cudaMemcpyKind.cudaMemcpyDeviceToHost
ok(runtime.cudaMemcpy(found.ctypes.data, on_device[1], found.nbytes, to_host))
np.testing.assert_allclose(found, y + 2 * x, rtol=1e-6)
print("PASSED")
