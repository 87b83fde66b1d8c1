"""PyTorch in bf16: each part's result and step time, directly and through vgpu."""

import json
import math
import os
import re
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory

from . import process
from .host import DRY_H100, Hosts, Setting
from .job import Job, attempt, causes, explain, unknown_tables
from .process import Outcome
from .report import FAILED, MISSING, NO_TIME, Row

PARTS = ("product", "attention", "convolution", "triton", "training", "graph", "compile", "ranks")
FIRST_PATIENCE, PATIENCE = 120, 40  # The first way compiles, and the others take its kernels.
SHARE_OF_TIME = 0.55  # of what is left, so that the later stages get some
# The same kernels should run in each way, but some add in an order that varies.
TOLERANCE = 0.02
FIND = "import importlib.util as u; print(u.find_spec('torch').submodule_search_locations[0])"


@dataclass
class Result:
    milliseconds: float
    samples: list[float]


def find(setting: Setting) -> Path | None:
    """PyTorch's folder."""
    variables = setting.variables(is_python=True)
    outcome = process.run([setting.python, "-c", FIND], variables, 20, math.inf)
    return None if outcome.verdict else Path(outcome.out.strip())


def _result(part: str, outcomes: Sequence[Outcome]) -> Result | Outcome:
    """Or else the run that was to give it."""
    for outcome in outcomes:
        if found := re.search(rf"(?m)^RESULT {part} (.*)$", outcome.out):
            return Result(**json.loads(found[1]))
        if outcome.case == part:
            return outcome
    return outcomes[-1]


def _distance(found: Result, direct: Result) -> float:
    return math.dist(found.samples, direct.samples) / (math.hypot(*direct.samples) or 1)


def row_of(setting: Setting, part: str, results: dict[str, Result | Outcome]) -> Row:
    row = Row(f"torch {part}", {})
    direct = results.get("direct")
    for way, result in results.items():
        if isinstance(result, Outcome):
            row.cells[way] = result.verdict or FAILED
        elif setting.is_soft:
            row.cells[way] = f"served, {result.milliseconds:.3g} ms"
        elif way == "direct" or not isinstance(direct, Result):
            row.cells[way] = f"ok, {result.milliseconds:.3g} ms"
        elif (distance := _distance(result, direct)) <= TOLERANCE:
            row.cells[way] = f"{'close' if distance else 'same'}, {result.milliseconds:.3g} ms"
        else:
            row.cells[way] = FAILED
            row.notes.append(f"{way}: its result differs from the direct one by {distance:.1%}")
    failures = [(way, each) for way, each in results.items() if isinstance(each, Outcome)]
    row.notes += causes([(way, each) for way, each in failures if each.verdict != NO_TIME])
    return row


def check(whole: Setting, hosts: Hosts, has_torch: bool) -> Iterator[Row]:
    now = time.monotonic()
    setting = replace(whole, deadline=now + (whole.deadline - now) * SHARE_OF_TIME)
    if not has_torch:
        note = f"{setting.python} has no PyTorch; name a Python that has with --python"
        yield Row("torch", dict.fromkeys(setting.report.ways, MISSING), [note])
        return
    words = [setting.python, "-B", "-m", "gpu_check.torch_parts"]
    words += ["--dry"] if setting.is_soft else []
    path = filter(None, [str(setting.folder / "source"), os.environ.get("PYTHONPATH")])
    with TemporaryDirectory(prefix="vgpu-check-") as cache:
        variables = {"TRITON_CACHE_DIR": cache, "TORCHINDUCTOR_CACHE_DIR": cache}
        variables["PYTHONPATH"] = ":".join(path)
        job = Job("torch", words, FIRST_PATIENCE, PARTS, DRY_H100, variables, True, True)
        runs = {}
        for each in job.ways(setting):
            runs[each] = attempt(setting, hosts, job, each)
            job = job if setting.is_soft else replace(job, patience=PATIENCE)
        explained: set[str] = set()
        for part in PARTS:
            results = {way: _result(part, outcomes) for way, outcomes in runs.items()}
            row = row_of(setting, part, results)
            way = next((way for way in setting.report.ways[1:] if row.cells[way] == FAILED), None)
            failure = results[way] if way else None
            # Starting takes long, so one rerun does for all parts that fail alike.
            if way and isinstance(failure, Outcome) and failure.cause not in explained:
                explained.add(failure.cause)
                row.notes += explain(whole, hosts, job, way, part)
            yield row
    ends = [(way, outcomes[-1]) for way, outcomes in runs.items() if "PASSED" in outcomes[-1].out]
    yield Row(
        "torch exits",
        {way: outcome.verdict or "ok" for way, outcome in ends},
        causes([(way, outcome) for way, outcome in ends if outcome.verdict])
        + unknown_tables([outcome for outcomes in runs.values() for outcome in outcomes]),
    )
