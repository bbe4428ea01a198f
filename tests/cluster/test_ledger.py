"""Matching the kubelet's ids to devices, and dividing each device among its holders."""

import random
from array import array
from math import isnan, nan
from unittest.mock import Mock

import pytest
from msgspec.structs import replace

from gpuward.cluster.dra import Offer
from gpuward.cluster.workloads import pods
from gpuward.cluster.workloads.grants import Allocation, Grant, Target, resolve, unplaced
from gpuward.cluster.workloads.ledger import Ledger
from gpuward.cluster.workloads.shares import divide
from gpuward.model.devices import Device, MigDevice
from gpuward.model.metrics import SLOTS, slot
from gpuward.model.readings import Process, Sample
from gpuward.model.vendors import Vendor
from gpuward.model.workloads import Workload

UUID = "GPU-11111111-2222-3333-4444-555555555555"
MIGS = (MigDevice(1, 0, "3g", "MIG-a"), MigDevice(5, 0, "1g", "MIG-b"))
WHOLE = Device(Vendor.NVIDIA, 0, UUID, pci="0000:10:00.0", minor=3)
SLICED = Device(Vendor.NVIDIA, 1, "GPU-2", pci="0000:11:00.0", minor=0, mig_devices=MIGS)
DCU = Device(Vendor.HYGON, 1, "DCU-S7", pci="0000:f6:00.0", serial="S7", vdcus=(4, 6))
DEVICES = [WHOLE, SLICED, DCU]
A, B, C = (Workload("team", name, "main") for name in "abc")


@pytest.mark.parametrize(
    ("resource", "id_", "hami", "device", "part"),
    [
        ("nvidia.com/gpu", UUID, None, WHOLE, None),
        ("nvidia.com/gpu.shared", f"{UUID}::7", None, WHOLE, None),
        ("nvidia.com/mig-1g.10gb", "MIG-b::0", None, SLICED, 5),
        ("nvidia.com/gpu", "MIG-GPU-2/1/0", None, SLICED, 1),
        ("nvidia.com/gpu", "nvidia3/vgpu2", None, WHOLE, None),
        ("nvidia.com/gpu", "nvidia0/gi5", None, SLICED, 5),
        ("nvidia.com/gpu", f"{UUID}-4", ["GPU-2"], SLICED, None),
        ("nvidia.com/gpu", f"{UUID}-4", None, None, None),
        ("hygon.com/dcu", "0000:F6:00.0", None, DCU, None),
        ("hygon.com/K100_AI", "0000:f6:00.0", None, DCU, None),
        ("hygon.com/hcu-share-4c-16g", "vdev6", None, DCU, 6),
        ("hygon.com/dcu-share", "vdev9", None, None, None),
        ("hygon.com/dcunum", "DCU-other-fake-1", ["DCU-1"], DCU, None),
        ("hygon.com/hcunum", "HCU-other-fake-1", ["HCU-S7"], DCU, None),
    ],
)
def test_ids(resource, id_, hami, device, part):
    (found,) = resolve([Grant(A, resource, id_)], DEVICES, [], {A: hami} if hami else {})
    assert found.target == (device and Target(device.key, part))


def test_claims_and_other_resources():
    offers = [
        Offer("gpu.nvidia.com", "n", "static", "MIG-b", "GPU-2"),
        Offer("gpu.nvidia.com", "n", "dynamic", "", "GPU-2"),
    ]
    grants = [Grant(A, "gpu.nvidia.com", name, "claim", "n") for name in ("static", "dynamic")]
    grants += [Grant(A, "nvidia.com/hostdev", "x"), Grant(A, "nic.example.com", "x", "claim", "n")]
    targets = [found.target for found in resolve(grants, DEVICES, offers, {})]
    assert targets == [Target(SLICED.key, 5), Target(SLICED.key)]


def test_a_matched_claim_takes_its_vendor_from_the_device():
    offers = [Offer("dra.example.com", "n", "dcu-1", DCU.uuid, "")]
    grants = [Grant(A, "dra.example.com", "dcu-1", "claim", "n")]
    (found,) = resolve(grants, DEVICES, offers, {})
    assert (found.vendor, found.target) == (Vendor.HYGON, Target(DCU.key))


def test_a_third_vendor_gets_the_ids_of_neither_other(monkeypatch):
    spec = replace(Vendor.HYGON.spec, resources=r"acme\.example/npu", part_label="")
    acme = Mock()
    acme.spec = spec
    monkeypatch.setattr("gpuward.cluster.capacity.Vendor", [*Vendor, acme])
    device = Device(acme, 0, "NPU-7", pci="0000:20:00.0")
    grants = [Grant(A, "acme.example/npu", id_) for id_ in ("NPU-7", "DCU-0", "0")]
    allocations = resolve(grants, [device], [], {})
    assert [found.target for found in allocations] == [Target(device.key), None, None]


def test_a_gpu_in_a_virtual_machine_puts_no_other_in_question():
    offers = [Offer("gpu.nvidia.com", "n", "vfio", "", "", "0000:12:00.0")]
    for name, vendors in (("vfio", set()), ("unheard-of", {Vendor.NVIDIA})):
        allocations = resolve([Grant(A, "gpu.nvidia.com", name, "claim", "n")], DEVICES, offers, {})
        assert unplaced(allocations, offers) == vendors


def test_an_unmapped_vdcu_stays_visible():
    allocations = resolve([Grant(A, "hygon.com/dcu-share", "vdev9")], DEVICES, [], {})
    ((_, labels, value),) = Ledger().account([], allocations, {}, 0)
    assert (labels["device_id"], labels["workload_pod"], value) == ("vdev9", "a", 1)


def test_hamis_containers():
    pod = {
        "metadata": {
            "name": "a",
            "namespace": "team",
            "uid": "u",
            "annotations": {
                "hami.io/vgpu-devices-allocated": ";GPU-1,NVIDIA,1,0:GPU-2,NVIDIA,1,0:;"
            },
        },
        "spec": {"containers": [{"name": "sidecar"}, {"name": "main"}]},
    }
    assert pods.hami_choices([pods.slim_pod(pod)])[A] == ["GPU-1", "GPU-2"]


def sample_of(device, processes=(), **readings):
    values = array("d", [nan]) * len(SLOTS)
    for name, value in readings.items():
        values[slot(*name.split("__"))] = value
    return Sample(device, values, processes=tuple(processes))


def test_parts_count_by_their_size():
    sample = sample_of(
        SLICED,
        memory_total_bytes=80,
        mig_memory_total_bytes__0=40,
        mig_memory_total_bytes__1=10,
        mig_activity_ratio__0__graphics=0.5,
    )
    uses = divide(sample, {(A, 1), (B, 5), (C, 5)}, {})
    assert [uses[who].share for who in (A, B, C)] == [0.5, 0.0625, 0.0625]
    assert uses[A].utilization == 0.25
    assert isnan(uses[B].utilization)


def test_use_that_cannot_be_placed_is_absent():
    sample = sample_of(WHOLE, [Process(7, -1, 5, 0.9, nan)], utilization_ratio=0.9)
    assert all(
        isnan(use.utilization) for use in divide(sample, {(A, None), (B, None)}, {}).values()
    )
    assert divide(sample, {(A, None)}, {})[A].memory == 5
    assert isnan(divide(sample, {(A, None)}, {7: None})[A].memory)


@pytest.mark.parametrize(
    ("busy", "holders", "processes", "expected"),
    [
        pytest.param(0.9, [A, B], [(C, 0.9), (A, nan), (B, nan)], [nan, nan], id="mps"),
        pytest.param(0.9, [A], [(C, 0.9), (A, nan)], [0.9], id="mps, one holder"),
        pytest.param(0, [A, B], [(C, 0.1), (A, nan), (B, nan)], [0, 0], id="mps, idle"),
        pytest.param(0.9, [A, B], [(None, 0.9)], [nan, nan], id="clients are not listed"),
        pytest.param(0.9, [A, B], [(C, 0.9), (A, 0), (B, 0)], [nan, nan], id="clients show 0"),
        pytest.param(0.9, [A, B], [(A, 0.9), (A, nan), (B, nan)], [nan, nan], id="A is the server"),
        pytest.param(0.9, [A, B], [(A, 0), (B, 0)], [nan, nan], id="nobody is credited"),
        pytest.param(0.9, [A], [(A, 0)], [0.9], id="nobody is credited, one holder"),
        pytest.param(0.9, [A, B], [(A, 0.5), (B, 0), (None, 0)], [0.5, 0], id="time-sliced"),
        pytest.param(0.9, [A, B], [(A, nan)], [nan, 0], id="only a neighbour has a process"),
    ],
)
def test_a_holder_is_idle_only_if_the_work_cannot_be_its_own(busy, holders, processes, expected):
    listed = [Process(pid, -1, 5, use, nan) for pid, (_, use) in enumerate(processes)]
    owners = {pid: owner for pid, (owner, _) in enumerate(processes)}
    sample = sample_of(WHOLE, listed, utilization_ratio=busy)
    uses = divide(sample, {(who, None) for who in holders}, owners)
    assert [uses[who].utilization for who in holders] == pytest.approx(expected, nan_ok=True)


def test_an_mps_server_on_one_mig_instance_casts_no_doubt_on_another():
    sample = sample_of(SLICED, [Process(7, 1, 5, nan, nan)])
    uses = divide(sample, {(A, 1), (B, 5)}, {7: C})
    figures = [uses[A].utilization, uses[A].memory, uses[B].utilization, uses[B].memory]
    assert figures == pytest.approx([nan, nan, 0, 0], nan_ok=True)


@pytest.mark.parametrize("seed", range(30))
def test_a_shared_card_is_counted_once(seed):
    chance, ledger, everyone = random.Random(seed), Ledger(), [A, B, C]
    allocations = [
        Allocation(Grant(who, "", ""), Vendor.NVIDIA, Target(WHOLE.key)) for who in everyone
    ]
    busy_seconds = 0
    for second in range(11):
        busy = chance.random()
        busy_seconds += busy if second else 0
        processes = [Process(pid, -1, chance.random(), chance.random(), nan) for pid in range(5)]
        owners = {pid: chance.choice([*everyone, None]) for pid in range(chance.randrange(6))}
        readings = {
            "utilization_ratio": busy,
            "memory_used_bytes": 1,
            "energy_joules_total": 100 * second,
        }
        sums = {}
        for metric, _, value in ledger.account(
            [sample_of(WHOLE, processes, **readings)], allocations, owners, second
        ):
            sums[metric.name] = sums.get(metric.name, 0) + (0 if isnan(value) else value)
        assert sums["workload_utilization_ratio"] <= busy + 1e-9
        assert sums["workload_memory_used_bytes"] <= 1 + 1e-9
    assert sums["workload_allocated_seconds_total"] == pytest.approx(10)
    assert sums["workload_energy_joules_total"] == pytest.approx(1000)
    assert sums["workload_busy_seconds_total"] <= busy_seconds + 1e-9


ROUND = 5


def totals_over(rounds, *, power_error=1.0, counter_every=13):
    """Each holder's last series, by name. A round is its holder, watts, utilisation and processes.

    A holder of None is a round in which the kubelet does not answer.
    """
    ledger, joules, counter, last = Ledger(), 1e6, 1e6 - 5000, {}
    for number, (holder, watts, busy, processes) in enumerate(rounds):
        joules += watts * ROUND
        if number % counter_every == 2 % counter_every:
            counter = joules
        if holder is None:
            ledger.interrupt()
            continue
        readings = {"power_watts": watts * power_error, "energy_joules_total": counter}
        sample = sample_of(WHOLE, processes, utilization_ratio=busy, **readings)
        held = [Allocation(Grant(holder, "", ""), Vendor.NVIDIA, Target(WHOLE.key))]
        for metric, _, value in ledger.account([sample], held, {}, number * ROUND):
            if metric.name.endswith("_total"):
                assert not value < last.get((holder, metric.name), 0), "a total has fallen"
            last[holder, metric.name] = value
    return last


@pytest.mark.parametrize("counter_every", [1, 3, 13])
@pytest.mark.parametrize("handover", range(20, 34, 3))
def test_energy_stays_with_its_user_however_seldom_the_counter_is_read(handover, counter_every):
    rounds = [(A, 700, 1, ())] * handover + [(B, 100, 0, ())] * 20
    last = totals_over(rounds, counter_every=counter_every)
    energy = [last[who, "workload_energy_joules_total"] for who in (A, B)]
    assert energy == pytest.approx([700 * ROUND * (handover - 1), 100 * ROUND * 19])


@pytest.mark.parametrize("power_error", [0.8, 1.25, nan])
def test_the_counter_corrects_what_was_charged_by_power(power_error):
    last = totals_over([(A, 400, 1, ())] * 1303, power_error=power_error)
    assert last[A, "workload_energy_joules_total"] == pytest.approx(400 * ROUND * 1302, rel=0.005)


def test_energy_that_was_used_while_the_holders_were_unknown_is_charged_to_nobody():
    rounds = [(A, 100, 1, ())] * 20 + [(None, 700, 1, ())] * 5 + [(A, 100, 1, ())] * 30
    assert totals_over(rounds)[A, "workload_energy_joules_total"] == pytest.approx(100 * ROUND * 48)


@pytest.mark.parametrize("mean", [0.05, 0.5, 1])
def test_busy_time_follows_the_device_while_a_processs_figure_is_old(mean):
    listed = [Process(7, -1, 5, mean, nan)]
    last = totals_over([(A, 100, number % 2, listed) for number in range(21)])
    assert last[A, "workload_busy_seconds_total"] == pytest.approx(10 * ROUND)
