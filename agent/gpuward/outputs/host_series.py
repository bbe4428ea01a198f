"""The series of RDMA ports, PCIe paths, the host's memory and Fabric Manager."""

from collections.abc import Iterable, Iterator, Mapping

from gpuward.model import metrics
from gpuward.model.devices import Device
from gpuward.model.host import HostScan
from gpuward.model.metric_types import Metric
from gpuward.model.metrics import Measurement, device_labels
from gpuward.model.rdma import LinkState, Port, PortCounters, PortReading, RdmaScan


def of_ports(
    scan: RdmaScan, expected: Mapping[str, Port], devices: list[Device]
) -> Iterator[Measurement]:
    """Each port that is listed, and each expected one that no longer is."""
    ids, names = ({getattr(one.port, key) for one in scan.readings} for key in ("id", "name"))
    unlisted = (
        PortReading(port, LinkState.DOWN if port.nic in scan.gone else None)
        for port in expected.values()
        if port.id not in ids and port.name not in names  # Another NIC may have its name by now.
    )
    for reading in (*scan.readings, *unlisted):
        port = reading.port
        labels = _port_labels(port.device, port.number, port.member)
        rail = "true" if port.is_rail else "false"
        identity = {"pci": port.component.slot, "link_layer": port.link_layer, "rail": rail}
        yield metrics.RDMA_INFO, labels | identity, 1
        yield metrics.RDMA_EXPECTED, labels, port.id in expected
        if reading.state is not None:
            yield metrics.RDMA_UP, labels, reading.state is LinkState.ACTIVE
        if reading.rate is not None:
            yield metrics.RDMA_RATE, labels, reading.rate
        for device in devices:
            if device.key in port.accelerators:
                yield (
                    metrics.RDMA_AFFINITY,
                    {**labels, **device_labels(device), "pci": device.pci},
                    1,
                )


def of_counters(counters: Iterable[PortCounters]) -> Iterator[Measurement]:
    for one in counters:
        labels = _port_labels(one.device, one.number, one.member)
        traffic = {"transmit": one.transmitted, "receive": one.received}
        yield from _by_label(metrics.RDMA_BYTES, labels, "direction", traffic.items())
        yield from _by_label(metrics.RDMA_ERRORS, labels, "kind", one.errors.items())
        if one.waited is not None:
            yield metrics.RDMA_WAIT, labels, one.waited


def of_host(scan: HostScan) -> Iterator[Measurement]:
    for hop in {hop.address: hop for path in scan.paths for hop in path.hops}.values():
        totals = {"corrected": hop.corrected, "nonfatal": hop.nonfatal, "fatal": hop.fatal}
        yield from _by_label(metrics.PCIE_ERRORS, {"pci": hop.address}, "kind", totals.items())
    for one in scan.memory:
        if "/" not in one.id:  # A module's errors count for its controller too.
            totals = {"corrected": one.corrected, "uncorrected": one.uncorrected}
            labels = {"controller": one.id}
            yield from _by_label(metrics.HOST_MEMORY_ERRORS, labels, "kind", totals.items())
    if scan.expects_fabric_manager and scan.fabric_manager_runs is not None:
        yield metrics.FABRIC_MANAGER_UP, {}, scan.fabric_manager_runs


def _port_labels(device: str, number: int, member: str) -> dict[str, str]:
    labels = {"device": device, "port": str(number)}
    return labels | {"member": member} if member else labels


def _by_label(
    metric: Metric, labels: dict[str, str], label: str, values: Iterable[tuple[str, int | None]]
) -> Iterator[Measurement]:
    for name, value in values:
        if value is not None:
            yield metric, {**labels, label: name}, value
