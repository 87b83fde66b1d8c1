"""What parking costs, on hosts of its own that have swap."""

from contextlib import ExitStack

from .measures import launches_in_turns
from .rig import Figures, MeasurementError, Rig, Subject

SWAP = ("--swap", "4GiB")


def _trip(rig: Rig, subject: Subject, size: str) -> Figures:
    """The least seconds `out` and `in`, and the `bytes`. Directly, they are the driver's own."""
    if subject is rig.direct:
        return rig.probe(subject, f"checkpoint_{size}")
    with ExitStack() as stack:
        own = Rig(rig.build, rig.quick, stack, rig.driver, flags=SWAP)
        client = stack.enter_context(own.probing(getattr(own, subject.name), f"wake_{size}"))
        client.await_hold()
        parkings: list[float] = []
        figures: Figures = {}
        while not figures:
            parkings.append(own.park())
            client.release()
            figures = client.figures()
    return {**figures, "out": min(parkings)}


def plain_copy(way: str, rig: Rig, subject: Subject) -> Figures:
    trip = rig.probe(subject, "plain_trip")
    return {f"plain_{way}": trip["bytes"] / trip[way] / 1e9}


def rates(rig: Rig, subject: Subject) -> Figures:
    trip = _trip(rig, subject, "full")
    return {"park": trip["bytes"] / trip["out"] / 1e9, "wake": trip["bytes"] / trip["in"] / 1e9}


def empty(rig: Rig, subject: Subject) -> Figures:
    own, took = (1000 * _trip(rig, each, "empty")["in"] for each in (rig.direct, subject))
    return {"restore_empty": own, "wake_empty_added": took - own}


def launches(rig: Rig, subject: Subject) -> Figures:
    with ExitStack() as stack:
        hosts = {
            name: Rig(rig.build, rig.quick, stack, rig.driver, flags=flags)
            for name, flags in (("no_swap_launch", ()), ("swap_launch", SWAP))
        }
        if not hosts["swap_launch"].ask("status")["swap_bytes"]:
            raise MeasurementError("the driver failed the host's check of parking")
        return launches_in_turns(hosts, subject.name)
