"""The processes that a measurement needs: a host, relays, and probes on a chosen driver."""

import json
import os
import select
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO, Any

Figures = dict[str, float]

PATIENCE_SECONDS = 120
SPARE_WORKER_SECONDS = 0.1


class MeasurementError(Exception):
    """A program failed, so there is no figure."""


@dataclass(frozen=True)
class Subject:
    """A column of the report: a libcuda.so.1, and the environment that it needs."""

    name: str
    folder: Path
    environment: Mapping[str, str]


class Program:
    """A running program, which speaks in lines."""

    def __init__(self, process: subprocess.Popen[bytes], errors: IO[bytes]) -> None:
        assert process.stdin and process.stdout
        self.pid = process.pid
        self._process, self._errors = process, errors
        self._input, self._output = process.stdin, process.stdout

    def _failure(self, fallback: str) -> MeasurementError:
        self._errors.seek(0)
        last_lines = self._errors.read().decode(errors="replace").splitlines()[-3:]
        return MeasurementError("; ".join([*last_lines, fallback]))

    def _next_line(self) -> str:
        """Empty once the program has ended well."""
        poller = select.poll()  # select can't take a descriptor past 1,023
        poller.register(self._output, select.POLLIN)
        if not poller.poll(PATIENCE_SECONDS * 1000):
            raise self._failure(f"no answer in {PATIENCE_SECONDS} s")
        line = self._output.readline().decode(errors="replace")
        if not line and self._process.wait() != 0:
            raise self._failure(f"exit status {self._process.returncode}")
        return line

    def line(self) -> str:
        if line := self._next_line():
            return line.strip()
        raise self._failure("it ended early")

    def await_hold(self) -> None:
        while self.line() != "ready":
            pass

    def release(self) -> None:
        try:
            self._input.write(b"\n")
        except BrokenPipeError:
            raise self._failure("it ended early") from None

    def figures(self) -> Figures:
        """Up to its next hold or its end. Lines of another shape are some driver's chatter."""
        found = {}
        while (line := self._next_line()) not in ("", "ready\n"):
            try:
                name, value = line.split()
                found[name] = float(value)
            except ValueError:
                continue
        return found


@contextmanager
def running(
    command: Sequence[str | Path], environment: Mapping[str, str] | None = None
) -> Iterator[Program]:
    with (
        tempfile.TemporaryFile("a+b") as errors,
        subprocess.Popen(
            command,
            env={**os.environ, **(environment or {})},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=errors,
            bufsize=0,
        ) as process,
    ):
        try:
            yield Program(process, errors)
        finally:
            process.terminate()
            try:
                process.wait(10)
            except subprocess.TimeoutExpired:
                process.kill()


class Rig:
    """One host on loopback. It lasts as long as `stack`."""

    def __init__(
        self,
        build: Path,
        quick: bool,
        stack: ExitStack,
        driver: str,
        mode: str = "inline",
        flags: Sequence[str] = (),
        variables: Mapping[str, str] | None = None,
    ) -> None:
        """`flags` and `variables` are further ones for `serve`."""
        self.build, self.quick, self.driver = build, quick, driver
        self._programs = build / "tests/bench"
        self._host = build / "bin/vgpu-host"
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="vgpu-bench-")))
        self._folder, credentials = scratch / "host", scratch / "bench.pem"
        self._command("init")
        self._command("tenant", "add", "bench", "--out", str(credentials))

        device = {"VGPU_SOFT_MODE": mode}
        serve = ["serve", "--driver", driver, "--listen", "127.0.0.1:0", "--ready-fd", "1"]
        command: list[str | Path] = [self._host, *serve, *flags, "--dir", self._folder]
        daemon = stack.enter_context(running(command, {**device, **(variables or {})}))
        address = daemon.line()
        self.daemon_pid = daemon.pid
        self._port = address.rpartition(":")[2]

        stub = build / "lib/vgpu"
        client = {"VGPU_CREDENTIALS": str(credentials), "VGPU_HOST": address}
        client["CUDA_VISIBLE_DEVICES"] = "0"  # the host has applied the caller's choice
        self.direct = Subject(
            "direct", stub / "soft" if driver == "soft" else self._programs, device
        )
        self.shm = Subject("shm", stub, {**client, "VGPU_TRANSPORT": "shm"})
        self.tls = Subject("tls", stub, {**client, "VGPU_TRANSPORT": "tls"})

    def _command(self, *words: str) -> str:
        done = subprocess.run(
            [self._host, *words, "--dir", self._folder], capture_output=True, text=True
        )
        if done.returncode != 0:
            raise MeasurementError(f"vgpu-host {words[0]}: {(done.stderr or done.stdout).strip()}")
        return done.stdout

    def ask(self, verb: str) -> Any:
        return json.loads(self._command(verb, "--json"))

    def park(self) -> float:
        """Parks the only session, and gives the seconds that the host took."""
        self._command("park", "--all")
        (session,) = self.ask("sessions")
        if session["state"] != "parked":
            raise MeasurementError(f"the session is {session['state']}, and not parked")
        return float(session["park_seconds"])

    def connect(self) -> socket.socket:
        return socket.create_connection(("127.0.0.1", int(self._port)))

    def tenant(self, name: str, transport: str, *limits: str) -> Subject:
        """A further tenant, with these flags of `tenant add`."""
        credentials = str(self._folder.with_name(f"{name}.pem"))
        self._command("tenant", "add", name, "--out", credentials, *limits)
        own = {"VGPU_CREDENTIALS": credentials, "VGPU_TRANSPORT": transport}
        return replace(self.tls, name=transport, environment={**self.tls.environment, **own})

    def settle(self) -> None:
        """Lets the last session's worker free its memory, and the host start its spare."""
        deadline = time.monotonic() + 10
        while self.ask("status")["workers"] and time.monotonic() < deadline:
            time.sleep(0.01)
        self.settle_spares()

    def settle_spares(self) -> None:
        if not self.quick:
            time.sleep(SPARE_WORKER_SECONDS)

    def worker_of(self, client: Program) -> int:
        for session in self.ask("sessions"):
            if session["client_pid"] == client.pid:
                return int(session["worker_pid"])
        raise MeasurementError("the host lists no session for the probe")

    def _invocation(self, program: str, name: str) -> list[str | Path]:
        return [self._programs / program, *(["--quick"] if self.quick else []), name]

    def floor(self, name: str) -> Figures:
        with running(self._invocation("floors", name)) as program:
            return program.figures()

    @contextmanager
    def probing(self, subject: Subject, name: str) -> Iterator[Program]:
        path = filter(None, [str(subject.folder), os.environ.get("LD_LIBRARY_PATH")])
        environment = {"LD_LIBRARY_PATH": ":".join(path), **subject.environment}
        with running(self._invocation("probe", name), environment) as program:
            yield program

    def probe(self, subject: Subject, name: str) -> Figures:
        self.settle()
        with self.probing(subject, name) as program:
            return program.figures()

    @contextmanager
    def delayed(self, milliseconds: float, rate: float | None = None) -> Iterator[Subject]:
        """TLS, through a relay that lengthens each round trip, and holds each connection to `rate`
        MB/s."""
        limits = [str(limit) for limit in (milliseconds, rate) if limit is not None]
        with running([self._programs / "relay", self._port, *limits]) as relay:
            address = f"127.0.0.1:{relay.line().removeprefix('port ')}"
            yield replace(self.tls, environment={**self.tls.environment, "VGPU_HOST": address})
