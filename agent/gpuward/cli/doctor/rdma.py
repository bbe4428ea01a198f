"""Checks of RDMA: which ports are judged, and whether jobs and the agent can use them."""

from collections.abc import Iterator

from gpuward.cli.doctor.facts import Facts
from gpuward.cli.doctor.findings import Finding, listed, ok, skipped, warning
from gpuward.cli.doctor.nics import SeenNic
from gpuward.model.problems import ProblemCode
from gpuward.model.rdma import LinkState, PortReading
from gpuward.model.vendors import Vendor
from gpuward.sources.host.files import text_or_empty
from gpuward.sources.host.rdma.nics import EFA, INFINIBAND

PEER_MEMORY_MODULES = ("nvidia_peermem", "nv_peer_mem")


def ports(facts: Facts) -> Iterator[Finding]:
    settings = facts.in_force().rdma
    if not settings.enabled:
        yield ok("rdma.enabled is off, so no port is read or judged.")
        return
    status = facts.agent()
    judged = {port.subject: port.expected for port in status.ports} if status else {}
    alike: dict[str, list[str]] = {}
    for nic in facts.nics():
        if nic.passed_over_as:
            alike.setdefault(f"not judged, as it is {nic.passed_over_as}", []).append(nic.name)
        for reading in nic.readings:
            port = reading.port
            is_judged, why = _verdict(
                nic, reading, settings.ports, judged.get(port.component.subject)
            )
            if trouble := _trouble(reading, is_judged=is_judged):
                yield trouble
            verdict = "judged" if is_judged else "not judged"
            text = f"{port.link_layer}, {reading.state or 'unknown'}, and {verdict}, as {why}"
            alike.setdefault(text.removeprefix(", "), []).append(port.name)
    yield from unread_nics(facts)
    yield from _named_and_absent(facts)
    for text, names in alike.items():
        yield ok(f"{', '.join(names)}: {text}.")


def _verdict(
    nic: SeenNic, reading: PortReading, names: list[str] | None, by_agent: bool | None
) -> tuple[bool, str]:
    """Whether the port is judged, and why. A running agent decides: it remembers this boot."""
    port = reading.port
    if names is not None:
        is_judged = port.is_among(names)
        why = "rdma.ports names it" if is_judged else "rdma.ports does not name it"
    elif port.is_rail:
        is_judged = reading.state is LinkState.ACTIVE if by_agent is None else by_agent
        rail = "it is a rail" + (" on an accelerator's switch" if port.accelerators else "")
        why = rail if is_judged else f"{rail} that has not been seen active, and may be uncabled"
    elif nic.has_default_route:
        is_judged, why = False, "it has the default route, like a management NIC"
    elif port.link_layer in (INFINIBAND, EFA):
        is_judged, why = False, "its NUMA node has no accelerator"
    else:
        is_judged, why = False, "it is on no accelerator's switch, like a storage NIC"
    if by_agent in (None, is_judged):
        return is_judged, why
    return not is_judged, "the agent has other settings, or saw the node in another state"


def _trouble(reading: PortReading, *, is_judged: bool) -> Finding | None:
    name = reading.port.name
    if not (is_judged or reading.port.is_rail):
        return None
    if reading.state is None:
        return skipped(f"The state of {name} cannot be read.")
    if reading.state is LinkState.INIT:
        return warning(
            f"{name} has a link, but no subnet manager has configured it.",
            "Check with `sminfo` that the fabric's subnet manager runs.",
        )
    if is_judged and reading.state is not LinkState.ACTIVE:
        return warning(
            f"{name} should be active, and is {reading.state}.",
            "Check its cable, its switch port, and that its interface is up.",
        )
    return None


def _named_and_absent(facts: Facts) -> Iterator[Finding]:
    nics = facts.nics()
    there = {name for nic in nics for one in nic.readings for name in one.port.names}
    absent = [name for name in facts.in_force().rdma.ports or () if name not in there]
    if absent and not any(nic.trouble for nic in nics):
        yield warning(
            f"rdma.ports names {listed(absent)}, and the host has no such port to judge.",
            "Mend the name, or load the NIC's driver. A PCI address outlasts a renaming.",
        )


def rails(facts: Facts) -> list[SeenNic]:
    """The devices that jobs use: those with a port that is named, or with a rail."""
    if not facts.in_force().rdma.enabled:
        return []
    names = facts.in_force().rdma.ports
    return [
        nic
        for nic in facts.nics()
        if any(
            one.port.is_rail if names is None else one.port.is_among(names) for one in nic.readings
        )
    ]


def unread_nics(facts: Facts) -> Iterator[Finding]:
    """Any of them may be a rail, so a check of the rails has not covered it."""
    if facts.in_force().rdma.enabled:
        for nic in facts.nics():
            if nic.trouble:
                yield skipped(f"{nic.name} cannot be read: {nic.trouble}.")


def counters(facts: Facts) -> Iterator[Finding]:
    yield from unread_nics(facts)
    nics, status = rails(facts), facts.agent()
    problems = status.problem_details if status else ()
    unread = [one.cause for one in problems if one.code == ProblemCode.RDMA_UNREADABLE]
    fix = "Run in the host's network namespace, or set host.sysfs to a mount of the host's /sys."
    if hidden := listed(nic.name for nic in nics if not nic.has_counters):
        yield warning(
            f"{facts.settings.host.sysfs} shows no counters for {hidden}, as when it was mounted "
            "in another network namespace. Traffic, link errors and short flaps go unseen.",
            fix,
        )
    elif unread:  # The agent's view may not be the caller's.
        yield warning(
            f"The agent says: {listed(unread)}.",
            f"If a read does not return, `dmesg` may show a firmware timeout. Otherwise: {fix}",
        )
    elif nics:
        yield ok(f"The counters of {listed(nic.name for nic in nics)} can be seen.")


def uverbs(facts: Facts) -> Iterator[Finding]:
    """Jobs open only this file. `issm` and `umad` are for managing the fabric."""
    yield from unread_nics(facts)
    nics, host = rails(facts), facts.settings.host
    if not nics:
        return
    files = {}  # By device, such as uverbs0.
    for nic in nics:
        own = host.sysfs.glob(f"class/infiniband/{nic.name}/device/infiniband_verbs/uverbs*")
        for entry in (*own, *host.sysfs.glob("class/infiniband_verbs/uverbs*")):
            if text_or_empty(f"{entry}/ibdev") == nic.name:
                files[nic.name] = host.root / "dev/infiniband" / entry.name
    without = [nic for nic in nics if nic.name not in files]
    if untied := listed(nic.name for nic in without if nic.place is None):
        yield skipped(
            f"{host.sysfs} shows neither a PCI function nor a uverbs device for {untied}."
        )
    if lacking := listed(nic.name for nic in without if nic.place):
        yield warning(
            f"There is no uverbs device for {lacking}, so no job can use that NIC.",
            "`modprobe ib_uverbs`, and have it loaded at boot.",
        )
    if missing := listed(file for file in files.values() if not file.exists()):
        facts.require_host_processes()
        yield warning(
            f"{missing} is missing, so no job can use that NIC.",
            "Run `udevadm trigger` on the host. In a container, set host.root.",
        )
    elif not without:
        yield ok(f"Jobs can reach {listed(files)} through uverbs.")


def peermem(facts: Facts) -> Iterator[Finding]:
    """A NIC reaches a GPU's memory through this module, or through DMA-BUF. EFA has its own way."""
    if Vendor.NVIDIA not in facts.vendors():
        return
    yield from unread_nics(facts)
    if all(one.port.link_layer == EFA for nic in rails(facts) for one in nic.readings):
        return
    modules = facts.settings.host.sysfs / "module"
    if loaded := [name for name in PEER_MEMORY_MODULES if (modules / name).is_dir()]:
        yield ok(f"{loaded[0]} is loaded.")
    elif "P" in facts.module(Vendor.NVIDIA, "taint"):  # The kernel's mark of a proprietary module.
        yield warning(
            "nvidia_peermem is not loaded, and the proprietary driver has no DMA-BUF. So RDMA "
            "traffic is copied through the host's memory, which is slower.",
            "`modprobe nvidia-peermem`, or install the driver's open kernel modules.",
        )
    else:
        yield ok(
            "nvidia_peermem is not loaded. It is optional: NVIDIA's open kernel modules use "
            "DMA-BUF, on Linux 5.12 or newer."
        )
