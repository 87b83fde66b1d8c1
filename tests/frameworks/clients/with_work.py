"""Small, everyday work in each framework, for a dry run. It takes the work's name.

It prints the seconds from its first use of CUDA to the end of the first step, and the median of the
later steps.
"""

import statistics
import sys
import time

import steps

WORK = {}


def work(function):
    """The function imports what it needs, yields, and then yields after each step."""
    WORK[function.__name__] = function
    return function


@work
def half_product():
    import torch

    yield
    square = torch.full((8, 8), 0.5, dtype=torch.bfloat16).to("cuda")
    while True:
        yield square.mm(square).to("cpu")


@work
def captured_additions():
    import torch

    yield
    total, graph = torch.zeros(4).to("cuda") + 1, torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        for addend in range(200):
            total = total + addend
    while True:
        graph.replay()
        yield torch.cuda.synchronize()


def scaled_steps(blocking):
    import torch
    from torch import nn

    yield
    layers = nn.Conv2d(3, 16, 3), nn.BatchNorm2d(16), nn.AdaptiveAvgPool2d(1), nn.Flatten()
    net = nn.Sequential(*layers, nn.Linear(16, 10)).to("cuda")
    optimizer, scaler = torch.optim.AdamW(net.parameters()), torch.amp.GradScaler()
    images, labels = torch.randn(32, 3, 64, 64), torch.randint(10, (32,))
    while True:
        with torch.autocast("cuda"):
            scores = net(images.to("cuda"))
            loss = nn.functional.cross_entropy(scores, labels.to("cuda", non_blocking=not blocking))
        optimizer.zero_grad()
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()
        yield loss.item()


@work
def mixed_precision():
    """It reads the loss, and whether the gradients overflowed."""
    return scaled_steps(blocking=False)


@work
def mixed_precision_with_a_blocking_copy():
    """The labels' copy also waits for the forward pass."""
    return scaled_steps(blocking=True)


@work
def attention():
    import torch
    from torch import nn

    yield
    where = {"device": "cuda", "dtype": torch.bfloat16}
    layer = nn.TransformerEncoderLayer(512, 8, dropout=0, batch_first=True, **where)
    net, tokens = nn.TransformerEncoder(layer, 4), torch.empty(8, 256, 512, **where)
    optimizer = torch.optim.AdamW(net.parameters(), fused=True)
    while True:
        optimizer.zero_grad()
        loss = net(tokens).sum()
        loss.backward()
        optimizer.step()
        yield loss.item()


@work
def compiled():
    """Its kernels are Triton's, whose launcher asks after each pointer."""
    import torch
    from torch import nn

    torch._inductor.config.use_static_cuda_launcher = False
    yield
    layers = nn.Linear(256, 512), nn.GELU(), nn.LayerNorm(512), nn.Linear(512, 8)
    net, rows = torch.compile(nn.Sequential(*layers).to("cuda")), torch.ones(64, 256, device="cuda")
    while True:
        net.zero_grad()
        loss = net(rows).softmax(1).sum()
        loss.backward()
        yield loss.item()


@work
def cupy_arrays():
    import cupy

    yield
    square = cupy.random.rand(256, 256, dtype="f")
    while True:
        product = cupy.tanh(square @ square)
        yield float(cupy.sort(cupy.fft.fft(product).real).sum())


def main():
    running = WORK[sys.argv[1]]()
    next(running)
    times = []
    for _ in range(steps.count()):
        began = time.monotonic()
        next(running)
        times.append(time.monotonic() - began)
    print(f"{times[0]:.2f} {statistics.median(times[1:] or times):.4f}")


if __name__ == "__main__":
    main()
