"""Triton: a softmax against the CPU's, which needs keep_ptx or a real GPU.

With --dry, an autotuned product through tensor maps too, timed in a graph, and no check.
"""

import sys

import torch
import triton
import triton.language as tl

CHOICES = [triton.Config({"BLOCK": size}, num_stages=3) for size in (64, 128)]


@triton.autotune(CHOICES, key=["N"])
@triton.jit
def multiply(a, b, c, N: tl.constexpr, BLOCK: tl.constexpr):
    left, right, out = (
        tl.make_tensor_descriptor(a, [N, N], [N, 1], [BLOCK, BLOCK]),
        tl.make_tensor_descriptor(b, [N, N], [N, 1], [BLOCK, BLOCK]),
        tl.make_tensor_descriptor(c, [N, N], [N, 1], [BLOCK, BLOCK]),
    )
    row, column = tl.program_id(0) * BLOCK, tl.program_id(1) * BLOCK
    total = tl.zeros((BLOCK, BLOCK), tl.float32)
    for k in range(0, N, BLOCK):
        total = tl.dot(left.load([row, k]), right.load([k, column]), total)
    out.store([row, column], total.to(tl.float16))


@triton.jit
def softmax(rows, out, width, BLOCK: tl.constexpr):
    places = tl.program_id(0) * width + tl.arange(0, BLOCK)
    inside = tl.arange(0, BLOCK) < width
    row = tl.load(rows + places, inside, -float("inf"))
    powers = tl.exp(row - tl.max(row))
    tl.store(out + places, powers / tl.sum(powers), inside)


def run():
    multiply[lambda given: (N // given["BLOCK"],) * 2](a, b, c, N)


rows = torch.randn(5, 300)
out = torch.empty_like(rows, device="cuda")
softmax[(5,)](rows.cuda(), out, 300, 512)
if "--dry" in sys.argv:
    N = 512
    triton.set_allocator(lambda size, *_: torch.empty(size, dtype=torch.int8, device="cuda"))
    a, b, c = torch.ones(3, N, N, dtype=torch.float16, device="cuda")
    run()
    assert multiply.best_config in CHOICES
    assert triton.testing.do_bench_cudagraph(run, rep=1) > 0
else:
    torch.testing.assert_close(out.cpu(), rows.softmax(1))
print("PASSED")
