"""PCIe paths, the host's memory and Fabric Manager, from their files to the verdict."""

import shutil

import pytest

from gpuward.sim import files


def test_corrected_errors_are_summed_along_the_path(node, gpus, watch):
    node.add_rails(gpus)
    switch, bench = node.switches[0], watch()
    for _ in range(5):
        switch.root_port.count_errors(corrected=80)
        switch.downstream[0].count_errors(corrected=80)
        bench.run(80, step=20)
    assert [notice.subject for notice in bench.verdict.notices] == [bench.cards[0].key]
    totals = bench.series("pcie_path_errors_total", pci=switch.root_port.address)
    assert totals == {"kind=corrected": 400, "kind=nonfatal": 0, "kind=fatal": 0}
    assert (bench.run(240, step=20).standing_notices, bench.faults) == ([], [])


def test_uncorrected_errors_on_a_rails_path(node, gpus, watch):
    nic = node.add_nic()
    nic.function.count_errors(fatal=2, nonfatal=2)  # From before anyone watched.
    bench = watch()
    nic.function.count_errors(nonfatal=1)
    assert (bench.read_all().notices, bench.faults) == (["pcie-nonfatal"], [])
    nic.function.count_errors(fatal=1)
    assert bench.read_all().found == [("pcie-fatal", "mlx5_0/1", "degraded")]
    bench.reboot()
    assert bench.read_all().faults == []


def test_only_the_total_is_read_whatever_the_errors_are_called(node, gpus, watch):
    port = node.add_switch(gpus, 0).root_port
    text = "Receiver Error 2\nBad TLP 3\nTOTAL_ERR_COR 4"
    files.write(port.folder, {"aer_dev_correctable": text, "aer_dev_fatal": "Undefined 1"})
    totals = watch().series("pcie_path_errors_total", pci=port.address)
    assert totals == {"kind=corrected": 4, "kind=nonfatal": 0}


def test_functions_on_no_path_are_not_read(node, gpus, watch):
    storage, bench = node.add_nic("roce"), watch()
    storage.function.count_errors(fatal=1)
    storage.function.set_width(1)
    assert bench.run(60).is_quiet
    # These GPUs have no such files, as in a virtual machine. That is not 0.
    assert bench.series("pcie_path_errors_total") == {}


@pytest.mark.parametrize("link", ["the NIC's", "the uplink"])
def test_a_link_that_loses_lanes(node, gpus, watch, link):
    nic, _ = node.add_rails(gpus)
    function = nic.function if link == "the NIC's" else node.switches[0].upstream
    bench = watch()
    function.set_width(8)
    assert set(bench.run(40).faults) == {"pcie-path-width"}
    assert len(bench.incidents) == 1
    function.set_width(16)
    assert bench.run(40).faults == []


@pytest.mark.parametrize("lanes", [0, 63, "Unknown"])
def test_a_width_that_is_none_is_not_judged_or_learnt(node, gpus, watch, lanes):
    nic, _ = node.add_rails(gpus)
    bench = watch()
    for width in (lanes, 16):
        nic.function.set_width(width)
        assert bench.run(40).is_quiet


def test_an_accelerators_own_link_is_left_to_its_driver(node, gpus, watch):
    on_the_card = node.add_switch(gpus, 0)
    files.write(on_the_card.upstream.folder, {"vendor": "0x10de"})
    bench = watch()
    for function in (on_the_card.upstream, node.pcie.functions[gpus.address(0)]):
        function.set_width(1)
    assert bench.run(60).is_quiet


def test_memory_errors_name_their_module(node, gpus, watch):
    bench = watch()
    memory = node.host.add_memory()  # Its driver may load after the agent.
    memory.count_errors(uncorrected=1)
    assert bench.read_all().is_quiet
    memory.count_errors(corrected=4)
    assert (bench.read_all().notices, bench.faults) == (["host-memory-corrected"], [])
    memory.count_errors(1, uncorrected=1)
    (fault,) = bench.read_all().verdict.faults
    assert (fault.reason, fault.severity) == ("host-memory-uncorrected", "degraded")
    assert "CPU0_DIMM_A1" in fault.evidence
    totals = bench.series("host_memory_errors_total", controller="mc0")
    assert totals == {"kind=corrected": 4, "kind=uncorrected": 2}
    bench.reboot()
    assert bench.read_all().faults == []


def test_memory_counters_that_are_reset(node, gpus, watch):
    memory = node.host.add_memory()
    memory.count_errors(corrected=9, uncorrected=9)
    bench = watch()
    for counter in memory.folder.rglob("*e_count"):
        counter.write_text("0\n")
    assert bench.read_all().is_quiet
    memory.count_errors(uncorrected=1)
    assert bench.read_all().faults == ["host-memory-uncorrected"]


@pytest.mark.parametrize("board", ["NVSwitches", "a management function"])
def test_fabric_manager_is_missed_after_five_minutes(node, gpus, watch, board):
    if board == "NVSwitches":
        node.host.add_nvswitches()
    else:
        node.add_nic("switch-management")
        node.host.start_fabric_manager()
    bench = watch()
    assert bench.series("fabric_manager_up") == {"": 1}
    node.host.stop_fabric_manager()
    node.host.start_process("/home/eve/job", name="nv-fabricmanager")
    assert bench.run(280, step=10).faults == []
    assert bench.series("fabric_manager_up") == {"": 0}
    assert bench.run(80, step=10).faults == ["fabric-manager-down"]
    node.host.start_process("/usr/bin/nv-fabricmanager (deleted)", name="nv-fabricmanager")
    assert bench.run(40).faults == []


@pytest.mark.parametrize(
    ("model", "count", "has_switches"),
    [
        ("NVIDIA H100 80GB HBM3", 1, True),
        ("NVIDIA H100 80GB HBM3", 2, False),
        ("NVIDIA H100 PCIe", 2, True),
        ("NVIDIA GB200", 2, True),
        ("NVIDIA GH200 480GB", 2, True),
    ],
)
def test_nodes_that_need_no_fabric_manager(node, watch, model, count, has_switches):
    node.add("h100", count)
    node.host.start_process("/usr/bin/bash")
    if has_switches:
        node.host.add_nvswitches()
        node.host.stop_fabric_manager()
    bench = watch(model=model).run(900, step=75)
    assert bench.is_quiet
    assert bench.series("fabric_manager_up") == {}


def test_a_containers_procfs_cannot_tell_that_fabric_manager_is_down(node, gpus, watch):
    node.host.add_nvswitches()
    node.host.stop_fabric_manager()
    shutil.rmtree(node.folder / "proc/2")
    bench = watch().run(900, step=75)
    assert bench.is_quiet
    assert bench.series("fabric_manager_up") == {}


def test_a_procfs_that_has_shown_fabric_manager_can_tell_that_it_is_down(node, gpus, watch):
    node.host.add_nvswitches()
    shutil.rmtree(node.folder / "proc/2")
    bench = watch()
    node.host.stop_fabric_manager()
    assert bench.run(360, step=10).faults == ["fabric-manager-down"]


def test_modules_are_read_where_their_controller_has_no_counts(node, gpus, watch):
    memory = node.host.add_memory()
    (memory.folder / "ue_count").unlink()
    bench = watch()
    (memory.folder / "dimm1/dimm_ue_count").write_text("1")
    assert bench.read_all().faults == ["host-memory-uncorrected"]
