"""What the benchmark measures, and the target for each figure."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Literal

from . import measures, parking, ucx, usage
from .rig import Figures, Rig, Subject

FLOOR = "floor"
PEERS = "peers"  # stands for every --peer
UCX = "ucx"  # a column, and the only section that has it
REMOTE = ("shm", "tls")
OURS = ("direct", *REMOTE)
DELAYS_MS = (0.5, 5, 30)
FLAT = 1.5  # the growth that still counts as none, given the noise between two measurements


@dataclass(frozen=True)
class Target:
    """A bound on a figure, or on its ratio to another.

    That other is in `row` and `column`; if one of them is left out, it is the figure's own.
    """

    relation: Literal["at most", "at least", "under", "within"]
    bound: float
    row: str | None = None
    column: str | None = None
    centre: float = 0  # for "within"


@dataclass(frozen=True)
class Row:
    name: str
    label: str
    unit: str
    targets: Mapping[str, Target] = field(default_factory=dict)

    @property
    def is_rate(self) -> bool:
        return self.unit.endswith("/s")


@dataclass(frozen=True)
class Experiment:
    """One measurement, which gives these rows for one column at a time."""

    section: str
    columns: tuple[str, ...]
    measure: Callable[[Rig, Subject], Figures]
    rows: tuple[Row, ...]


def _both(target: Target) -> dict[str, Target]:
    return dict.fromkeys(REMOTE, target)


def _probe(name: str) -> Callable[[Rig, Subject], Figures]:
    return lambda rig, subject: rig.probe(subject, name)


def _floors() -> Iterator[Experiment]:
    def floor(row: Row) -> Experiment:
        return Experiment("floors", (FLOOR,), lambda rig, _: rig.floor(row.name), (row,))

    yield floor(Row("shm_round_trip", "Round trip, shared memory", "µs"))
    yield floor(Row("tcp_round_trip", "Round trip, TCP", "µs"))
    yield floor(Row("tls_round_trip", "Round trip, TLS", "µs"))
    yield floor(Row("tcp_stream", "Stream, TCP", "GB/s"))
    yield floor(Row("tls_stream", "Stream, TLS", "GB/s"))


def _calls() -> Iterator[Experiment]:
    def tcp_trips(bound: float) -> Target:
        return Target("at most", bound, "tcp_round_trip", FLOOR)

    columns = (*OURS, PEERS)
    start = Row("start", "Start: `cuInit` to a first synchronize", "ms")
    yield Experiment("calls", columns, measures.start, (start,))
    posted = {"shm": tcp_trips(1 / 50), "tls": tcp_trips(1 / 30)}
    waited = {"shm": tcp_trips(1 / 12), "tls": Target("at most", 1, "tls_round_trip", FLOOR)}
    step = {"shm": tcp_trips(7), "tls": tcp_trips(12)}
    for row in (
        Row("launch", "Launch of an empty kernel", "µs", posted),
        Row("round_trip", "Round trip: a download of four bytes", "µs", waited),
        Row("launch_and_wait", "Launch and synchronize", "µs", waited),
        Row("step", "Step: 200 launches among 500 other calls", "µs", step),
        Row("token", "Token: 20 awaited uploads and 450 launches", "µs"),
    ):
        yield Experiment("calls", columns, _probe(row.name), (row,))


def _copies() -> Iterator[Experiment]:
    for direction in "upload", "download":
        for kind, label, share in (
            ("pageable", "pageable", 0.5),
            ("pinned", "pinned", 0.9),
            ("pinned_async", "pinned, asynchronous", 0.9),
        ):
            targets = {
                "shm": Target("at least", share, column="direct"),
                "tls": Target("at least", 0.9, "tls_stream", FLOOR),
            }
            row = Row(f"{direction}_{kind}", f"{direction.title()}, {label}", "GB/s", targets)
            yield Experiment("copies", (*OURS, PEERS), _probe(row.name), (row,))


def _ucx() -> Iterator[Experiment]:
    for end, label in ucx.BACK_ENDS.items():
        trip = Row(f"ucp_am_lat_{end}", f"`ucp_am_lat`, doubled, on {label}", "µs")
        stream = Row(f"ucp_am_bw_{end}", f"`ucp_am_bw` on {label}", "GB/s")
        yield Experiment(UCX, (FLOOR,), partial(ucx.floor_round_trip, end), (trip,))
        yield Experiment(UCX, (FLOOR,), partial(ucx.floor_stream, end), (stream,))
        prompt = {UCX: Target("at most", 2, trip.name, FLOOR)}
        wide = {UCX: Target("at least", 0.8, stream.name, FLOOR)}
        bare = (
            Row(f"ucx_{end}_frames_round_trip", f"A frame each way on {label}", "µs", prompt),
            Row(f"ucx_{end}_frames_stream", f"A stream of frames on {label}", "GB/s", wide),
        )
        yield Experiment(UCX, (UCX,), partial(ucx.frames, end), bare)
        works = {
            "round_trip": ("Round trip", "µs", prompt),
            "launch": ("Launch", "µs", {}),
            "upload_pageable": ("Upload", "GB/s", wide),
            "download_pageable": ("Download", "GB/s", wide),
            "upload_pinned_async": ("Pinned, asynchronous upload", "GB/s", wide),
            "download_pinned_async": ("Pinned, asynchronous download", "GB/s", wide),
        }
        rows = tuple(
            Row(f"ucx_{end}_{name}", f"{work} on {label}", unit, targets)
            for name, (work, unit, targets) in works.items()
        )
        yield Experiment(UCX, (UCX,), partial(ucx.probe, end, tuple(works)), rows)


def _delays() -> Iterator[Experiment]:
    for delay in DELAYS_MS:
        for work in "round_trip", "step", "token":
            name = f"delay_{delay:g}_{work}"
            label = f"{work.replace('_', ' ').capitalize()} at {delay:g} ms"
            bounded = delay == DELAYS_MS[-1] and work != "round_trip"
            targets = {"tls": Target("under", 1.2)} if bounded else {}
            rows = (Row(name, label, "ms"), Row(f"{name}_trips", label, "round trips", targets))
            yield Experiment("delay", ("tls",), partial(measures.delayed, delay, work), rows)


def _links() -> Iterator[Experiment]:
    copies = {
        "upload_pageable": "First upload, pageable",
        "upload_pinned": "Upload, pinned",
        "download_pageable": "Download, pageable",
        "download_pinned": "Download, pinned",
    }
    for prefix, label, delay, rate in (
        ("capped", "at 50 MB/s a connection", 0, 50),
        ("capped_far", "at 50 MB/s a connection and 100 ms", 100, 50),
        ("far", "at 100 ms", 100, None),
    ):
        rows = []
        for name, copy in copies.items():
            target = Target("at least", 0.7, f"capped_{name}") if delay else Target("at least", 150)
            targets = {"tls": target} if rate else {}
            rows.append(Row(f"{prefix}_{name}", f"{copy}, {label}", "MB/s", targets))
        measure = partial(measures.long_copies, prefix, delay, rate)
        yield Experiment("links", ("tls",), measure, tuple(rows))


def _load() -> Iterator[Experiment]:
    prompt = _both(Target("at most", 200))
    lone = (
        Row("lone_launch", "A lone launch starts, while the program sleeps", "µs", prompt),
        Row("lone_launch_computing", "A lone launch starts, while it computes", "µs", prompt),
    )
    yield Experiment("load", OURS, _probe("lone_launch"), lone)
    tenfold = _both(Target("at most", 10, "one_core"))
    shared = (
        Row("one_core", "Launch and synchronize, with the worker on the same core", "µs"),
        Row("busy_core", "The same, beside a busy process on that core", "µs", tenfold),
    )
    yield Experiment("load", REMOTE, measures.busy_core, shared)
    half = _both(Target("at least", 0.5, "threads_1"))
    threads = (
        Row("threads_1", "Launches from one thread", "million/s"),
        Row("threads_8", "Launches from 8 threads, in total", "million/s", half),
    )
    yield Experiment("load", OURS, _probe("threads"), threads)
    fair, moving = _both(Target("at most", 2, "sessions_slowest")), _both(Target("under", 250))
    sessions = (
        Row("sessions_slowest", "The slowest of 8 busy sessions", "steps/s"),
        Row("sessions_fastest", "The fastest of 8 busy sessions", "steps/s", fair),
        Row("sessions_longest_step", "The longest step in 8 busy sessions", "ms", moving),
    )
    yield Experiment("load", REMOTE, measures.sessions, sessions)
    idle = (
        *(
            Row(f"idle_{part}", f"An idle session's {part}", "% of a core")
            for part in ("client", "worker", "daemon")
        ),
        Row("idle", "An idle session, in total", "% of a core", _both(Target("under", 0.5))),
    )
    yield Experiment("load", REMOTE, measures.idle, idle)


def _crowds() -> Iterator[Experiment]:
    enough = _both(Target("at least", measures.CROWD))
    crowd = (
        Row("crowd_sessions", "Sessions held at once, which all then work", "sessions", enough),
        Row("crowd_memory", "The private memory of each one's worker", "MiB"),
        Row("crowd_start", "The slowest start beside them", "ms"),
    )
    yield Experiment("crowds", REMOTE, measures.crowd, crowd)
    label = "The slowest start beside 1,000 silent connections"
    silent = Row("silent_start", label, "ms", _both(Target("under", 1000)))
    yield Experiment("crowds", REMOTE, measures.silent, (silent,))


def _memory() -> Iterator[Experiment]:
    staging = _both(Target("under", 64))
    copy = tuple(
        Row(f"copy_memory_{side}", f"Copying 4 GiB up and down adds to the {side}", "MiB", staging)
        for side in ("client", "worker")
    )
    yield Experiment("memory", REMOTE, measures.copy_memory, copy)
    small = _both(Target("under", 16))
    session = Row("session_memory", "A session adds to the client", "MiB", small)
    yield Experiment("memory", REMOTE, measures.session_memory, (session,))


def _growth() -> Iterator[Experiment]:
    calls = {"launch": "Launch", "wait": "Launch and synchronize", "sync": "Idle synchronize"}
    for probe, small, large in (
        ("allocations", "100 allocations", "100,000 allocations"),
        ("pinned", "1 MiB pinned, copy-only", "2 GiB pinned, copy-only"),
    ):
        rows = []
        for call, label in calls.items():
            name = f"{probe}_{call}"
            flat = _both(Target("at most", FLAT, f"{name}_small"))
            rows.append(Row(f"{name}_small", f"{label}, {small}", "µs"))
            rows.append(Row(f"{name}_large", f"{label}, {large}", "µs", flat))
        yield Experiment("growth", OURS, partial(measures.growth, probe), tuple(rows))


def _mapped() -> Iterator[Experiment]:
    def launches(name: str, memory: str) -> tuple[Row, Row]:
        twice = _both(Target("at most", 2, f"{name}_usual"))
        return (
            Row(f"{name}_usual", f"Launch, before {memory}", "µs"),
            Row(f"{name}_launch", f"Launch, {memory}", "µs", twice),
        )

    for kind in "managed", "pinned", "registered":
        name, memory = f"mapped_{kind}", f"1 GiB {kind}, mapped"
        rows = (
            *launches(name, memory),
            Row(f"{name}_usual_wait", f"Launch and synchronize, before {memory}", "µs"),
            Row(f"{name}_per_gib", f"Added to that by {memory}", "µs"),
        )
        yield Experiment("growth", OURS, _probe(name), rows)
    buffers = launches("buffers", "4,000 small pinned buffers")
    yield Experiment("growth", OURS, _probe("small_buffers"), buffers)
    flat = _both(Target("at most", FLAT, "free_small"))
    frees = (
        Row("free_small", "Freeing each of 40 managed pages", "µs"),
        Row("free_large", "Freeing each of 4,000 managed pages", "µs", flat),
    )
    yield Experiment("growth", OURS, _probe("frees"), frees)
    flag = Row("flag", "A flag in pinned memory, one way", "µs", _both(Target("under", 1000)))
    yield Experiment("growth", OURS, measures.flags, (flag,))


def _shares() -> Iterator[Experiment]:
    kinds = {
        "plain": "launches",
        "graph": "graph launches",
        "cooperative": "cooperative launches",
        "long": "kernels of 100 ms",
    }
    share = "% of the device"
    row = Row("uncapped", "One tenant with no cap", share)
    yield Experiment("shares", REMOTE, partial(measures.alone, row.name, "plain", ""), (row,))
    three = _both(Target("within", 0.3, centre=3))
    for kind in "plain", "graph":
        rows = (
            Row(f"weights_{kind}", f"Two tenants weighted 3:1, by {kinds[kind]}", "to 1", three),
            Row(f"weights_{kind}_total", "Those two together", share),
        )
        yield Experiment("shares", REMOTE, partial(measures.weights, kind), rows)
    quarter = _both(Target("within", 5, centre=25))
    for kind, label in kinds.items():
        row = Row(f"cap_{kind}", f"A cap of 25%, by {label}", share, quarter)
        measure = partial(measures.alone, row.name, kind, "--cap 25")
        yield Experiment("shares", REMOTE, measure, (row,))


def _parking() -> Iterator[Experiment]:
    for way, label in ("out", "to fresh pageable memory"), ("in", "to fresh device memory"):
        row = Row(f"plain_{way}", f"A plain copy {label}", "GB/s")
        yield Experiment("parking", ("direct",), partial(parking.plain_copy, way), (row,))
    rates = (
        Row("park", "Parking", "GB/s", _both(Target("at least", 0.7, "plain_out", "direct"))),
        Row("wake", "Waking", "GB/s", _both(Target("at least", 0.7, "plain_in", "direct"))),
    )
    yield Experiment("parking", OURS, parking.rates, rates)
    empty = (
        Row("restore_empty", "The driver's own restore of an empty session", "ms"),
        Row("wake_empty_added", "Added to that by waking it", "ms", _both(Target("under", 20))),
    )
    yield Experiment("parking", REMOTE, parking.empty, empty)
    same = _both(Target("at most", 1.1, "no_swap_launch"))
    launches = (
        Row("no_swap_launch", "Launch, on a host with no swap", "µs"),
        Row("swap_launch", "Launch, on a host with swap", "µs", same),
    )
    yield Experiment("parking", REMOTE, parking.launches, launches)


def _usage() -> Iterator[Experiment]:
    same = _both(Target("at most", 1.1, "no_usage_launch"))
    launches = (
        Row("no_usage_launch", "Launch, on a host that records no usage", "µs"),
        Row("usage_launch", "Launch, on a host that does", "µs", same),
    )
    yield Experiment("usage", REMOTE, usage.launches, launches)
    near = _both(Target("within", 0.1, centre=1))
    for name, tenants, label in (
        ("usage_alone", 1, "a lone tenant"),
        ("usage_shared", 2, "the worse of two that share"),
    ):
        row = Row(name, f"Reported to counted device time, for {label}", "to 1", near)
        yield Experiment("usage", REMOTE, partial(usage.accuracy, name, tenants), (row,))


EXPERIMENTS = (
    *_floors(),
    *_calls(),
    *_copies(),
    *_ucx(),
    *_delays(),
    *_links(),
    *_load(),
    *_crowds(),
    *_memory(),
    *_growth(),
    *_mapped(),
    *_shares(),
    *_parking(),
    *_usage(),
)

SECTIONS = {
    "floors": "Floors: two processes, with nothing between them",
    "calls": "Calls",
    "copies": "Copies of 64 MiB",
    UCX: "Over ucx, against `ucx_perftest -e`",
    "delay": "With delay added to each round trip",
    "links": "Copies of 256 MiB, through a relay",
    "load": "Idle and under load, on two cores",
    "crowds": "Many sessions, and many connections",
    "memory": "Resident memory",
    "growth": "As a session holds more memory",
    "shares": "Device time of tenants that saturate it",
    "parking": "Parking 256 MiB; directly, the driver's own checkpoint",
    "usage": "The record of usage",
}
