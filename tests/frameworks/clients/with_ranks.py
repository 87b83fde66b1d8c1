"""One rank of a job, under torchrun. Its arguments name the parts to run."""

import os
import sys
import threading
import time

import torch
import torch.distributed as dist
from torch import nn

RANK, RANKS = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
IS_DRY = os.environ.get("VGPU_SOFT_DRY_RUN") == "1"


def values(rank, count):
    return torch.arange(count, dtype=torch.float32) % 1000 + rank


def sums():
    """Only NCCL's own kernels run. The two sizes get its two protocols."""
    for count in 4, 300_000:
        mine = values(RANK, count).cuda()
        dist.all_reduce(mine)
        assert IS_DRY or torch.equal(mine.cpu(), sum(values(r, count) for r in range(RANKS)))
    everyones = torch.empty(RANKS * 64, device="cuda")
    dist.all_gather_into_tensor(everyones, values(RANK, 64).cuda())
    assert IS_DRY or torch.equal(everyones.cpu(), torch.cat([values(r, 64) for r in range(RANKS)]))


def abort():
    """The other rank never joins this collective, so only the abort can end it."""
    mine = values(RANK, 4).cuda()
    dist.all_reduce(mine)
    mine.cpu()
    store = dist.distributed_c10d._get_default_store()
    if RANK == 0:
        work = dist.all_reduce(mine, async_op=True)
        time.sleep(1)
        assert not work.is_completed()
        aborter = threading.Thread(target=dist.distributed_c10d._abort_process_group)
        aborter.start()
        torch.cuda.synchronize()
        aborter.join()
        store.set("aborted", "")
    else:
        store.wait(["aborted"])
        dist.distributed_c10d._abort_process_group()


def train(model, width=64):
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for _ in range(3):
        optimizer.zero_grad()
        loss = model(torch.ones(8, width).cuda()).square().mean()
        loss.backward()
        optimizer.step()
        loss.item()


def layers():
    return nn.Sequential(nn.Linear(64, 128), nn.ReLU(), nn.Linear(128, 64)).cuda()


def ddp():
    """A dry run's collectives give nothing, so the ranks can't compare their models or agree on
    new buckets."""
    model = nn.parallel.DistributedDataParallel(
        layers(), init_sync=False, find_unused_parameters=True
    )
    train(model)


def fsdp():
    from torch.distributed.fsdp import fully_shard

    train(fully_shard(layers()))


def tensor_parallel():
    from torch.distributed.tensor import parallel

    plan = {"0": parallel.ColwiseParallel(), "2": parallel.RowwiseParallel()}
    mesh = dist.init_device_mesh("cuda", (RANKS,))
    train(parallel.parallelize_module(layers(), mesh, plan))


class Scale(nn.Module):
    """With no products: for the compute capability that NCCL needs, cuBLAS has no PTX."""

    def __init__(self):
        super().__init__()
        self.weights = nn.Parameter(torch.linspace(-1, 1, 64))

    def forward(self, x):
        return (x * self.weights).tanh()


def ddp_results():
    """Each rank has its own batch, and all must learn what one CPU learns from them all."""
    batches = [values(rank, 64) / 64 for rank in range(RANKS)]
    alone, shared = Scale(), nn.parallel.DistributedDataParallel(Scale().cuda())
    for model, batch in (alone, torch.stack(batches)), (shared, batches[RANK].cuda()):
        optimizer = torch.optim.SGD(model.parameters(), lr=1)
        for _ in range(4):
            optimizer.zero_grad()
            (model(batch) - 0.5).square().mean().backward()
            optimizer.step()
    torch.testing.assert_close(shared.module.weights.cpu(), alone.weights)


if os.environ.get("RANKS_APART"):
    os.environ["NCCL_HOSTID"] = f"machine{RANK}"
torch.cuda.set_device(RANK)
dist.init_process_group("nccl")
for name in sys.argv[1:]:
    globals()[name]()
if dist.is_initialized():
    dist.destroy_process_group()
os.write(1, b"PASSED\n")
