"""PyTorch's heavy kernels, at sizes for which the libraries pick what is special to each GPU.

It is for a dry run, so it checks that calls succeed and not what they compute. It prints each part
that it has done.
"""

import sys

import steps
import torch
import triton
import triton.language as tl
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from triton.tools.tensor_descriptor import TensorDescriptor

ARCH = torch.cuda.get_device_capability()
HALF = torch.bfloat16 if ARCH >= (8, 0) else torch.float16
PARTS = {}


def part(since=(7, 5)):
    def add(function):
        if since <= ARCH:
            PARTS[function.__name__] = function
        return function

    return add


def empty(*shape, dtype=HALF, learns=False):
    return torch.empty(shape, dtype=dtype, device="cuda", requires_grad=learns)


def products(dtype):
    for rows, inner, columns in (2048, 2048, 2048), (1, 4096, 1024), (200, 8192, 72):
        a, b = empty(rows, inner, dtype=dtype), empty(inner, columns, dtype=dtype)
        torch.addmm(empty(columns, dtype=dtype), a, b)
        (a @ b) @ b.T
    torch.bmm(*empty(2, 16, 512, 512, dtype=dtype))


@part()
def fp32():
    products(torch.float32)


@part(since=(8, 0))
def tf32():
    torch.set_float32_matmul_precision("high")
    products(torch.float32)
    torch.set_float32_matmul_precision("highest")


@part()
def fp16():
    products(torch.float16)


@part(since=(8, 0))
def bf16():
    products(torch.bfloat16)


@part(since=(8, 9))
def fp8():
    a, b = empty(2, 2048, 2048, dtype=torch.float8_e4m3fn)
    for shape in (), (2048, 1):
        scale = empty(*shape, dtype=torch.float32)
        torch._scaled_mm(a, b.T, scale, scale.t(), out_dtype=torch.bfloat16)


def attention(backend):
    query, key, value = (empty(2, 8, 1024, 64, learns=True) for _ in range(3))
    with sdpa_kernel(backend):
        out = nn.functional.scaled_dot_product_attention(query, key, value, is_causal=True)
        out.sum().backward()


@part()
def math_attention():
    attention(SDPBackend.MATH)


@part()
def efficient_attention():
    attention(SDPBackend.EFFICIENT_ATTENTION)


@part(since=(8, 0))
def flash_attention():
    attention(SDPBackend.FLASH_ATTENTION)


@part(since=(8, 0))
def cudnn_attention():
    attention(SDPBackend.CUDNN_ATTENTION)


@part()
def convolution():
    for dtype, layout in (HALF, torch.channels_last), (torch.float32, torch.contiguous_format):
        layers = nn.Sequential(nn.Conv2d(64, 128, 3, padding=1), nn.BatchNorm2d(128))
        layers.to("cuda", dtype, memory_format=layout)
        images = empty(16, 64, 56, 56, dtype=dtype, learns=True)
        layers(images.to(memory_format=layout)).sum().backward()


@triton.jit
def square(source, target, SIDE: tl.constexpr):
    places = tl.arange(0, SIDE)[:, None] * SIDE + tl.arange(0, SIDE)[None, :]
    tile = tl.load(source + places)
    tl.store(target + places, tl.dot(tile, tile))


@part()
def triton_kernel():
    square[(1,)](empty(64, 64), empty(64, 64, dtype=torch.float32), 64)


@triton.jit
def move(source, target):
    row = tl.program_id(0) * 128
    target.store([row, 0], source.load([row, 0]))


@part(since=(9, 0))
def triton_with_tensor_maps_and_clusters():
    maps = [TensorDescriptor.from_tensor(empty(512, 64), [128, 64]) for _ in range(2)]
    move[(4,)](*maps, num_ctas=2)


@part()
def other_libraries():
    """cuFFT, cuSOLVER and cuSPARSE, through calls that read no result."""
    matrix = empty(512, 512, dtype=torch.float32)
    torch.fft.irfft2(torch.fft.rfft2(matrix))
    torch.linalg.cholesky_ex(matrix)
    torch.linalg.qr(matrix)
    torch.eye(512).to_sparse_csr().cuda() @ matrix


@part()
def profiler():
    with torch.profiler.profile() as seen:
        empty(64, 64) @ empty(64, 64)
    assert any(row.key == "aten::mm" for row in seen.key_averages())


@part()
def graph():
    a, b = empty(2, 2048, 2048)
    a @ b
    captured = torch.cuda.CUDAGraph()
    with torch.cuda.graph(captured):
        (a @ b).relu()
    captured.replay()


@part()
def training():
    model = nn.TransformerEncoderLayer(1024, 16, 2048, batch_first=True, device="cuda")
    optimizer = torch.optim.AdamW(model.parameters(), fused=True)
    batch = torch.zeros(4, 256, 1024).pin_memory()
    for _ in range(steps.count()):
        optimizer.zero_grad()
        with torch.autocast("cuda", HALF):
            loss = model(batch.to("cuda", non_blocking=True)).square().mean()
        loss.backward()
        optimizer.step()
        loss.item()


print(torch.cuda.get_device_name())
for name in sys.argv[1:] or PARTS:
    PARTS[name]()
    torch.cuda.synchronize()
    print(name, flush=True)
