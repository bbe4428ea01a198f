"""Faults of components that are not accelerators, shown with a made-up network port."""

import shlex

import pytest

from gpuward.daemon.admin.device_names import subject_named
from gpuward.health import machine
from gpuward.health.debounce import Evidence
from gpuward.health.quarantine import Answer, Fleet, TaintOptions, Taints, decide
from gpuward.health.remedies import general_remedy
from gpuward.health.validation import ValidationPolicy
from gpuward.model.components import Component
from gpuward.model.quarantine import Quarantine
from tests.support.bench import Bench

PORT = Component("rdma-port", "mlx5_0/1", "mellanox", "0000:3b:00.0")
DOWN, UP, UNREAD = {"port-down": Evidence("state 1")}, {"port-down": False}, {"port-down": None}


class Node(Bench):
    """A bench with ports, and the taint that the reconciler would keep."""

    def __init__(self, gpus=3, **entry):
        entry = {"severity": "failed", "action": "reset", "clears": ["recovery"], **entry}
        super().__init__(gpus, overrides={"port-down": entry})
        self._taints = Taints()
        self.run(3)

    def watch(self, components, seconds=2, source="ports"):
        for _ in range(seconds):
            self.tick()
            self.find(components, source)
        return self

    def is_tainted(self):
        fleet = Fleet(switch=Answer.YES, slot=Answer.YES)
        found = self.verdict, self.progress.record
        self._taints = decide(self._taints, *found, TaintOptions(), fleet, Quarantine()).taints
        return self._taints.quarantines


@pytest.mark.parametrize("gpus", [3, 0])
def test_a_dead_port_taints_the_node_until_it_recovers_and_doubts_no_gpu(gpus):
    node = Node(gpus, clear_after=5)
    passed = node.progress.record.passed
    node.validation_policy = ValidationPolicy(settle=300, timeout=600)
    node.pass_with_a_command()
    assert not node.watch({PORT: DOWN}, 1).faults
    (fault,) = node.watch({PORT: DOWN}, 1).verdict.faults
    assert (fault.subject, fault.component, fault.vendor, fault.uuid) == (PORT.id, PORT, None, "")
    assert node.is_tainted()
    assert node.health == ["healthy"] * gpus
    assert node.watch({PORT: UNREAD}, 20).is_tainted()
    assert node.watch({PORT: UP}, 5).is_tainted()
    assert not node.watch({PORT: UP}, 1).is_tainted()
    assert (node.progress.record.passed, node.progress.runs.started) == (passed, 0)
    assert not node.state.memory.cases


def test_no_source_restarts_the_debouncing_of_another():
    node, disk = Node(raise_after=5), Component("disk", "sda")
    node.cards[0]["row_remap_failed"] = 1
    for _ in range(6):
        node.watch({PORT: DOWN}, 1).find({disk: UP}, "disks")
    assert node.faults == ["row-remap-failed", "port-down"]
    assert len(node.verdict.incidents) == 2


def test_a_report_that_leaves_a_port_out_restarts_its_count():
    node = Node().watch({PORT: DOWN}, 1).watch({}, 1).watch({PORT: DOWN}, 1)
    assert not node.faults


@pytest.mark.parametrize(
    "name", ["mlx5_0:1", "mlx5_0/1", "DIMM A1", "0000:10:00", "0000:10:00.1", "nvidia-0", "node"]
)
def test_any_id_is_kept_apart_from_the_gpus_and_can_be_cleared_as_the_remedy_says(name):
    node, port = Node(), Component("rdma-port", name, slot=PORT.slot)
    twin = Component("rdma-port", "mlx5_1/1", slot="0000:3b:00.1")
    fault, _ = node.watch({port: DOWN, twin: DOWN}).run(3).verdict.faults
    assert (node.health, node.failures) == (["healthy"] * 3, [0] * 3)
    assert len(node.verdict.incidents) == 2
    assert not any(word in fault.way_out for word in ("nvidia-smi", "card", "GPU", "driver"))
    typed = shlex.split(fault.way_out.split("`")[1])[-1]
    devices = [card.device for card in node.cards]
    node.clear(subject=subject_named(typed, devices, node.state.memory))
    assert [fault.component for fault in node.verdict.faults] == [twin]


def test_the_catalogues_remedy_for_a_components_fault_names_no_gpu_tool():
    remedy = general_remedy(Node(of_component=True).policy.catalogue["port-down"])
    assert remedy.startswith("Drain the node and reset the component, or reboot the node.")


def test_clearing_a_port_lifts_the_taint_only_once_it_is_no_longer_seen_down():
    node = Node(clears=[], raise_after=3).watch({PORT: DOWN}, 5)
    assert node.is_tainted()
    node.clear()
    for _ in range(5):
        assert node.is_tainted()
        node.watch({PORT: DOWN}, 1)
    assert node.faults == ["port-down"]
    node.clear()
    assert not node.watch({PORT: UP}, 1).is_tainted()


def test_a_source_that_has_gone_silent_cannot_hold_the_taint_against_an_operator():
    node = Node().watch({PORT: DOWN})
    assert node.is_tainted()
    node.clear()
    assert node.run(5).is_tainted()
    node.clear()
    assert not node.is_tainted()


@pytest.mark.parametrize(("clears", "left"), [(["reboot"], []), ([], ["port-down"])])
def test_only_the_ports_own_source_can_show_that_a_reboot_has_helped(clears, left):
    node = Node(clears=clears).watch({PORT: DOWN})
    faults = node.verdict.faults
    node.restart()
    assert node.watch({PORT: UP}, 5).verdict.faults == faults
    node.reboot()
    assert node.run(30).verdict.faults == faults
    assert node.is_tainted()
    assert node.watch({PORT: UP}).faults == left
    assert node.is_tainted() == bool(left)


def test_a_ports_fault_is_taken_up_from_the_node_when_the_state_file_is_lost():
    faults, node = Node().watch({PORT: DOWN}).verdict.faults, Node()
    node._adopt(machine.recall(node.state, list(faults), None, node.policy, node.now))
    assert node.run(3).verdict.faults == faults
    assert not node.watch({PORT: UP}).faults


def test_a_reason_that_the_catalogue_lacks_is_a_notice_while_it_lasts():
    node = Node().watch({PORT: {"never heard of/it": Evidence("odd")}})
    assert (node.notices, node.faults) == (["never heard of/it"], [])
    assert not node.watch({PORT: {"never heard of/it": False}}).verdict.notices


@pytest.mark.parametrize("finding", [UP, DOWN])
def test_findings_neither_need_nor_end_the_shortcut_for_calm_gpus(finding):
    node = Node().run(5)
    assert node.state.calm.until > node.now.uptime
    node.watch({PORT: finding}, 8)
    assert bool(node.faults) == (finding is DOWN)
    assert node.state.calm.until > node.now.uptime
