"""One program's runs in each way, and the reruns that explain a failure."""

import re
import time
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from pathlib import Path
from tempfile import TemporaryDirectory

from . import process
from .host import NO_SANDBOX, PLAIN, Host, Hosts, NoHostError, Setting, serving
from .pack import BACKTRACE
from .process import Outcome, complaints
from .report import FAILED, NO_TIME, Row

PASSES = "it passes"
HANGS_TRIED = 2  # A list of cases is given up after so many.


@dataclass
class Job:
    name: str
    words: process.Words
    patience: float  # how long it may print nothing
    arguments: Sequence[str] = ()  # which a case's name replaces, for a rerun
    device: Mapping[str, str] = field(default_factory=lambda: PLAIN)
    variables: Mapping[str, str] = field(default_factory=dict)
    uses_runtime: bool = False
    is_python: bool = False
    on_two_hosts: bool = False

    def ways(self, setting: Setting) -> Sequence[str]:
        # NVIDIA's runtime needs the stub above the software device.
        needs_vgpu = self.on_two_hosts or (setting.is_soft and self.uses_runtime)
        return setting.report.ways[needs_vgpu:]


def once(setting: Setting, job: Job, host: Host | None, way: str, **extra: str) -> Outcome:
    if way == "direct":
        variables = setting.direct(job.device, job.is_python)
    elif host:
        variables = host.client(way, job.is_python, job.on_two_hosts)
    else:
        return Outcome(1 if time.monotonic() < setting.deadline else None, err="there is no host")
    with TemporaryDirectory(prefix="vgpu-check-") as scratch:
        stats = Path(scratch, "stats.json")
        variables |= {**job.variables, "VGPU_STATS": str(stats), "CASES_AFTER": "", **extra}
        words, pid = [*job.words, *job.arguments], host.pid if host else None
        if job.is_python and way != "direct":  # for what frameworks need
            words = [str(setting.folder / "bin/vgpu"), "run", "--", *words]
        outcome = process.run(words, variables, job.patience, setting.deadline, pid)
        if not outcome.verdict and "PASSED" not in outcome.out:
            return replace(outcome, status=1, out=f"{outcome.out}\nFAILED: it ended early")
        if not outcome.verdict and way != "direct" and not stats.exists():
            return replace(outcome, status=1, out=f"{outcome.out}\nFAILED: it did not use vgpu")
        return outcome


def attempt(setting: Setting, hosts: Hosts, job: Job, way: str) -> list[Outcome]:
    """A list of cases starts again after each that fails, so that one hides no other."""
    host = None if way == "direct" else hosts.of(job.device)
    outcomes: list[Outcome] = []
    after = ""
    while True:
        outcome = once(setting, job, host, way, CASES_AFTER=after)
        outcomes.append(outcome)
        setting.report.programs.add(f"{job.name} ({way})", outcome.text)
        hangs = sum(bool(each.hang) for each in outcomes)
        if outcome.verdict != FAILED or outcome.case in (None, after) or hangs == HANGS_TRIED:
            return outcomes
        after = outcome.case or ""


def _trace_of(outcome: Outcome, host_log: str) -> list[str]:
    """What a traced run adds: where it was, its last call, and what the host complained of."""
    found = []
    frames = re.findall(r"(?m)^\S*?([^/\s]+\(.*\))\s*\[0x", outcome.err.partition("backtrace:")[2])
    if frames:
        found.append(f"at {' from '.join(frames[:3])}")
    calls = re.findall(r"trace: (cu\w+) \w+ (\w+)", outcome.err)
    errors = [call for call in calls if call[1] not in ("CUDA_SUCCESS", "CUDA_ERROR_NOT_READY")]
    if errors and (outcome.status or 0) > 0:  # Its last calls only cleaned up.
        found.append(f"its last call to fail was {errors[-1][0]}, with {errors[-1][1]}")
    elif calls:
        found.append(f"its last call to return was {calls[-1][0]}, with {calls[-1][1]}")
    return [*found, *complaints(host_log)[-2:]]


def _rerun(setting: Setting, hosts: Hosts, job: Job, way: str, is_traced: bool) -> str:
    """On a host of its own, so that the host's log is of this run alone."""
    how = "with tracing" if is_traced else "without the sandbox"
    if time.monotonic() >= setting.deadline:
        return f"{how}: there was no time"
    flags = [*(hosts.flags or ()), *(["--log", "trace"] if is_traced else NO_SANDBOX)]
    traced = {"LD_PRELOAD": BACKTRACE} if is_traced else {}
    with TemporaryDirectory(prefix="vgpu-check-") as scratch:
        log = Path(scratch, "log")
        try:
            with serving(setting, {**job.device, **traced}, flags, log) as host:
                level = {"VGPU_LOG": "trace"} if is_traced else {}
                outcome = once(setting, job, host, way, **traced, **level)
        except NoHostError as error:
            outcome = Outcome(1, err=f"{error}\nits host did not start")
        host_log = log.read_text(errors="replace")
    title = f"{' '.join([job.name, *job.arguments])} ({way}), {how}"
    setting.report.reruns.add(title, outcome.text)
    setting.report.reruns.add(f"{title}: the host", host_log)
    if outcome.verdict == NO_TIME:
        return f"{how}: there was no time"
    if not outcome.verdict:
        return f"{how}: {PASSES}"
    details = _trace_of(outcome, host_log) if is_traced else []
    return f"{how}: it fails too: {' | '.join([outcome.ending, *details])}"


def explain(setting: Setting, hosts: Hosts, job: Job, way: str, case: str | None) -> list[str]:
    if hosts.flags is None:
        return []
    again = replace(job, arguments=[case]) if case else job
    with ThreadPoolExecutor() as pool:
        traced, free = pool.map(lambda how: _rerun(setting, hosts, again, way, how), (True, False))
    if traced.endswith(PASSES):
        traced += ", so it depends on timing or on an earlier case"
    elif free.endswith(PASSES):
        free += ", so suspect the sandbox"
    return [f"{way}, again {note}" for note in (traced, free)]


def causes(failures: Sequence[tuple[str, Outcome]]) -> list[str]:
    """A note for each different cause, with the ways that it was seen in."""
    ways: dict[str, list[str]] = {}
    for way, outcome in failures:
        case = f"{outcome.case}: " if outcome.case else ""
        ways.setdefault(f"{case}{outcome.cause}", []).append(way)
    return [f"{', '.join(seen)}: {cause}" for cause, seen in ways.items()]


def unknown_tables(outcomes: Sequence[Outcome]) -> list[str]:
    """These are worth a note even where the program survived them."""
    lines = (line for outcome in outcomes for line in complaints(outcome.err))
    return list(dict.fromkeys(line for line in lines if "private table" in line))


def _cell(job: Job, outcomes: Sequence[Outcome]) -> str:
    if verdict := next((each.verdict for each in outcomes if each.verdict), None):
        return verdict
    if "DRY RUN" in outcomes[0].err or job.name.startswith("machine_code"):
        return "calls served"
    skipped = outcomes[0].out.count("SKIPPED")
    return f"ok, {skipped} skipped" if skipped else "ok"


def check(setting: Setting, hosts: Hosts, job: Job) -> Row:
    ways = job.ways(setting)
    with ThreadPoolExecutor(len(ways)) as pool:
        tried = pool.map(lambda way: attempt(setting, hosts, job, way), ways)
        runs = dict(zip(ways, tried, strict=True))
    row = Row(job.name, {way: _cell(job, outcomes) for way, outcomes in runs.items()})
    bad = [(way, each) for way in ways for each in runs[way] if each.verdict not in (None, NO_TIME)]
    row.notes = causes(bad) or unknown_tables([each for way in ways for each in runs[way]])
    # What fails directly too is the program's mistake, so another case is the better one to rerun.
    direct = {each.case for way, each in bad if way == "direct"}
    ours = [(way, each) for way, each in bad if way != "direct" and each.verdict == FAILED]
    if ours:
        way, outcome = min(ours, key=lambda failure: failure[1].case in direct)
        row.notes += explain(setting, hosts, job, way, outcome.case)
    return row
