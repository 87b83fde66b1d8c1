"""Writes the page that says which functions are served."""

import re

from .abi import parse_symbol
from .model import Model

HEAD = """\
# Coverage

Generated from `proto/cuda.toml`. vgpu serves {served} of the {total} functions in CUDA 13.0's
`cuda.h` and `cudaProfiler.h`. Being served is not being tested: [compatibility](compatibility.md)
says what is, and which arguments are refused.

## Not served

Each returns `CUDA_ERROR_NOT_SUPPORTED`, and logs its name once.

| Why | Functions |
| --- | --- |
"""
SERVED = """
## Served

A [class](architecture.md#call-classes) is what the call usually costs.

| Class | Functions |
| --- | --- |
"""


def _rows(groups: dict[str, list[str]]) -> str:
    return "".join(
        f"| {label} | {' '.join(f'`{name}`' for name in names)} |\n"
        for label, names in groups.items()
        if names
    )


def write_coverage(model: Model) -> str:
    reasons = model.annotations.unserved
    functions = sorted({parse_symbol(name).function for name in model.abi.public})
    served: dict[str, list[str]] = {"local": [], "cached": [], "posted": [], "waited": []}
    unserved: dict[str, list[str]] = {reason: [] for reason in reasons.values()}
    for name in functions:
        if name in model.calls:
            served[model.calls[name].note.text("class")].append(name)
        else:
            unserved[next(v for k, v in reasons.items() if re.search(k, name))].append(name)
    head = HEAD.format(served=sum(map(len, served.values())), total=len(functions))
    return head + _rows(unserved) + SERVED + _rows(served)
