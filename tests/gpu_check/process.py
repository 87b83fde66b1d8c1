"""Runs one program within a time limit, and says why it failed."""

import os
import re
import signal
import subprocess
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from .report import FAILED, MISSING, NO_TIME

Words = Sequence[str | Path]

# What vgpu says of a software device is no complaint.
ROUTINE = re.compile("DRY.RUN")
COMPLAINT = re.compile(r"^vgpu.*?: (warn|error): ")

_running: set[int] = set()
_is_stopping = False


@dataclass
class Outcome:
    status: int | None  # None if it never started, or the deadline stopped it
    out: str = ""
    err: str = ""
    hang: str = ""  # what its threads were doing, if it hung
    seconds: float = 0

    @property
    def verdict(self) -> str | None:
        """None if it ended well."""
        if self.status is None:
            return NO_TIME
        if self.status == 127 and "error while loading shared libraries" in self.err:
            return MISSING
        return FAILED if self.status or self.hang else None

    @property
    def ending(self) -> str:
        if self.status is None or self.hang:
            return "it hung" if self.hang else "the time ran out"
        if self.status < 0:
            return f"killed by {signal.Signals(-self.status).name}"
        return f"exit status {self.status}"

    @property
    def case(self) -> str | None:
        """The last that it began, if it is a list of cases."""
        return next(reversed(re.findall(r"(?m)^CASE (\w+)$", self.out)), None)

    @property
    def cause(self) -> str:
        told = [line for line in self.out.splitlines() if line.startswith("FAILED")]
        raised = re.findall(r"(?m)^[\w.]+(?:Error|Exception): .*", self.err)
        unrelated = re.compile(r"vgpu|backtrace:|.*\[0x[0-9a-f]+\]$|\s|$")
        last = [line for line in self.err.splitlines() if not unrelated.match(line)]
        parts = [self.ending, *(told or raised or last)[-1:], *complaints(self.err)[-2:]]
        return " | ".join(part[:250] for part in parts)

    @property
    def text(self) -> str:
        parts = {"output": self.out, "errors": self.err, "threads": self.hang}
        body = "".join(f"--- {name}\n{text.rstrip()}\n" for name, text in parts.items() if text)
        return f"{self.ending}, after {self.seconds:.1f} s\n{body}"


def complaints(log: str) -> list[str]:
    lines = [line for line in log.splitlines() if COMPLAINT.match(line)]
    return list(dict.fromkeys(line for line in lines if not ROUTINE.search(line)))


def _read(path: Path) -> str:
    try:
        return path.read_text(errors="replace")
    except OSError:
        return ""


def threads_of(pid: int) -> str:
    """Where each thread of it and its descendants is in the kernel."""
    lines = []
    with suppress(OSError):
        for task in Path(f"/proc/{pid}/task").iterdir():
            facts = (_read(task / name).strip() for name in ("comm", "wchan", "syscall"))
            lines.append(f"{pid}/{task.name} {' '.join(facts)}")
            lines += [threads_of(int(child)) for child in _read(task / "children").split()]
    return "\n".join(lines)


def _signal_group(pid: int, number: int) -> None:
    with suppress(ProcessLookupError):
        os.killpg(pid, number)


def stop_all() -> None:
    """Ends what `run` has started, and lets it start no more."""
    global _is_stopping
    _is_stopping = True
    for pid in list(_running):
        _signal_group(pid, signal.SIGKILL)


def _await(child: subprocess.Popen[bytes], out: Path, patience: float, deadline: float) -> bool:
    """False if it hung: its standard output has not grown for `patience` seconds."""
    size, heard = 0, time.monotonic()
    while child.poll() is None and (now := time.monotonic()) < deadline:
        if out.stat().st_size != size:
            size, heard = out.stat().st_size, now
        if now - heard > patience:
            return False
        with suppress(subprocess.TimeoutExpired):
            child.wait(0.1)
    return True


def run(
    words: Words,
    variables: Mapping[str, str],
    patience: float,
    deadline: float,
    host_pid: int | None = None,
) -> Outcome:
    start = time.monotonic()
    if start >= deadline or _is_stopping:
        return Outcome(None)
    with TemporaryDirectory(prefix="vgpu-check-") as scratch:
        out, err = Path(scratch, "out"), Path(scratch, "err")
        with out.open("ab") as out_file, err.open("ab") as err_file:
            try:
                child = subprocess.Popen(
                    words,
                    env=variables,
                    stdin=subprocess.DEVNULL,
                    stdout=out_file,
                    stderr=err_file,
                    process_group=0,
                )
            except OSError as error:
                return Outcome(126, err=f"can't run {words[0]}: {error.strerror}")
        _running.add(child.pid)
        hang = ""
        if not _await(child, out, patience, deadline):
            hang = "\n".join(threads_of(pid) for pid in (child.pid, host_pid) if pid) or "unknown"
        status = child.poll()
        if status is None:
            # On the first, Python and backtrace.c say where they are.
            child.send_signal(signal.SIGABRT if hang else signal.SIGTERM)
            with suppress(subprocess.TimeoutExpired):
                child.wait(2)
            status = -signal.SIGKILL if hang else None
        _signal_group(child.pid, signal.SIGKILL)
        with suppress(subprocess.TimeoutExpired):  # A driver may not let it die.
            child.wait(5)
        _running.discard(child.pid)
        return Outcome(status, _read(out), _read(err), hang, time.monotonic() - start)
