"""PyTorch: trains, and stops between steps until it is sent a line, so that it can be parked."""

import copy
import sys

import steps
import torch
from torch.utils.data import DataLoader
from with_torch import BATCH, Classifier, train


def pause(name):
    print(name, flush=True)
    sys.stdin.readline()


def with_pauses(batches):
    for number, batch in enumerate(batches):
        if number:
            pause("step")
        yield batch


torch.manual_seed(1)
model = Classifier()
data = model.data(steps.count() * BATCH)
twin = copy.deepcopy(model)
found = train(twin, with_pauses(DataLoader(data, BATCH, pin_memory=True)), "cuda")
torch.testing.assert_close(found, train(model, DataLoader(data, BATCH), "cpu"), rtol=1e-4, atol=0)
pause("trained")
free, total = torch.cuda.mem_get_info()
assert 0 < free <= total and torch.cuda.memory_allocated()
pause("asked")
print("PASSED")
