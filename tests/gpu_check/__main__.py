"""Checks vgpu on this machine's GPU, so that one run is enough to debug from: a minute of smoke
tests, PyTorch, parking, questions for the driver, the test programs and the benchmark. They run
directly, and through vgpu with the workers' sandbox on: over shm and TLS, and over ucx if there is
an RDMA adapter. A failure is run again with tracing, and without the sandbox. Exits 1 if anything
failed, was missing or had no time, but not for a missed target or an answer that differs from
ours."""

import argparse
import os
import platform
import resource
import signal
import sys
import time
from collections.abc import Iterable
from contextlib import ExitStack
from fnmatch import fnmatchcase
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp

from . import checks, parking, process, pytorch, questions
from .host import PLAIN, WAYS, Hosts, Setting, choose_ucx
from .pack import pack
from .report import Report, Row

TESTS = Path(__file__).parent.parent
SECONDS = 540  # which leaves time to stop within ten minutes
STAGES = ("smoke", "torch", "parking", "questions", "benchmark")
MACHINE = """nvidia-smi; id; cat /proc/driver/nvidia/version /sys/kernel/security/lsm; echo
grep -H . /sys/module/nvidia_uvm/parameters/uvm_disable_hmm; ls -l /dev/nvidia*; ulimit -a"""


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="gpu-check", description=__doc__)
    add = parser.add_argument
    add(
        "only",
        nargs="*",
        metavar="NAME",
        help=f"{', '.join(STAGES)}, or the name or pattern of a program or a question",
    )
    add(
        "--pack",
        type=Path,
        metavar="DIR",
        help="only make a new folder whose ./gpu-check does this on another machine",
    )
    add(
        "--logs",
        type=Path,
        metavar="DIR",
        help="a new or empty folder for the report and the logs (a new one in /tmp)",
    )
    add(
        "--driver",
        default="nvidia",
        metavar="nvidia|soft",
        choices=["nvidia", "soft"],
        help="soft tries the check itself, and stops if a smoke test fails",
    )
    add("--python", default="python3", metavar="PATH", help="the Python that has PyTorch (python3)")
    add("--seconds", type=int, default=SECONDS, metavar="N", help=f"time for it all ({SECONDS})")
    add("--quick", action="store_true", help="only see that the benchmark runs")
    add("--ucx-tcp", action="store_true", help="check ucx over TCP on loopback, with no adapter")
    add("--build", type=Path, help=argparse.SUPPRESS)
    add("--packed", type=Path, help=argparse.SUPPRESS)
    return parser


def _log_folder(parser: argparse.ArgumentParser, named: Path | None) -> Path:
    if not named:
        return Path(mkdtemp(prefix="gpu-check-"))
    try:
        named.mkdir(parents=True, exist_ok=True)
        if not any(named.iterdir()):
            return named.absolute()
        parser.error(f"{named} is not empty; name another folder for --logs")
    except OSError as error:
        parser.error(f"can't make {named}: {error.strerror}; name another folder for --logs")


def _check_names(parser: argparse.ArgumentParser, folder: Path, patterns: Iterable[str]) -> None:
    names = [*STAGES, *checks.program_names(folder)]
    names += [question.name for question in questions.listed(folder)]
    for pattern in patterns:
        if not any(fnmatchcase(name, pattern) for name in names):
            parser.error(f"nothing is called {pattern!r}; leave it out to see all names")


def _record(setting: Setting, title: str, script: str) -> None:
    if not setting.is_soft:
        outcome = process.run(["sh", "-c", script], os.environ, 5, float("inf"))
        setting.report.hosts.add(title, outcome.out + outcome.err)


def _check(setting: Setting, stops_early: bool) -> None:
    report = setting.report

    def stage(title: str, rows: Iterable[Row]) -> None:
        report.begin(title)
        for row in rows:
            report.add(row)

    torch = pytorch.find(setting)
    # A machine may have cuDNN and its kin only as PyTorch's.
    wheels = sorted(torch.parent.glob("nvidia/*/lib")) if torch else []
    toolkit = Path(os.environ.get("CUDA_HOME", "/usr/local/cuda"), "lib64")
    setting.library_folders = [str(folder) for folder in (toolkit, *wheels)]
    with ExitStack() as stack:
        hosts = Hosts(setting, stack)
        started = checks.start_host(setting, hosts)
        host = hosts.of(PLAIN)
        report.say(f"Driver {setting.driver} on {platform.platform()}: {host and host.devices}")
        stage("Smoke tests", [started])
        for row in checks.smoke(setting, hosts) if setting.wants("smoke") else ():
            report.add(row)
        if stops_early and not report.has_passed:
            report.say("\nA smoke test failed, so the rest is left out. '*' runs it all the same.")
            return
        if setting.wants("torch"):
            stage("PyTorch in bf16", pytorch.check(setting, hosts, torch is not None))
        if setting.wants("parking"):
            stage("Parking", parking.check(setting, hosts, torch is not None))
        if questions.wanted(setting):
            stage("Questions", questions.check(setting, hosts))
        if checks.wanted_programs(setting):
            stage("Programs", checks.programs(setting, hosts))
    if setting.wants("benchmark"):
        stage("Benchmark", checks.benchmark(setting))


def _stop(number: int, _frame: object) -> None:
    process.stop_all()
    sys.exit(128 + number)


def main() -> int:
    parser = _parser()
    arguments = parser.parse_intermixed_args()
    if arguments.pack and (arguments.packed or arguments.pack.exists()):
        parser.error("--pack needs the source tree, and a folder's name that is not taken")
    deadline = time.monotonic() + arguments.seconds
    for number in signal.SIGINT, signal.SIGTERM, signal.SIGHUP:
        signal.signal(number, _stop)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # A core of PyTorch's takes minutes.
    with TemporaryDirectory(prefix="vgpu-check-") as scratch:
        folder = (arguments.packed or arguments.pack or Path(scratch)).absolute()
        if not arguments.packed:
            pack(TESTS, arguments.build, folder)
        if arguments.pack:
            print(f"Copy {arguments.pack} to the machine, and run its ./gpu-check there.")
            return 0
        _check_names(parser, folder, arguments.only)
        ucx, why = choose_ucx(folder, arguments.ucx_tcp)
        report = Report(
            _log_folder(parser, arguments.logs), WAYS if ucx is None else (*WAYS, "ucx")
        )
        patterns, python = arguments.only or ["*"], arguments.python
        setting = Setting(
            folder, arguments.driver, deadline, patterns, arguments.quick, python, report, ucx
        )
        report.say(f"The logs go to {report.folder}. {why}")
        _record(setting, "the machine", MACHINE)
        # A GPU may not be had again, so there it goes on whatever fails.
        _check(setting, setting.is_soft and not arguments.only)
        _record(setting, "what the kernel's driver has logged", "dmesg | grep -i 'nvrm\\|uvm'")
        report.conclude()
        if setting.is_soft:
            report.say("This was the software device, so it says nothing of a real GPU.")
        return int(not report.has_passed)


if __name__ == "__main__":
    sys.exit(main())
