"""What the record of usage costs a launch, and how near it is to what kernels count."""

from contextlib import ExitStack

from .measures import launches_in_turns
from .rig import Figures, Rig, Subject


def launches(rig: Rig, subject: Subject) -> Figures:
    with ExitStack() as stack:
        hosts = {
            name: Rig(rig.build, rig.quick, stack, rig.driver, flags=flags)
            for name, flags in (("no_usage_launch", ("--usage-file", "none")), ("usage_launch", ()))
        }
        return launches_in_turns(hosts, subject.name)


def accuracy(name: str, tenants: int, rig: Rig, subject: Subject) -> Figures:
    """Reported over counted seconds, for the tenant with which they differ most."""
    with ExitStack() as stack:
        own = Rig(rig.build, rig.quick, stack, rig.driver, mode="async")
        subjects = {f"t{i}": own.tenant(f"t{i}", subject.name) for i in range(tenants)}
        clients = {
            tenant: stack.enter_context(own.probing(each, "bursts"))
            for tenant, each in subjects.items()
        }
        for client in clients.values():
            client.await_hold()
        own.settle_spares()
        for client in clients.values():
            client.release()
        counted = {tenant: client.figures()["counted"] for tenant, client in clients.items()}
        own.settle()
        reported = {row["tenant"]: row["device_seconds"] for row in own.ask("usage")}
    ratios = [reported.get(tenant, 0) / seconds for tenant, seconds in counted.items()]
    return {name: max(ratios, key=lambda ratio: abs(ratio - 1))}
