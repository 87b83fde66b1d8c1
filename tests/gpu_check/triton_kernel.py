"""The kernel of torch_parts.py. Triton reads annotations as its own, so it has none."""

import triton
import triton.language as tl


@triton.jit
def multiply(left, right, out):
    row, column = tl.program_id(0) * 64, tl.program_id(1) * 64
    tile = tl.dot(left.load([row, 0]), right.load([column, 0]).T)
    places = tl.arange(0, 64)
    tl.store(out + (row + places[:, None]) * 512 + column + places[None, :], tile)
