"""Xids, SXids and DCU lines."""

import pytest
from msgspec.structs import replace

from gpuward.health.catalogue import Catalogue, reason_named, reasons
from gpuward.health.remedies import general_remedy
from gpuward.model.readings import SampleStatus
from tests.support.bench import Bench

FAILED = "46 48 54 62 64 74 79 95 110 119 120 136 140 143 151 155 158 167 169 173"
DEGRADED = "63 109 142 156 159"
NVLINK5 = "{} {} XC0 i0 Link 03 ({} 0x00000004 0x00000000 0x00000000)".format
RECOVERY = "GPU recovery action changed from {:#x} (Old) to {:#x} (New)".format


@pytest.fixture
def bench():
    return Bench().run(3)


def severities(bench):
    return [fault.severity for fault in bench.verdict.faults]


def test_the_default_for_every_xid():
    found = {"failed": [], "degraded": [], "healthy": []}
    for code in range(1000):
        bench = Bench(1).run(1)
        bench.xid(0, code)
        found[bench.health[0]].append(str(code))
    assert (" ".join(found["failed"]), " ".join(found["degraded"])) == (FAILED, DEGRADED)


def test_every_entry_is_whole():
    catalogue = Catalogue()
    for entry in map(catalogue.__getitem__, reasons()):
        assert entry.meaning
        assert general_remedy(entry)
        assert set(entry.confirmed_by) <= {*reasons(), "volatile-ecc"}
        # Nothing tells whether a command has found a fault, or has a typo.
        if entry.reason != "validation-command-failed":
            assert entry.blame == "hardware" or entry.severity == "notice"
        wide = entry.reason.startswith(
            ("sxid", "fabric", "rdma-fabric", "nvlink-detection", "validation")
        )
        concerns_node = entry.action == "reboot" or wide
        assert (entry.scope == "node") == concerns_node, entry.reason


@pytest.mark.parametrize(
    ("text", "reason"),
    [("79", "xid-79"), ("Xid 79", "xid-79"), ("XID79", "xid-79"), ("20034", "sxid-20034")],
)
def test_names(text, reason):
    assert reason_named(text) == reason


@pytest.mark.parametrize("code", [108, 166, 168, 170, 174, 175, 176])
def test_the_drivers_newer_codes_are_known_notices(code):
    assert (f"xid-{code}" in reasons(), Catalogue()[f"xid-{code}"].severity) == (True, "notice")


def test_blame_goes_where_the_meaning_puts_it():
    assert [Catalogue()[f"xid-{code}"].blame for code in (94, 999)] == ["hardware", "unknown"]


def test_an_applications_xids_never_change_health(bench):
    for _ in range(300):
        for code in (13, 31, 43, 45):
            bench.xid(0, code)
        bench.tick()
    assert (bench.health, bench.count(0, 31)) == (["healthy"] * 3, 300)
    assert len(bench.notices) == 4 * 5


def test_62_then_45_are_both_counted_and_62_is_the_cause(bench):
    bench.xid(0, 62)
    bench.xid(0, 45, "pid=1, name=x, Ch 1 caused by previous Xid 62")
    assert (bench.faults, bench.count(0, 62), bench.count(0, 45)) == (["xid-62"], 1, 1)


@pytest.mark.parametrize(
    ("order", "count"),
    [("le", 1), ("el", 1), ("ll", 2), ("ee", 2), ("lele", 2), ("llee", 2), ("eell", 2), ("l-e", 2)],
)
def test_an_xid_from_both_sources_counts_once(bench, order, count):
    for source in order:
        {"l": bench.xid, "e": bench.nvml_event, "-": lambda *_: bench.run(30)}[source](0, 31)
    assert bench.count(0, 31) == count


@pytest.mark.parametrize(
    ("code", "text", "expected"),
    [
        (145, NVLINK5("RLW_SRC_TRACK", "Nonfatal", "0x04084507"), []),
        (145, NVLINK5("RLW_REMAP", "Fatal", "0x04084507"), ["failed"]),
        (145, "pid=1, name=X Fatal XC0 i0 , " + NVLINK5("RLW_RXPIPE", "Nonfatal", "0x1"), []),
        (149, NVLINK5("NETIR_LINK_EVT ", "Fatal  ", "0x021425c6"), ["failed"]),
        (149, NVLINK5("NETIR_LINK_EVT", "Fatal", hex(38 << 20)), []),
        (149, NVLINK5("NETIR_LINK_EVT", "Fatal", hex(40 << 20)), []),
        (74, "NVLink: fatal error detected on link 2(0x40000001, 0x0, 0x0)", []),
        (74, "NVLink: fatal error detected on link 2(0x1, 0x0, 0x10000)", ["failed"]),
        (154, RECOVERY(0, 1), ["failed"]),
        (154, RECOVERY(0, 3), ["degraded"]),
        (154, RECOVERY(3, 0), []),
        (154, RECOVERY(0, 6), ["failed"]),
        (154, RECOVERY(0, 7), ["failed"]),
        (154, RECOVERY(0, 42), ["degraded"]),
        (94, "pid=1, name=x, Contained: SM (0x1). RST: No, D-RST: Yes", ["failed"]),
        (94, "pid=1, name=x, Contained: SM (0x1). RST: Yes, D-RST: No", ["failed"]),
        (94, "pid=1, name=RST: Yes, D-RST, Contained: SM (0x1). RST: No, D-RST: No", []),
    ],
)
@pytest.mark.parametrize("event_first", [False, True])
def test_codes_whose_line_decides(bench, code, text, expected, event_first):
    if event_first:
        bench.nvml_event(0, code)
    bench.xid(0, code, text)
    assert severities(bench.run(5)) == expected


def test_an_event_whose_line_never_comes_gets_the_default(bench):
    bench.nvml_event(0, 74)
    bench.nvml_event(1, 145)
    assert bench.run(5).faults == ["xid-74"]


def test_a_crash_is_told_with_its_line_even_if_the_event_comes_first(bench):
    bench.nvml_event(0, 31)
    bench.xid(0, 31, "pid=7, name=trainer")
    assert ["pid=7" in event.fault.evidence for event in bench.run(5).events] == [True]


@pytest.mark.parametrize(("code", "delay"), [(48, 0), (79, 1), (74, 5)])
def test_the_line_that_follows_an_event_becomes_its_faults_evidence(bench, code, delay):
    bench.nvml_event(0, code)
    (bare,) = bench.run(delay).verdict.faults
    assert bare.evidence == f"NVML reported Xid {code}"
    told, cards = list(bench.events), bench.state.memory.cards
    bench.xid(0, code, "the first line")
    bench.nvml_event(0, code)
    bench.xid(0, code, "a later line")
    (fault,) = bench.verdict.faults
    assert fault.evidence.endswith("the first line")
    assert replace(fault, evidence=bare.evidence) == bare
    assert (bench.events, bench.state.memory.cards) == (told, cards)


def test_the_line_becomes_the_evidence_across_a_restart_too(bench):
    bench.nvml_event(0, 48)
    bench.restart()
    bench.xid(0, 48, "the line")
    assert bench.verdict.faults[0].evidence.endswith("the line")


def test_a_recovery_action_can_get_worse(bench):
    bench.xid(0, 154, RECOVERY(0, 3))
    bench.xid(0, 154, RECOVERY(3, 2))
    (fault,) = bench.verdict.faults
    assert (fault.severity, fault.action, fault.scope) == ("failed", "reboot", "node")


@pytest.mark.parametrize(
    ("rest", "fails"),
    [
        ("20034, Fatal, Link 48 LTSSM Fault Up", True),
        ("20034, Severity 1 Engine instance 60", False),
        ("12028, Non-fatal, Link 32 Fatal", False),
        ("31999, Fatal, unheard of", True),
        ("31999, Non-fatal, unheard of", False),
        ("23005, Non-fatal, Link 1", True),
        ("10006, thermal shutdown", True),
        ("10004, NVSWITCH Temperature 102C", False),
        ("10004, PMGR OVERT Threshold reached. Shutting Down", True),
    ],
)
def test_sxids_concern_the_node(bench, rest, fails):
    bench.line(f"nvidia-nvswitch0: SXid (PCI:0000:c4:00.0): {rest}")
    assert [fault.scope for fault in bench.verdict.faults] == (["node"] if fails else [])
    assert (bench.verdict.node, bench.health) == ("failed" if fails else "healthy", ["healthy"] * 3)


def test_falling_off_the_bus_is_one_fault_with_or_without_an_xid(bench):
    bench.xid(0, 79)
    for index in (0, 1):
        bench.line(f"NVRM: GPU {bench.cards[index].device.pci}: GPU has fallen off the bus.")
    assert bench.run(60).faults == ["xid-79", "device-lost"]


def test_dcu_lines_are_notices_until_overridden():
    for overrides, faults in ((None, []), ({"dcu-xid-2": {"severity": "failed"}}, ["dcu-xid-2"])):
        bench = Bench(0, 2, overrides=overrides).run(3)
        for text in ("hycu:(serial:x)XID:2, info:", "hycu:(serial:x)XID:79, x", "PCIe link lost"):
            bench.line(f"hycu {bench.cards[0].device.pci}: {text}")
        assert bench.faults == faults
        assert bench.notices[-2:] == ["dcu-xid-79", "dcu-pcie-link-lost"]


def test_overrides_change_any_entry():
    overrides = {
        "xid-79": {"severity": "notice"},
        "xid-145": {"severity": "degraded"},
        "xid-999": {"severity": "failed", "action": "reboot"},
    }
    bench = Bench(overrides=overrides).run(3)
    bench.xid(0, 79)
    bench.xid(1, 145, NVLINK5("RLW_REMAP", "Fatal", "0x1"))
    bench.xid(2, 999)
    assert bench.health == ["healthy", "degraded", "failed"]
    assert bench.verdict.faults[1].scope == "node"


def test_an_old_line_is_a_notice_and_stays_one():
    bench = Bench()
    bench.xid(0, 79, historic=True)
    assert (bench.run(5).faults, bench.notices) == ([], ["xid-79"])
    bench.cards[0].status = SampleStatus.LOST
    assert bench.run(5).faults == ["device-lost"]


def test_an_old_line_is_a_fault_if_a_reading_confirms_it():
    bench = Bench()
    bench.cards[0].status = SampleStatus.LOST
    bench.cards[1]["ecc_errors_total uncorrected"] = 2
    for index, code in ((0, 79), (1, 48), (2, 48)):
        bench.xid(index, code, historic=True)
    assert sorted(bench.run(5).faults) == ["device-lost", "ecc-uncorrected", "xid-48", "xid-79"]
    assert bench.health == ["failed", "failed", "healthy"]
