"""PyTorch: trains a small model on the device, and holds its losses against the CPU's."""

import argparse
import copy

import steps
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

BATCH, LENGTH, WIDTH, CLASSES = 8, 8, 16, 4


class NextToken(nn.Module):
    """Its batch is one tensor, whose last column is what to predict."""

    def __init__(self):
        super().__init__()
        layer = nn.TransformerEncoderLayer(WIDTH, 2, 2 * WIDTH, dropout=0, batch_first=True)
        head = nn.Linear(LENGTH * WIDTH, CLASSES)
        self.body = nn.Sequential(nn.Embedding(CLASSES, WIDTH), layer, nn.Flatten(), head)

    def forward(self, tokens):
        return nn.functional.cross_entropy(self.body(tokens[:, :-1]), tokens[:, -1])

    @staticmethod
    def data(count):
        return TensorDataset(torch.randint(CLASSES, (count, LENGTH + 1)))


class Classifier(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Linear(WIDTH, 32), nn.ReLU(), nn.Linear(32, CLASSES))

    def forward(self, inputs, labels):
        return nn.functional.cross_entropy(self.body(inputs), labels)

    @staticmethod
    def data(count):
        return TensorDataset(torch.randn(count, WIDTH), torch.randint(CLASSES, (count,)))


class Convolution(Classifier):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(
            nn.Conv2d(3, 8, 3, padding=1, bias=False),
            nn.BatchNorm2d(8),
            nn.ReLU(),
            nn.AvgPool2d(2),
            nn.Flatten(),
            nn.Linear(8 * (LENGTH // 2) ** 2, CLASSES),
        )

    @staticmethod
    def data(count):
        images = torch.randn(count, 3, LENGTH, LENGTH)
        return TensorDataset(images, torch.randint(CLASSES, (count,)))


MODELS = {
    "mlp": Classifier,
    "convolution": Convolution,
    "transformer": NextToken,
    "graph": Classifier,
}


def learn(model, optimizer, *batch):
    loss = model(*batch)
    loss.backward()
    optimizer.step()
    return loss


def train(model, batches, device):
    model.to(device)
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.01)
    losses = []
    for batch in batches:
        optimizer.zero_grad()
        batch = [each.to(device, non_blocking=True) for each in batch]
        losses.append(learn(model, optimizer, *batch).item())
    return losses


def train_in_graph(model, batches):
    """The first step is the warm-up that a capture needs, and the rest are replays."""
    model.cuda()
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.01, capturable=True)
    first, *rest = batches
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
    parser.add_argument("kind", choices=MODELS)
    parser.add_argument("--no-loader", action="store_true", help="pin all batches beforehand")
    parser.add_argument("--dry", action="store_true", help="only make the calls")
    arguments = parser.parse_args()
    assert torch.cuda.is_available() and torch.cuda.get_device_properties(0).total_memory
    torch.manual_seed(1)
    torch.backends.cudnn.allow_tf32 = False  # so that it has the CPU's precision
    model = MODELS[arguments.kind]()
    data = model.data(steps.count() * BATCH)
    twin = copy.deepcopy(model)
    batches = DataLoader(data, BATCH, num_workers=2, pin_memory=True)
    if arguments.no_loader:
        whole = [each.pin_memory().split(BATCH) for each in data.tensors]
        batches = list(zip(*whole, strict=True))
    in_graph = arguments.kind == "graph"
    found = train_in_graph(twin, batches) if in_graph else train(twin, batches, "cuda")
    assert len(found) == steps.count()
    if not arguments.dry:
        torch.testing.assert_close(
            found, train(model, DataLoader(data, BATCH), "cpu"), rtol=1e-4, atol=0
        )
    print("PASSED")


if __name__ == "__main__":
    main()
