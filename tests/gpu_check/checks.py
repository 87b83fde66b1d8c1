"""The smoke tests, the other programs and the benchmark. Each gives rows of the table."""

import json
import os
import re
import sys
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory

from . import process
from .host import DRY_H100, NO_SANDBOX, PLAIN, UNCHECKED, WAYS, Hosts, NoHostError, Setting
from .job import Job, attempt, causes, check
from .report import FAILED, MISSING, NO_TIME, Row

SMOKE_SECONDS = 20  # so that a hang and its reruns fit in the first minute
PROGRAM_SECONDS = {"nvidia": 30, "soft": 90}
AT_ONCE = max(1, min(3, (os.cpu_count() or 1) // 5))  # programs, each in every way

SMOKE = (
    "vector_add_driver",
    "vector_add_static",
    "products",
    "streams_events_driver",
    "graph_capture",
    "device_output",
)
# Others run whole. These need arguments, or have parts that can fail one by one.
CASES = {
    "large_memory": ("thousands_of_buffers_and_downloads",),
    "libraries": ("cublas", "curand", "cusparse", "nvrtc"),
    "machine_code": ("cudnn", "cufft", "cusolver"),
    "random_programs": ("0 100",),
}
# A build leaves these out if it lacks NVIDIA's libraries.
NEED_LIBRARIES = ("libraries", "machine_code", "products")
AS_H100 = ("clusters", "machine_code", "products", "tensor_maps")
ON_TWO_HOSTS = ("halos", "two_devices")
HELPERS = ("driver_questions", "window")
BENCHMARK = ("calls", "copies", "weights_plain", "cap_plain")

# If the host does not start as it is, the rest can still be checked on one that does.
FALLBACKS = (
    ("without the sandbox", NO_SANDBOX),
    ("without its checks of the driver", UNCHECKED),
    ("without either", (*NO_SANDBOX, *UNCHECKED)),
)


def program_names(folder: Path) -> list[str]:
    return sorted({*os.listdir(folder / "tests/cuda"), *NEED_LIBRARIES} - {*HELPERS})


def _through_vgpu(setting: Setting, cell: str) -> dict[str, str]:
    return dict.fromkeys(setting.report.ways[1:], cell)


def _last_line(text: object) -> str:
    return "".join(str(text).strip().splitlines()[-1:])


def start_host(setting: Setting, hosts: Hosts) -> Row:
    row = Row("the host starts", _through_vgpu(setting, FAILED))
    try:
        row.notes = hosts.start(PLAIN, ()).warnings
        row.cells = _through_vgpu(setting, "with gaps" if row.notes else "ok")
        return row
    except NoHostError as error:
        setting.report.reruns.add("the host did not start", str(error))
        row.notes.append(_last_line(error))
    for how, flags in FALLBACKS:
        try:
            hosts.start(PLAIN, flags)
            row.notes.append(f"again {how}: it starts, so all that follows runs so")
            break
        except NoHostError as error:
            cause = _last_line(error)
            row.notes.append(f"again {how}: {'the same' if cause == row.notes[0] else cause}")
    return row


def _probe(setting: Setting, *flags: str, **extra: str) -> tuple[process.Outcome, list[Row]]:
    words = [str(setting.folder / "bin/vgpu-host"), "probe", "--driver", setting.driver, *flags]
    outcome = process.run(words, setting.variables() | extra, SMOKE_SECONDS, setting.deadline)
    log = setting.report.reruns if flags or extra else setting.report.programs
    log.add(" ".join([*(f"{name}={value}" for name, value in extra.items()), *words]), outcome.text)
    lines = re.findall(r"(?m)^Check +(.+?) *(ok|not tried|LIMITED|FAILED)(?:: (.*))?$", outcome.out)
    rows = [
        Row(
            f"probe: {name}",
            _through_vgpu(setting, verdict.replace("not tried", FAILED)),
            [] if verdict == "ok" else [f"{verdict}: {detail}"],
        )
        for name, verdict, detail in lines
    ]
    if outcome.verdict or not rows:
        cell = outcome.verdict or FAILED
        rows.append(Row("probe", _through_vgpu(setting, cell), [outcome.cause]))
    return outcome, rows


def _assumptions(setting: Setting) -> list[Row]:
    outcome, rows = _probe(setting)
    bad = [row for row in rows if not row.has_passed]
    if bad and outcome.verdict != NO_TIME:
        with ThreadPoolExecutor() as pool:
            reruns = {
                "with tracing": pool.submit(_probe, setting, VGPU_LOG="trace"),
                "without the sandbox": pool.submit(_probe, setting, *NO_SANDBOX),
            }
        for how, rerun in reruns.items():
            left = ", ".join(row.name for row in rerun.result()[1] if not row.has_passed)
            bad[-1].notes.append(f"again {how}: {f'these fail: {left}' if left else 'all hold'}")
    return rows


def _addresses(setting: Setting, hosts: Hosts) -> list[Row]:
    job = Job("addresses", [setting.folder / "tests/cuda/window"], SMOKE_SECONDS)
    rows: dict[str, Row] = {}
    for way in setting.report.ways[1:]:
        (outcome,) = attempt(setting, hosts, job, way)
        if outcome.verdict:
            row = rows.setdefault(job.name, Row(job.name, {}))
            row.cells[way] = outcome.verdict
            row.notes += causes([(way, outcome)])
        for kind, place in re.findall(r"(?m)^(\w+) (inside|outside)$", outcome.out):
            rows.setdefault(kind, Row(f"{kind} memory and the window", {})).cells[way] = place
    return list(rows.values())


def _jobs(setting: Setting, names: Sequence[str], patience: float) -> Iterator[Job]:
    for name in names:
        cases = CASES.get(name, ("--dry" if name == "products" and setting.is_soft else "",))
        for case in cases:
            yield Job(
                f"{name} {case}" if len(cases) > 1 else name,
                [setting.folder / "tests/cuda" / name],
                patience,
                case.split(),
                DRY_H100 if name in AS_H100 else PLAIN,
                uses_runtime=name.endswith(("_static", "_shared", "templates", *NEED_LIBRARIES)),
                on_two_hosts=name in ON_TWO_HOSTS,
            )


def _program(setting: Setting, hosts: Hosts, job: Job) -> Row:
    if Path(job.words[0]).exists():
        return check(setting, hosts, job)
    note = "it was not built; install NVIDIA's libraries beside the toolkit, and build again"
    return Row(job.name, dict.fromkeys(job.ways(setting), MISSING), [note])


def smoke(setting: Setting, hosts: Hosts) -> Iterator[Row]:
    """All at once, so that a hang in each still fits in the minute."""
    with ThreadPoolExecutor(len(SMOKE) + 2) as pool:
        lists = pool.submit(_assumptions, setting), pool.submit(_addresses, setting, hosts)
        jobs = _jobs(setting, SMOKE, SMOKE_SECONDS)
        rows = pool.map(lambda job: _program(setting, hosts, job), jobs)
        for each in lists:
            yield from each.result()
        yield from rows


def wanted_programs(setting: Setting) -> list[str]:
    done = SMOKE if setting.wants("smoke") else ()
    names = program_names(setting.folder)
    return [name for name in names if setting.wants(name) and name not in done]


def programs(setting: Setting, hosts: Hosts) -> Iterator[Row]:
    jobs = _jobs(setting, wanted_programs(setting), PROGRAM_SECONDS[setting.driver])
    with ThreadPoolExecutor(AT_ONCE) as pool:
        yield from pool.map(lambda job: _program(setting, hosts, job), jobs)


def benchmark(setting: Setting) -> Iterator[Row]:
    with TemporaryDirectory() as scratch:
        results = Path(scratch, "results.json")
        words = [sys.executable, "-B", "-m", "runner", "--build", str(setting.folder)]
        words += ["--driver", setting.driver, "--json", str(results), *BENCHMARK]
        words += ["--quick"] if setting.quick else []
        variables = {**setting.variables(), "PYTHONPATH": str(setting.folder / "source/bench")}
        outcome = process.run(words, variables, float("inf"), setting.deadline)
        setting.report.programs.add("benchmark", outcome.text)
        if not results.exists():
            yield Row("benchmark", dict.fromkeys(WAYS, outcome.verdict or FAILED), [outcome.cause])
            return
        for name, figure in json.loads(results.read_text())["rows"].items():
            row = Row(f"{name} ({figure['unit']})", {})
            for column, cell in figure["columns"].items():
                missed = " (missed)" if cell["target"] and not cell["target"]["met"] else ""
                text = FAILED if cell["failure"] else f"{cell['value']:.3g}{missed}"
                row.cells["direct" if column == "floor" else column] = text
                row.notes += [f"{column}: {cell['failure']}"] if cell["failure"] else []
            yield row
