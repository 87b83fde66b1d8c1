"""Has its own session parked between PyTorch's steps, and holds the results against those of steps
that were left alone. It also keeps a large tensor, whose bytes must all come back."""

import argparse
import faulthandler
import json
import os
import statistics
import subprocess
from typing import Any

import torch
from torch import Tensor

from .torch_parts import PARTS

STEPS = 3
BALLAST_MIB, DRY_BALLAST_MIB = 1024, 64
TOLERANCE = 0.02  # some kernels add in an order that varies


def ask_host(command: list[str], *words: str) -> Any:
    done = subprocess.run(
        [*command[:-2], *words, *command[-2:], "--json"], capture_output=True, text=True
    )
    if done.returncode:
        raise SystemExit(f"vgpu-host {words[0]}: {' '.join((done.stderr + done.stdout).split())}")
    return json.loads(done.stdout)


def own_session(command: list[str]) -> Any:
    sessions = ask_host(command, "sessions")
    return next(s for s in sessions if s["kind"] == "cuda" and s["client_pid"] == os.getpid())


def run(name: str, command: list[str] | None, trips: list[dict[str, float]]) -> Tensor:
    """With the host's `command`, it is parked before each step."""
    torch.manual_seed(1)
    step, results = PARTS[name]("cuda", torch.bfloat16), []
    for _ in range(STEPS):
        if command:
            torch.cuda.synchronize()
            ask_host(command, "park", str(own_session(command)["id"]))
            parked = own_session(command)
            if parked["state"] != "parked":
                raise SystemExit(f"it was parked, and is {parked['state']} with no call of ours")
        results.append(step().detach().float().cpu())
        if command:
            trips.append({**parked, "wake_seconds": own_session(command)["wake_seconds"]})
        print("step", flush=True)
    return torch.stack(results)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("command", type=json.loads, help="vgpu-host and then --dir D, as JSON")
    parser.add_argument("--dry", action="store_true", help="kernels don't run, so compare no steps")
    arguments = parser.parse_args()
    faulthandler.enable()
    size = (DRY_BALLAST_MIB if arguments.dry else BALLAST_MIB) << 20
    pattern = torch.arange(size // 4, dtype=torch.int32)
    ballast = pattern.cuda()
    trips: list[dict[str, float]] = []
    distances = []
    for name in "training", "graph":
        alone, parked = run(name, None, trips), run(name, arguments.command, trips)
        distance = 0.0 if arguments.dry else ((parked - alone).norm() / alone.norm()).item()
        if not distance <= TOLERANCE:
            raise SystemExit(f"parking changed the result of {name} by {distance:.1%}")
        distances.append(distance)
    if not torch.equal(ballast.cpu(), pattern):
        raise SystemExit("a tensor did not come back as it left")
    keys = "parked_bytes", "park_seconds", "wake_seconds"
    medians = {key: statistics.median(trip[key] for trip in trips) for key in keys}
    print("TRIPS", [[trip[key] for key in keys] for trip in trips])
    print("RESULT", json.dumps({**medians, "distance": max(distances)}))
    print("PASSED", flush=True)


if __name__ == "__main__":
    main()
