"""PyTorch: a pinned DataLoader's large batches go to the device and back."""

import ctypes
import sys

import steps
import torch
from torch.utils.data import DataLoader, TensorDataset

BATCH, WIDTH, CLASSES = 16384, 8, 1000  # 512 KiB of inputs, and 128 KiB of labels


def ask_for_device_pointer(tensor):
    address, host = ctypes.c_uint64(), ctypes.c_void_p(tensor.data_ptr())
    driver = ctypes.CDLL("libcuda.so.1")
    assert driver.cuMemHostGetDevicePointer_v2(ctypes.byref(address), host, 0) == 0


def main():
    torch.manual_seed(1)
    count = steps.count() * BATCH
    data = TensorDataset(torch.randn(count, WIDTH), torch.randint(CLASSES, (count,)))
    for batch in DataLoader(data, BATCH, num_workers=2, pin_memory=True):
        for tensor in batch:
            assert tensor.is_pinned()
            doubled = (tensor.to("cuda", non_blocking=True) * 2).to("cpu", non_blocking=True)
            torch.cuda.synchronize()
            assert doubled.is_pinned() and torch.equal(doubled, tensor * 2)
    if "--map" in sys.argv:
        ask_for_device_pointer(batch[0])
    print("PASSED")


if __name__ == "__main__":
    main()
