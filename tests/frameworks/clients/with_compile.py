"""torch.compile, whose Triton kernels are machine code. Only calls are checked."""

import torch
from steps import count


@torch.compile
def blend(x, y):
    return (x.sin() * y).sum()


x, y = torch.randn(2, 1000, device="cuda")
for _ in range(count()):
    blend(x, y).item()
print("PASSED")
