"""Checks that includes point one way between folders, and that modules form no large circle.

A module is a .c file and its header. Run it from the top of the tree.
"""

import re
import sys
from pathlib import Path

# In each row, a folder may include only those to its left. A folder's own files, such as a main.c,
# come last. `|` joins folders that may not include one another.
LAYERS = {
    "": "codec auth stub|host",
    "codec": "base transport wire cuda",
    "stub": "client|environment placement cuda|nvml|cli|trampoline",
    "stub/cuda": "core memory multihost api private",
    "host": "common daemon|worker|softgpu cli",
    "host/worker": "process core quota memory multihost api parking nvml",
    "host/daemon": "config room|usage tenant session net admin",
}
# The software device must share no CUDA logic with what it tests.
SOFTWARE_DEVICE, ALL_THAT_IT_SHARES = "host/softgpu/", ("host/softgpu/", "codec/base/")
LARGEST_CIRCLE = 5
INCLUDE = re.compile(r'^#include "((?:codec|auth|stub|host)/.+)"', re.MULTILINE)


def rank(parent: str, parts: tuple[str, ...]) -> int:
    layers = [layer.split("|") for layer in LAYERS[parent].split()]
    if len(parts) == 1:
        return len(layers)
    for number, layer in enumerate(layers):
        if parts[0] in layer:
            return number
    sys.exit(f"{parent}/{parts[0]} has no place in LAYERS; add it in {__file__}")


def points_down(source: Path, target: Path) -> bool:
    if str(source).startswith(SOFTWARE_DEVICE):
        return str(target).startswith(ALL_THAT_IT_SHARES)
    if source.parent == target.parent:
        return True
    depth = next(i for i, part in enumerate(source.parts) if part != target.parts[i])
    parent = "/".join(source.parts[:depth])
    if parent not in LAYERS:
        return True
    return rank(parent, target.parts[depth:]) < rank(parent, source.parts[depth:])


def reachable(graph: dict[Path, set[Path]], start: Path) -> set[Path]:
    found, waiting = {start}, [start]
    while waiting:
        new = graph.get(waiting.pop(), set()) - found
        found |= new
        waiting += new
    return found


def circles(graph: dict[Path, set[Path]]) -> set[frozenset[Path]]:
    reach = {module: reachable(graph, module) for module in graph}
    return {frozenset(b for b in reach[a] if a in reach.get(b, ())) for a in graph}


def main() -> int:
    faults = []
    graph: dict[Path, set[Path]] = {}
    for top in "codec", "auth", "stub", "host":
        for source in sorted(Path(top).rglob("*.[ch]")):
            targets = [Path(name) for name in INCLUDE.findall(source.read_text())]
            faults += [
                f"{source} may not include {t}" for t in targets if not points_down(source, t)
            ]
            if not str(source).startswith(SOFTWARE_DEVICE):
                modules = graph.setdefault(source.with_suffix(""), set())
                modules.update(target.with_suffix("") for target in targets)
    for circle in circles(graph):
        if len(circle) > LARGEST_CIRCLE:
            faults.append(f"these include one another: {', '.join(sorted(map(str, circle)))}")
    for fault in faults:
        print(fault, file=sys.stderr)
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())
