"""The cells of a notebook. Takes a host, its credentials, and a CUDA program."""

import ctypes
import os
import subprocess
import sys

import vgpu

host, credentials, program = sys.argv[1:]
before = dict(os.environ)
for wrong, cause in ({"credentials": "absent.pem"}, "absent.pem"), ({"gpus": "many"}, "--gpus"):
    try:
        vgpu.enable(host, **wrong)
        sys.exit(f"{wrong} was accepted")
    except vgpu.Error as error:
        assert cause in str(error), error
    assert dict(os.environ) == before

for _ in range(2):
    vgpu.enable(pool=host, credentials=credentials)
import jax_plugins.vgpu  # noqa: E402, F401

cuda, count = ctypes.CDLL("libcuda.so.1"), ctypes.c_int()
assert cuda.cuInit(0) == 0
assert ctypes.CDLL("libnvidia-ml.so.1").nvmlInit_v2() == 0
# The name that linkers look for leads to the same, started driver.
alias = ctypes.CDLL(os.environ["TRITON_LIBCUDA_PATH"] + "/libcuda.so")
assert alias.cuDeviceGetCount(ctypes.byref(count)) == 0 and count.value == 1
with open(os.environ["NCCL_TOPO_FILE"]) as topology:
    assert "<pci" in topology.read()
subprocess.run([program], check=True)
