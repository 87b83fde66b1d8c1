"""PyTorch's common operators and their gradients, in each precision, against the CPU's."""

from functools import partial

import torch
from torch.nn import functional

# As a share of the greatest value. By default cuDNN rounds singles to tf32.
TOLERANCES = {torch.float64: 1e-9, torch.float32: 2e-3, torch.float16: 5e-3, torch.bfloat16: 4e-2}
INDICES = torch.arange(64) * 7 % 20


def indexed(function):
    return lambda x: function(x, INDICES.to(x.device))


# Each with the shapes of its inputs.
OPERATORS = {
    "product": (torch.mm, (128, 128), (128, 256)),
    "odd product": (torch.mm, (33, 17), (17, 65)),
    "vector product": (torch.mv, (50, 70), (70,)),
    "batched product": (torch.bmm, (4, 16, 32), (4, 32, 24)),
    "linear": (functional.linear, (64, 64), (96, 64), (96,)),
    "convolution": (partial(functional.conv2d, stride=2), (2, 16, 16, 16), (32, 16, 3, 3)),
    "transposed convolution": (functional.conv_transpose2d, (2, 4, 6, 6), (4, 3, 3, 3)),
    "attention": (
        partial(functional.scaled_dot_product_attention, is_causal=True),
        *[(1, 2, 70, 64)] * 3,
    ),
    "batch norm": (lambda x: functional.batch_norm(x, None, None, training=True), (4, 6, 5, 5)),
    "layer norm": (lambda x, w: functional.layer_norm(x, (64,), w), (9, 64), (64,)),
    "softmax": (lambda x: x.softmax(1), (3, 5000)),
    "gelu": (functional.gelu, (300,)),
    "pooling": (lambda x: functional.avg_pool2d(x, 2), (2, 3, 8, 8)),
    "deviation": (lambda x: x.std(1), (7, 3000)),
    "sort": (lambda x: x.sort(stable=True).values, (20000,)),
    "mask": (lambda x: x[x > 0], (3000,)),
    "embedding": (indexed(lambda x, indices: functional.embedding(indices, x)), (20, 16)),
    "cross entropy": (indexed(functional.cross_entropy), (64, 20)),
}


def results_of(function, inputs, *place):
    inputs = [each.to(*place, copy=True).requires_grad_() for each in inputs]
    output = function(*inputs)
    weights = torch.arange(output.numel()).cos().bfloat16()  # which every precision holds
    output.backward(weights.reshape(output.shape).to(output))
    return [each.detach().cpu().double() for each in (output, *(each.grad for each in inputs))]


torch.manual_seed(1)
for name, (function, *shapes) in OPERATORS.items():
    for dtype, tolerance in TOLERANCES.items():
        inputs = [torch.randn(shape).to(dtype) for shape in shapes]
        on_device = results_of(function, inputs, "cuda")
        on_cpu = results_of(function, inputs, torch.float64)
        for found, expected in zip(on_device, on_cpu, strict=True):
            error = (found - expected).abs().max() / expected.abs().max()
            assert error <= tolerance, f"{name} in {dtype} is off by {error}"
print("PASSED")
