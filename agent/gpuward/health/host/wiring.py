"""Whether a component's fault and another one have one cause, going by what is wired to what."""

from gpuward.health.catalogue import Catalogue
from gpuward.model.faults import Fault

FABRIC_MANAGER_DOWN = "fabric-manager-down"
_OF_THE_NVLINK_FABRIC = {FABRIC_MANAGER_DOWN, "fabric-failed", "fabric-limited"}
_OF_THE_BUS = ("pcie-fatal", "pcie-path-width", "rdma-nic-lost")


def share_a_cause(old: Fault, new: Fault, catalogue: Catalogue, *, is_recent: bool) -> bool:
    """At least one of the two is a component's."""
    if old.subject == new.subject or {old.reason, new.reason} <= _OF_THE_NVLINK_FABRIC:
        return True
    if not is_recent:
        return False
    if old.from_outside and new.from_outside:  # A switch that fails takes many ports at once.
        return True
    if old.component and new.component and old.component.slot == new.component.slot != "":
        return True
    is_the_bus = all(
        fault.reason in _OF_THE_BUS or catalogue[fault.reason].is_fall_off_the_bus
        for fault in (old, new)
    )
    return is_the_bus and not _switch_mates(old).isdisjoint(_switch_mates(new))


def _switch_mates(fault: Fault) -> set[str]:
    """The accelerators on the PCIe switch of a fault's subject, as far as they are known."""
    return set(fault.component.accelerators) if fault.component else {fault.subject}
