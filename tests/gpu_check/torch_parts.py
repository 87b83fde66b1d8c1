"""Runs parts of PyTorch in bf16, holds each result against the CPU's in fp32, and times its steps.

Each part takes a device and a type, and gives a function that takes one step.
"""

import argparse
import faulthandler
import json
import os
import statistics
import time
from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel

Step = Callable[[], Tensor]

CHECKED_STEPS, TIMED_STEPS = 2, 20
SAMPLES = 256
TOLERANCE = 0.05  # of the whole result's length; bf16 has 8 bits
WIDTH = 1024


def noise(device: str, dtype: torch.dtype, *shape: int) -> Tensor:
    """Values that bf16 holds exactly, so that both devices start alike."""
    return torch.randn(shape).bfloat16().to(device, dtype)


def product(device: str, dtype: torch.dtype) -> Step:
    a, b = noise(device, dtype, 2, 2048, 2048)
    return lambda: torch.addmm(a[0], a, b)


def attention(device: str, dtype: torch.dtype) -> Step:
    inputs = noise(device, dtype, 3, 2, 8, 512, 64).requires_grad_()
    weights = noise(device, dtype, 2, 8, 512, 64)
    fused = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.CUDNN_ATTENTION]

    def gradient(backend: SDPBackend) -> Tensor:
        with sdpa_kernel(backend if device == "cuda" else SDPBackend.MATH):
            out = nn.functional.scaled_dot_product_attention(*inputs, is_causal=True)
            return torch.autograd.grad(out, inputs, weights)[0]

    return lambda: torch.stack([gradient(backend) for backend in fused])


def convolution(device: str, dtype: torch.dtype) -> Step:
    images = noise(device, dtype, 16, 64, 56, 56).to(memory_format=torch.channels_last)
    filters = noise(device, dtype, 128, 64, 3, 3).to(memory_format=torch.channels_last)
    filters.requires_grad_()

    def step() -> Tensor:
        out = nn.functional.conv2d(images, filters, padding=1)
        return torch.autograd.grad(out, filters, out.detach())[0]

    return step


def triton(device: str, dtype: torch.dtype) -> Step:
    """From Hopper on, it reads through tensor maps."""
    a, b = noise(device, dtype, 2, 512, 64)
    if device == "cpu":
        return lambda: a @ b.T
    # Here, so that a machine with no Triton fails only the parts that need it.
    from triton.tools.tensor_descriptor import TensorDescriptor

    from .triton_kernel import multiply

    maps = [TensorDescriptor.from_tensor(each, [64, 64]) for each in (a, b)]

    def step() -> Tensor:
        out = torch.empty(512, 512, device=device)
        multiply[8, 8](*maps, out)
        return out

    return step


def learner(device: str, dtype: torch.dtype) -> Callable[[Tensor], Tensor]:
    """A step of a transformer's layer, which gives a gradient. Each depends on those before."""
    model = nn.TransformerEncoderLayer(WIDTH, 16, 2 * WIDTH, 0, "gelu", batch_first=True)
    optimizer = torch.optim.SGD(model.to(device).parameters(), lr=1)

    def learn(batch: Tensor) -> Tensor:
        optimizer.zero_grad(set_to_none=False)
        with torch.autocast(device, torch.bfloat16, dtype != torch.float32, cache_enabled=False):
            loss = (model(batch) - batch.roll(1, 2)).square().mean()
        loss.backward()
        optimizer.step()
        return model.linear1.weight.grad

    return learn


def training(device: str, dtype: torch.dtype) -> Step:
    learn, batch = learner(device, dtype), noise("cpu", torch.float32, 4, 256, WIDTH)
    batch = batch.pin_memory() if device == "cuda" else batch
    return lambda: learn(batch.to(device, non_blocking=True))


def graph(device: str, dtype: torch.dtype) -> Step:
    learn, batch = learner(device, dtype), noise(device, torch.float32, 4, 256, WIDTH)
    if device == "cpu":
        learn(batch)
        return lambda: learn(batch)
    aside, captured = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    aside.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(aside):
        learn(batch)
    with torch.cuda.graph(captured, stream=aside):
        gradient = learn(batch)

    def step() -> Tensor:
        captured.replay()
        return gradient

    return step


def compile(device: str, dtype: torch.dtype) -> Step:
    x, weights = noise(device, dtype, 2, WIDTH, WIDTH)

    def block(x: Tensor) -> Tensor:
        return nn.functional.layer_norm(nn.functional.gelu(x @ weights) + x.sin(), [WIDTH])

    chosen = torch.compile(block, fullgraph=True) if device == "cuda" else block
    return lambda: chosen(x)


def ranks(device: str, dtype: torch.dtype) -> Step:
    """An all-reduce with a second process, on the same GPU."""
    ours, theirs = noise(device, dtype, 2, 1 << 20)
    if device == "cpu":
        return lambda: ours + theirs
    from .two_ranks import start_ranks

    return start_ranks(ours, theirs, CHECKED_STEPS + TIMED_STEPS)


PARTS = {
    part.__name__: part
    for part in (product, attention, convolution, triton, training, graph, compile, ranks)
}


def start(name: str, device: str, dtype: torch.dtype) -> tuple[Step, Tensor]:
    torch.manual_seed(1)
    step = PARTS[name](device, dtype)
    results = [step().detach().float().cpu() for _ in range(CHECKED_STEPS)]
    return step, results[-1].flatten()


def milliseconds(step: Step) -> float:
    """As a training loop does, each step ends by reading one number."""
    before = time.perf_counter()
    step().flatten()[0].item()
    return 1000 * (time.perf_counter() - before)


def measure(name: str, is_dry: bool) -> dict[str, object]:
    step, found = start(name, "cuda", torch.bfloat16)
    taken = statistics.median(milliseconds(step) for _ in range(TIMED_STEPS))
    if is_dry:
        return {"milliseconds": taken, "samples": []}
    expected = start(name, "cpu", torch.float32)[1]
    error = ((found - expected).norm() / expected.norm()).item()
    print(f"{name} differs from the CPU's result by {error:.2%}", flush=True)
    if not error < TOLERANCE:
        raise SystemExit(f"its result differs from the CPU's by {error:.1%}")
    places = torch.randint(len(found), [SAMPLES], generator=torch.Generator().manual_seed(1))
    return {"milliseconds": taken, "samples": found[places].tolist()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="+", choices=list(PARTS))
    parser.add_argument("--dry", action="store_true", help="check the calls and not their results")
    arguments = parser.parse_args()
    faulthandler.enable()
    torch.zeros(1, device="cuda").item()
    print("PyTorch", torch.__version__, flush=True)
    names, after = arguments.parts, os.environ.get("CASES_AFTER")
    for name in names[names.index(after) + 1 :] if after else names:
        print("CASE", name, flush=True)
        result = measure(name, arguments.dry)
        print("RESULT", name, json.dumps(result), flush=True)
    print("PASSED", flush=True)


if __name__ == "__main__":
    main()
