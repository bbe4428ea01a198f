"""dcu-exporter's series, from a running agent."""

import pytest

from gpuward.sim.profiles import GIB
from gpuward.sim.state import Fault
from tests.support.agent import Scrape
from tests.support.kubelet import devices, message, pod
from tests.support.tools import eventually, free_ports


@pytest.mark.parametrize(("names", "prefixes"), [("dcu", ["dcu"]), ("both", ["dcu", "hcu"])])
def test_cards_and_vdcus_have_dcu_exporters_series(
    node, start_agent, kubelet_says, names, prefixes
):
    node.add("t4", 1)
    driver, (port,) = node.add("k100-vdcu", 2), free_ports(1)
    held = message(
        pod('a"b', devices("hygon.com/dcu", driver.address(1))),
        pod("slice", devices("hygon.com/dcu-share-60c-32g", "vdev1")),
    )
    settings = f"compat.dcu.listen=127.0.0.1:{port}", f"compat.dcu.names={names}"
    agent = start_agent("compat.dcu.enabled=true", *settings, kubelet_says({"List": held}))
    agent.until(
        lambda page: (
            page.values("allocation_info", gpu=1)
            and page.values("allocation_info", vdcu=1)
            and len(page.values("pcie_throughput_bytes_per_second", vendor="hygon")) == 4
            and len(page.values("utilization_ratio")) == 3
            and len(page.values("vdcu_utilization_ratio")) == 4
        )
    )
    page = Scrape.of(port)
    assert {name.partition("_")[0] for name, _, _ in page.series} == {
        start + prefix for prefix in prefixes for start in ("", "v")
    }
    traffic = agent.scrape().values("pcie_throughput_bytes_per_second", vendor="hygon", gpu=1)
    for x in prefixes:
        card = {"device_id": "SIM0000000162", "minor_number": "1", "name": "K100_AI"}
        card |= {"node": "test-node", "pcieBus_number": "0000:a2:00.0", "container": "main"}
        card |= {f"{x}_pod_namespace": "default", f"{x}_pod_name": 'a"b'}
        found = {name[4:]: value for name, labels, value in page.series if labels == card}
        assert found == {
            "temp": 58,
            "sclk": 1270,
            "power_usage": 243,
            "powercap": 350,
            "utilizationrate": 76,
            "usedmemory_bytes": 41 * GIB,
            "memorycap_bytes": 64 * GIB,
            "compute_unit_count": 120,
            "compute_unit_remaining_count": 30,
            "memory_remaining": 16 * GIB,
            "pciebw_mb": pytest.approx(sum(traffic) / 2**20),
        }
        assert page.values(f"{x}_ce_count", block_type="UMC") == [3, 3]
        part = {f"v{x}_minor_number": 1, f"v{x}_computer_unit": 60, f"v{x}_memory_cap": 32 * GIB}
        for name, value in {"temp": 58, "sclk": 1270, "utilizationrate": 80}.items():
            assert page.value(f"v{x}_{name}", **part, **{f"{x}_pod_name": "slice"}) == value
    driver.set_fault(0, Fault.ERROR)
    eventually(lambda: Scrape.of(port).values("dcu_temp") == [58], "absence, and not a 0")


def test_the_older_exporter_names_a_card_by_its_pci_id(node, start_agent):
    (known, unknown), (port,) = node.add("k100", 2).devices, free_ports(1)
    known.name = unknown.name = b"From the library"
    known.pci_device, unknown.pci_device = 0x6211, 0x7777
    settings = f"compat.dcu.listen=127.0.0.1:{port}", "compat.dcu.names=both"
    agent = start_agent("compat.dcu.enabled=true", *settings)
    agent.until(lambda page: page.values("device_up") == [1, 1])
    page = Scrape.of(port)
    names = {x: [labels["name"] for labels, _ in page.select(f"{x}_temp")] for x in ("dcu", "hcu")}
    assert names == {"dcu": ["K100_LC_E_AI", "From the library"], "hcu": ["From the library"] * 2}
