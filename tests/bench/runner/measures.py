"""Measurements that take more than one probe, or that look at its processes from outside."""

import ctypes
import os
import re
import resource
import statistics
import sys
import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path

from .rig import Figures, MeasurementError, Rig, Subject, running

STARTS = 9
LAUNCH_TURNS = 9
SESSIONS = 8
CROWD = 200
SILENT_CONNECTIONS = 1000
IDLE_SECONDS = 2.0
COPY_MEMORY_MIB = 9 * 1024  # the program's 4 GiB, the device's, and some to spare


def _mebibytes(file: str, field: str) -> float:
    found = re.search(rf"^{field}:\s*(\d+) kB$", Path(file).read_text(), re.MULTILINE)
    if not found:
        raise MeasurementError(f"{file} has no {field}")
    return int(found[1]) / 1024


class _Peak:
    """How far a process's resident memory has risen above what it was at first."""

    def __init__(self, pid: int) -> None:
        self._status = f"/proc/{pid}/status"
        Path(f"/proc/{pid}/clear_refs").write_text("5")  # forgets the earlier peak
        self._before = _mebibytes(self._status, "VmRSS")

    def added(self) -> float:
        return max(0.0, _mebibytes(self._status, "VmHWM") - self._before)


def _cpu_seconds(pid: int) -> float:
    """Of all its threads. /proc counts in ticks, which are too coarse."""
    clock = ctypes.c_int()
    if ctypes.CDLL(None).clock_getcpuclockid(pid, ctypes.byref(clock)) != 0:
        raise MeasurementError(f"process {pid} has no CPU clock")
    return time.clock_gettime(clock.value)


def start(rig: Rig, subject: Subject) -> Figures:
    times = [rig.probe(subject, "start")["start"] for _ in range(1 if rig.quick else STARTS)]
    return {"start": statistics.median(times)}


def launches_in_turns(hosts: Mapping[str, Rig], transport: str) -> Figures:
    """The hosts take turns, and each has its median: the best depends on where threads ran."""
    samples = defaultdict(list)
    for _ in range(1 if any(own.quick for own in hosts.values()) else LAUNCH_TURNS):
        for name, own in hosts.items():
            samples[name].append(own.probe(getattr(own, transport), "launch")["launch"])
    return {name: statistics.median(values) for name, values in samples.items()}


def delayed(milliseconds: float, work: str, rig: Rig, _subject: Subject) -> Figures:
    with rig.delayed(milliseconds) as subject:
        took = rig.probe(subject, work)[work] / 1000
    name = f"delay_{milliseconds:g}_{work}"
    return {name: took, f"{name}_trips": took / milliseconds}


def long_copies(
    prefix: str, milliseconds: float, rate: float | None, rig: Rig, _subject: Subject
) -> Figures:
    with rig.delayed(0 if rig.quick else milliseconds, rate) as subject:
        rates = rig.probe(subject, "long_copies")
    return {f"{prefix}_{name}": value for name, value in rates.items()}


def busy_core(rig: Rig, subject: Subject) -> Figures:
    """The host, the probe and then a busy process all inherit one core."""
    cores = os.sched_getaffinity(0)
    with ExitStack() as stack:
        stack.callback(os.sched_setaffinity, 0, cores)
        os.sched_setaffinity(0, {min(cores)})
        own = Rig(rig.build, rig.quick, stack, rig.driver)
        subject = getattr(own, subject.name)
        alone = own.probe(subject, "launch_and_wait")["launch_and_wait"]
        stack.enter_context(running([sys.executable, "-c", "while True: pass"]))
        beside = own.probe(subject, "launch_and_wait")["launch_and_wait"]
    return {"one_core": alone, "busy_core": beside}


def sessions(rig: Rig, subject: Subject) -> Figures:
    rig.settle()
    with ExitStack() as stack:
        clients = [stack.enter_context(rig.probing(subject, "busy")) for _ in range(SESSIONS)]
        for client in clients:
            client.await_hold()
        time.sleep(0 if rig.quick else 0.1)  # for the host to replace its spare worker
        for client in clients:
            client.release()
        results = [client.figures() for client in clients]
    rates = [result["rate"] for result in results]
    return {
        "sessions_slowest": min(rates),
        "sessions_fastest": max(rates),
        "sessions_longest_step": max(result["longest"] for result in results),
    }


def _allow_descriptors(count: int) -> None:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if hard < count:
        raise MeasurementError(f"it needs {count} open files; raise the hard limit (ulimit -Hn)")
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, count), hard))


def _slowest_start(rig: Rig, subject: Subject) -> float:
    """With no pause for the host to replace its spare worker."""
    times = []
    for _ in range(1 if rig.quick else STARTS):
        with rig.probing(subject, "start") as client:
            times.append(client.figures()["start"])
    return max(times)


def crowd(rig: Rig, subject: Subject) -> Figures:
    count = 3 if rig.quick else CROWD
    _allow_descriptors(4 * count + 100)
    rig.settle()
    with ExitStack() as stack:
        clients = []
        for _ in range(count):
            clients.append(stack.enter_context(rig.probing(subject, "idle")))
            clients[-1].await_hold()
        held = [each for each in rig.ask("sessions") if each["state"] == "active"]
        memory = [_mebibytes(f"/proc/{each['worker_pid']}/status", "RssAnon") for each in held]
        slowest = _slowest_start(rig, subject)
        for client in clients:
            client.release()
            client.figures()
    return {
        "crowd_sessions": float(len(held)),
        "crowd_memory": statistics.mean(memory),
        "crowd_start": slowest,
    }


def silent(rig: Rig, subject: Subject) -> Figures:
    count = 3 if rig.quick else SILENT_CONNECTIONS
    _allow_descriptors(2 * count + 100)  # the host gives strangers half of the same limit
    rig.settle()
    with ExitStack() as stack:
        for _ in range(count):
            stack.enter_context(rig.connect())
        slowest = _slowest_start(rig, subject)
        if rig.ask("status")["handshakes"] < count:
            raise MeasurementError("the host did not keep all of the silent connections")
    return {"silent_start": slowest}


def _saturate(rig: Rig, transport: str, kind: str, limits: Sequence[str]) -> list[float]:
    """The device time of a tenant for each of `limits`, on a host whose streams run apart."""
    with ExitStack() as stack:
        own = Rig(rig.build, rig.quick, stack, rig.driver, mode="async")
        tenants = [own.tenant(f"t{i}", transport, *each.split()) for i, each in enumerate(limits)]
        clients = [stack.enter_context(own.probing(each, f"saturate_{kind}")) for each in tenants]
        for client in clients:
            client.await_hold()
        time.sleep(0 if rig.quick else 0.1)  # for the host to start its spare workers
        for client in clients:
            client.release()
        return [client.figures()["share"] for client in clients]


def weights(kind: str, rig: Rig, subject: Subject) -> Figures:
    heavy, light = _saturate(rig, subject.name, kind, ["--weight 3", "--weight 1"])
    return {f"weights_{kind}": heavy / light, f"weights_{kind}_total": heavy + light}


def alone(name: str, kind: str, limits: str, rig: Rig, subject: Subject) -> Figures:
    return {name: _saturate(rig, subject.name, kind, [limits])[0]}


def growth(probe: str, rig: Rig, subject: Subject) -> Figures:
    """Two sessions, one small and one large, take turns until they have no more figures."""
    rig.settle()
    samples = defaultdict(list)
    with ExitStack() as stack:
        clients = {}
        for size in "small", "large":
            clients[size] = stack.enter_context(rig.probing(subject, f"{probe}_{size}"))
            clients[size].await_hold()
        while clients:
            for size, client in list(clients.items()):
                client.release()
                costs = client.figures()
                for call, cost in costs.items():
                    samples[f"{probe}_{call}_{size}"].append(cost)
                if not costs:
                    del clients[size]
    return {name: statistics.median(values) for name, values in samples.items()}


def flags(rig: Rig, subject: Subject) -> Figures:
    """It needs a host of its own, whose streams run while the program does."""
    with ExitStack() as stack:
        own = Rig(rig.build, rig.quick, stack, rig.driver, mode="async")
        return own.probe(getattr(own, subject.name), "flags")


def idle(rig: Rig, subject: Subject) -> Figures:
    rig.settle()
    with rig.probing(subject, "idle") as client:
        client.await_hold()
        pids = {"client": client.pid, "worker": rig.worker_of(client), "daemon": rig.daemon_pid}
        time.sleep(0 if rig.quick else 0.1)  # for the daemon to finish with that question
        began = time.monotonic()
        before = {name: _cpu_seconds(pid) for name, pid in pids.items()}
        time.sleep(0.01 if rig.quick else IDLE_SECONDS)
        used = {name: _cpu_seconds(pid) - before[name] for name, pid in pids.items()}
        lasted = time.monotonic() - began
        client.release()
        client.figures()
    shares = {f"idle_{name}": 100 * seconds / lasted for name, seconds in used.items()}
    return {**shares, "idle": sum(shares.values())}


def copy_memory(rig: Rig, subject: Subject) -> Figures:
    rig.settle()
    free = _mebibytes("/proc/meminfo", "MemAvailable")
    if free < COPY_MEMORY_MIB and not rig.quick:
        raise MeasurementError(f"it needs {COPY_MEMORY_MIB} MiB of memory, and {free:.0f} are free")
    with rig.probing(subject, "copy_memory") as client:
        client.await_hold()
        peaks = {"client": _Peak(client.pid), "worker": _Peak(rig.worker_of(client))}
        client.release()
        client.await_hold()
        added = {f"copy_memory_{side}": peak.added() for side, peak in peaks.items()}
        client.release()
        client.figures()
    return added


def session_memory(rig: Rig, subject: Subject) -> Figures:
    rig.settle()
    with rig.probing(subject, "session_memory") as client:
        client.await_hold()
        peak = _Peak(client.pid)
        client.release()
        client.await_hold()
        added = peak.added()
        client.release()
        client.figures()
    return {"session_memory": added}
