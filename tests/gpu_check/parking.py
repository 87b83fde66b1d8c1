"""PyTorch on a host with swap, parked between its steps: its results, and how long that takes."""

import json
import os
import re
import time
from collections.abc import Iterator

from .host import DRY_H100, Host, Hosts, NoHostError, Setting, serving
from .job import Job, causes, once
from .process import Outcome
from .report import FAILED, MISSING, NO_TIME, Row

NAME = "torch, parked between steps"
PATIENCE = 60
FIGURES = {
    "parked_bytes": ("parked (MiB)", 1 << 20),
    "park_seconds": ("parking (s)", 1),
    "wake_seconds": ("waking (s)", 1),
}


def _run(setting: Setting, host: Host, way: str) -> Outcome:
    libraries = f"LD_LIBRARY_PATH={setting.variables()['LD_LIBRARY_PATH']}"
    command = ["env", libraries, str(setting.folder / "bin/vgpu-host"), "--dir", host.folder]
    words = [setting.python, "-B", "-m", "gpu_check.torch_parking", json.dumps(command)]
    words += ["--dry"] if setting.is_soft else []
    path = filter(None, [str(setting.folder / "source"), os.environ.get("PYTHONPATH")])
    job = Job(NAME, words, PATIENCE, variables={"PYTHONPATH": ":".join(path)}, is_python=True)
    outcome = once(setting, job, host, way)
    setting.report.programs.add(f"{NAME} ({way})", outcome.text)
    return outcome


def rows_of(setting: Setting, outcomes: dict[str, Outcome]) -> list[Row]:
    failures = [(way, each) for way, each in outcomes.items() if each.verdict]
    verdicts = Row(NAME, {way: each.verdict or FAILED for way, each in outcomes.items()})
    verdicts.notes = causes([(way, each) for way, each in failures if each.verdict != NO_TIME])
    figures = {key: Row(label, {}) for key, (label, _) in FIGURES.items()}
    for way, outcome in outcomes.items():
        if outcome.verdict or not (found := re.search(r"(?m)^RESULT (.*)$", outcome.out)):
            continue
        result = json.loads(found[1])
        likeness = "close" if result["distance"] else "same"
        verdicts.cells[way] = "bytes kept" if setting.is_soft else likeness
        for key, (_, unit) in FIGURES.items():
            figures[key].cells[way] = f"{result[key] / unit:.4g}"
    return [verdicts, *(row for row in figures.values() if row.cells)]


def check(setting: Setting, hosts: Hosts, has_torch: bool) -> Iterator[Row]:
    ways, log = setting.report.ways[1:], setting.report.hosts
    if not has_torch:
        note = f"{setting.python} has no PyTorch; name a Python that has with --python"
        yield Row(NAME, dict.fromkeys(ways, MISSING), [note])
        return
    if time.monotonic() >= setting.deadline:
        yield Row(NAME, dict.fromkeys(ways, NO_TIME))
        return
    log.add("a host starts: with swap")
    flags = ["--log", "info", "--swap", "50%", *(hosts.flags or ())]
    try:
        with serving(setting, DRY_H100, flags, log.path) as host:
            outcomes = {way: _run(setting, host, way) for way in ways}
    except NoHostError as error:
        outcomes = dict.fromkeys(ways, Outcome(1, err=f"{error}\nits host did not start"))
    yield from rows_of(setting, outcomes)
