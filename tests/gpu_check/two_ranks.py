"""NCCL between two processes that share one GPU. Run as a module, this is the second."""

import atexit
import os
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
import torch.distributed as dist
from torch import Tensor

FIRST_TO_SHARE_A_GPU = (2, 30)


def _join(folder: Path, rank: int) -> None:
    os.environ.update(NCCL_MULTI_RANK_GPU_ENABLE="1", NCCL_SOCKET_IFNAME="lo")
    os.environ.setdefault("NCCL_DEBUG", "WARN")
    dist.init_process_group("nccl", f"file://{folder}/store", rank=rank, world_size=2)


def _sum(own: Tensor) -> Tensor:
    total = own.clone()
    dist.all_reduce(total)
    return total


def start_ranks(ours: Tensor, theirs: Tensor, steps: int) -> Callable[[], Tensor]:
    """Gives the first rank's step, which must be taken that many times."""
    if torch.cuda.nccl.version() < FIRST_TO_SHARE_A_GPU:
        raise SystemExit("two ranks on one GPU need NCCL 2.30; name a newer PyTorch with --python")
    scratch = TemporaryDirectory(prefix="vgpu-check-")
    torch.save(theirs.cpu(), Path(scratch.name, "theirs"))
    second = subprocess.Popen([sys.executable, "-B", "-m", __name__, scratch.name, str(steps)])
    atexit.register(scratch.cleanup)
    atexit.register(second.kill)
    _join(Path(scratch.name), 0)
    taken = 0

    def step() -> Tensor:
        nonlocal taken
        total, taken = _sum(ours), taken + 1
        if taken == steps:
            torch.cuda.synchronize()
            dist.destroy_process_group()
            if second.wait():
                raise SystemExit(f"the second rank exited with status {second.returncode}")
        return total

    return step


def main(folder: Path, steps: int) -> None:
    own = torch.load(folder / "theirs").cuda()
    _join(folder, 1)
    for _ in range(steps):
        _sum(own)[0].item()
    dist.destroy_process_group()


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]))
