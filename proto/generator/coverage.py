"""Writes the page that says which functions are served, and how each is tested."""

import re
from pathlib import Path

from .abi import Abi
from .annotations import CLASSES
from .model import Model

HEAD = """\
# Coverage

vgpu serves {served} of the {total} functions in CUDA 13.5's `cuda.h` and `cudaProfiler.h`. Tests
run the behaviour of {behaving}, and only the marshalling of the rest.
[Compatibility](compatibility.md) says which arguments are refused. This page is generated from
`proto/cuda.toml` and the tests' source.

## Not served

Each returns `CUDA_ERROR_NOT_SUPPORTED`, and logs its name once.

| Why | Functions |
| --- | --- |
"""
SERVED = """
## Served

A [class](architecture.md#call-classes) is what the call usually costs. No test has run on a real
GPU.

- **Marshalling**: [a generated test](../tests/marshalling/README.md) checks that its inputs reach
  a recording driver and that its outputs return. The test fails if it misses a served function.
- **Behaviour**: besides that, a program that the tests run through vgpu on the software device
  calls it. This is found by searching the source in `tests/cuda` and `tests/e2e/programs`, and so
  does not say which forms and arguments are tried, or how closely the result is checked. Calls that
  are written only to fail do not count, nor do those that NVIDIA's runtime makes for a program.

| Class | Tested | Functions |
| --- | --- | --- |
"""
NOT_CODE = re.compile(r'/\*.*?\*/|//[^\n]*|"(?:\\.|[^"\\\n])*"', re.DOTALL)
CALL = re.compile(r"(FAILS\(\s*)?\b(cu[A-Z]\w*)\s*\(")


def _called_by_programs(abi: Abi, tests: Path) -> set[str]:
    """A program counts if an end-to-end test names it. Those that stand in for a driver do not."""
    named = set(re.findall(r"\w+", "".join(path.read_text() for path in tests.glob("e2e/*.c"))))
    sources = [*tests.glob("cuda/support/*.h")] + [
        path
        for path in (*tests.glob("cuda/*.c*"), *tests.glob("e2e/programs/*.c*"))
        if path.stem in named and not path.stem.endswith("_driver")
    ]
    return {
        abi.by_name[symbol].function
        for path in sources
        for must_fail, symbol in CALL.findall(NOT_CODE.sub(" ", path.read_text()))
        if not must_fail and symbol in abi.by_name
    }


def _rows(groups: dict[str, list[str]]) -> str:
    return "".join(
        f"| {label} | {' '.join(f'`{name}`' for name in names)} |\n"
        for label, names in groups.items()
        if names
    )


def write_coverage(model: Model, tests: Path) -> str:
    reasons = model.annotations.unserved
    functions = sorted({model.abi.by_name[name].function for name in model.abi.public})
    behaving = _called_by_programs(model.abi, tests) & model.calls.keys() & set(functions)
    served: dict[str, list[str]] = {
        f"{cost} | {mark}": [] for cost in CLASSES for mark in ("behaviour", "marshalling")
    }
    unserved: dict[str, list[str]] = {reason: [] for reason in reasons.values()}
    for name in functions:
        if name in model.calls:
            mark = "behaviour" if name in behaving else "marshalling"
            served[f"{model.calls[name].note.text('class')} | {mark}"].append(name)
        else:
            unserved[next(v for k, v in reasons.items() if re.search(k, name))].append(name)
    count = sum(map(len, served.values()))
    head = HEAD.format(served=count, total=len(functions), behaving=len(behaving))
    return head + _rows(unserved) + SERVED + _rows(served)
