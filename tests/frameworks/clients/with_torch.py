"""PyTorch: trains a small model on the device, and holds its losses against the CPU's."""

import argparse
import copy

import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

BATCH, LENGTH, WIDTH, CLASSES = 8, 8, 16, 4


def make_model(kind):
    if kind == "transformer":
        layer = nn.TransformerEncoderLayer(WIDTH, 2, 2 * WIDTH, dropout=0, batch_first=True)
        body = [nn.Embedding(32, WIDTH), layer, nn.Flatten(), nn.Linear(LENGTH * WIDTH, CLASSES)]
        return nn.Sequential(*body), lambda count: torch.randint(32, (count, LENGTH))
    body = [nn.Linear(WIDTH, 32), nn.ReLU(), nn.Linear(32, CLASSES)]
    return nn.Sequential(*body), lambda count: torch.randn(count, WIDTH)


def learn(model, optimizer, inputs, labels):
    loss = nn.functional.cross_entropy(model(inputs), labels)
    loss.backward()
    optimizer.step()
    return loss


def train(model, data, device):
    model.to(device)
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.01)
    on_gpu = device == "cuda"
    losses = []
    for batch in DataLoader(data, BATCH, num_workers=2 * on_gpu, pin_memory=on_gpu):
        optimizer.zero_grad()
        batch = [each.to(device, non_blocking=True) for each in batch]
        losses.append(learn(model, optimizer, *batch).item())
    return losses


def train_in_graph(model, data):
    """The first step is the warm-up that a capture needs, and the rest are replays."""
    model.cuda()
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.01, capturable=True)
    first, *rest = DataLoader(data, BATCH, pin_memory=True)
    held = [each.cuda() for each in first]
    aside = torch.cuda.Stream()
    aside.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(aside):
        losses = [learn(model, optimizer, *held).item()]
    torch.cuda.current_stream().wait_stream(aside)
    optimizer.zero_grad()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        loss = learn(model, optimizer, *held)
    for batch in rest:
        for place, values in zip(held, batch, strict=True):
            place.copy_(values, non_blocking=True)
        graph.replay()
        losses.append(loss.item())
    return losses


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kind", choices=["mlp", "transformer", "graph"])
    parser.add_argument("--steps", type=int, default=4)
    parser.add_argument("--dry", action="store_true", help="only make the calls")
    arguments = parser.parse_args()
    assert torch.cuda.is_available() and torch.cuda.get_device_properties(0).total_memory
    torch.manual_seed(1)
    model, make_inputs = make_model(arguments.kind)
    count = arguments.steps * BATCH
    data = TensorDataset(make_inputs(count), torch.randint(CLASSES, (count,)))
    twin = copy.deepcopy(model)
    found = train_in_graph(twin, data) if arguments.kind == "graph" else train(twin, data, "cuda")
    assert len(found) == arguments.steps
    if not arguments.dry:
        torch.testing.assert_close(found, train(model, data, "cpu"), rtol=2e-3, atol=0)
    print("PASSED")


if __name__ == "__main__":
    main()
