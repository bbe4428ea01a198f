"""Takes in one scan of the host: its PCIe paths, its memory and Fabric Manager."""

from gpuward.health import components
from gpuward.health.debounce import Evidence, Finding
from gpuward.health.host import memory, pcie_paths
from gpuward.health.host.wiring import FABRIC_MANAGER_DOWN
from gpuward.health.state import HealthState
from gpuward.health.transition import Transition
from gpuward.model.components import SERVICE, Component
from gpuward.model.host import HostScan
from gpuward.model.vendors import Vendor

FABRIC_MANAGER = Component(SERVICE, "fabric-manager", "nvidia", name="Fabric Manager")


def evaluate(transition: Transition, scan: HostScan) -> None:
    state = transition.state
    before, state.host = state.host, scan
    source = state.sources.get(pcie_paths.SOURCE)
    seconds = transition.now.uptime - source.judged_at if source else 0
    pcie_paths.evaluate(transition, scan, before, seconds)
    memory.evaluate(transition, scan.memory, before.memory if before else ())
    finding = _fabric_manager_is_down(state, scan)
    components.evaluate(transition, "services", {FABRIC_MANAGER: {FABRIC_MANAGER_DOWN: finding}})


def _fabric_manager_is_down(state: HealthState, scan: HostScan) -> Finding:
    if scan.fabric_manager_runs:
        return False
    # It stops and starts with the driver, as for an upgrade, so it is missed only beside one.
    has_driver = any(
        is_up and state.vendors.get(key) is Vendor.NVIDIA for key, is_up in state.answering.items()
    )
    if not has_driver:
        return None
    if not scan.expects_fabric_manager:
        return False
    if scan.fabric_manager_runs is None:
        return None
    return Evidence("the node has NVSwitches, and no nv-fabricmanager process")
