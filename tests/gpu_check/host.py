"""Hosts on loopback, and the environments in which programs reach the device."""

import ctypes.util
import json
import os
import select
import subprocess
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path
from tempfile import TemporaryDirectory

from .pack import PLUGIN
from .process import threads_of
from .report import Report

WAYS = ("direct", "shm", "tls")
START_SECONDS = 40

# Settings of the software device, which NVIDIA's driver ignores.
PLAIN = {"VGPU_SOFT_DEVICES": "2"}
DRY_H100 = {"VGPU_SOFT_MODEL": "h100", "VGPU_SOFT_ARCH": "", "VGPU_SOFT_DRY_RUN": "1"}

NO_SANDBOX = ("--sandbox", "no", *(("--worker-user", "root") if os.geteuid() == 0 else ()))
UNCHECKED = ("--check-driver", "no")


class NoHostError(Exception):
    """It holds the host's log."""


@dataclass
class Setting:
    folder: Path  # the packed one
    driver: str
    deadline: float
    patterns: Sequence[str]
    quick: bool
    python: str
    report: Report
    ucx: Mapping[str, str] | None = None  # UCX's variables, if that transport is to be checked
    library_folders: list[str] = field(default_factory=list)  # where NVIDIA's may be

    @property
    def is_soft(self) -> bool:
        return self.driver == "soft"

    def wants(self, *names: str) -> bool:
        return any(fnmatchcase(name, pattern) for name in names for pattern in self.patterns)

    def variables(self, *first: Path, is_python: bool = False) -> dict[str, str]:
        """PyTorch brings its own libraries, which ours and the toolkit's must not hide."""
        path = [*map(str, first), *filter(None, [os.environ.get("LD_LIBRARY_PATH")])]
        if not is_python:
            path.insert(len(first), str(self.folder / "lib/system"))
            path += self.library_folders
        return {**(self.ucx or {}), **os.environ, "LD_LIBRARY_PATH": ":".join(path)}

    def direct(self, device: Mapping[str, str], is_python: bool = False) -> dict[str, str]:
        driver = [self.folder / "lib/vgpu/soft"] if self.is_soft else []
        return {**self.variables(*driver, is_python=is_python), **device}


@dataclass
class Host:
    setting: Setting
    pid: int
    address: str
    credentials: str
    devices: list[object]
    warnings: list[str]
    folder: str

    def client(self, way: str, is_python: bool = False, twice: bool = False) -> dict[str, str]:
        """With `twice`, the first device is also the second, as if from another host."""
        variables = {
            **self.setting.variables(self.setting.folder / "lib/vgpu", is_python=is_python),
            "VGPU_HOST": ",".join([self.address] * (1 + twice)),
            "VGPU_CREDENTIALS": self.credentials,
            "VGPU_TIMEOUT": "60",
            "VGPU_TRANSPORT": way,
        }
        variables.pop("CUDA_VISIBLE_DEVICES", None)  # The host has applied it.
        if twice:
            variables["CUDA_VISIBLE_DEVICES"] = f"0,{len(self.devices)}"
        return variables


def choose_ucx(folder: Path, is_forced: bool) -> tuple[dict[str, str] | None, str]:
    """UCX's variables, or None to leave it out; and a sentence that says which and why."""
    adapters = sorted(path.name for path in Path("/dev/infiniband").glob("uverbs*"))
    if not adapters and not is_forced:
        return None, "ucx is skipped: there is no RDMA adapter in /dev/infiniband."
    if not (folder / PLUGIN).exists() or not ctypes.util.find_library("ucp"):
        return None, "ucx is skipped: it needs UCX here, and a build that had UCX's headers."
    if is_forced:
        return {"UCX_TLS": "tcp", "UCX_NET_DEVICES": "lo"}, "ucx runs over TCP on loopback."
    # Left to itself, UCX might not use the adapter between two processes of one machine.
    return {"UCX_TLS": "ib"}, f"ucx runs over RDMA: {', '.join(adapters)}."


def _await_address(daemon: subprocess.Popen[str], log: Path, offset: int) -> str:
    assert daemon.stdout
    if not select.select([daemon.stdout], [], [], START_SECONDS)[0]:
        raise NoHostError(f"{threads_of(daemon.pid)}\nit hung for {START_SECONDS} s")
    if address := daemon.stdout.readline().strip():
        return str(address)
    daemon.wait()
    raise NoHostError(log.read_bytes()[offset:].decode(errors="replace").strip())


@contextmanager
def serving(
    setting: Setting, extra: Mapping[str, str], flags: Sequence[str], log: Path
) -> Iterator[Host]:
    """`extra` goes into its environment, and its log is appended to `log`."""
    variables = {**setting.variables(), **extra}
    with TemporaryDirectory(prefix="vgpu-check-") as scratch, log.open("a") as errors:
        program, where = setting.folder / "bin/vgpu-host", ("--dir", f"{scratch}/host")
        credentials, offset = f"{scratch}/check.pem", errors.tell()

        def command(*words: str) -> str:
            done = subprocess.run(
                [program, *words, *where], env=variables, capture_output=True, text=True
            )
            if done.returncode:
                raise NoHostError(done.stderr.strip())
            return done.stdout

        command("init")
        transports = ",".join(setting.report.ways[1:])
        command("tenant", "add", "check", "--out", credentials, "--transports", transports)
        serve = ["serve", "--driver", setting.driver, "--listen", "127.0.0.1:0", "--ready-fd", "1"]
        daemon = subprocess.Popen(
            [program, *serve, *flags, *where],
            env=variables,
            stdout=subprocess.PIPE,
            stderr=errors,
            text=True,
        )
        try:
            address = _await_address(daemon, log, offset)
            status = json.loads(command("status", "--json"))
            facts = status["devices"], status["warnings"]
            yield Host(setting, daemon.pid, address, credentials, *facts, where[1])
        finally:
            daemon.terminate()
            with suppress(subprocess.TimeoutExpired):
                daemon.communicate(timeout=10)
            daemon.kill()


class Hosts:
    """Those that the checks share: one for a GPU, and one for each kind of software device."""

    def __init__(self, setting: Setting, stack: ExitStack) -> None:
        self.flags: Sequence[str] | None = None  # with which one starts, once that is known
        self._setting, self._stack = setting, stack
        self._started: dict[str, Host] = {}
        self._lock = threading.Lock()

    def _key(self, device: Mapping[str, str]) -> str:
        return str(device) if self._setting.is_soft else ""

    def start(self, device: Mapping[str, str], flags: Sequence[str]) -> Host:
        log = self._setting.report.hosts
        log.add(f"a host starts: {' '.join([self._key(device), *flags]).strip() or 'as it is'}")
        host = self._stack.enter_context(
            serving(self._setting, device, ["--log", "info", *flags], log.path)
        )
        self._started[self._key(device)], self.flags = host, flags
        return host

    def of(self, device: Mapping[str, str]) -> Host | None:
        with self._lock:
            is_late = time.monotonic() >= self._setting.deadline
            if self.flags is not None and self._key(device) not in self._started and not is_late:
                with suppress(NoHostError):
                    self.start(device, self.flags)
            return self._started.get(self._key(device))
