"""The kernel's lines about NICs, PCIe, memory and disks, from their text to the verdict."""

import pytest

from gpuward.sources.kernel_log.parser import MARKERS, Parser
from tests.support.host_bench import HostBench

NIC, BRIDGE = "mlx5_core 0000:31:00.0: ", "pcieport 0000:51:00.0: "
BUS_ERROR = "PCIe Bus Error: severity={}, type=Transaction Layer, (Receiver ID)"
DIMM = "memory read error on CPU_SrcID#1_Chan#2_DIMM#0 (channel:2 slot:0 page:0x1a offset:0x0)"
LEAK = "timeout. Will cause a leak of a command resource"
GIVEN_UP = f"{NIC}mlx5_health_try_recover:382:(pid 9): health recovery failed"
RECOVERED = f"{NIC}mlx5_health_try_recover:386:(pid 9): health recovery succeeded"
FAULTS = {
    "pcie-fatal": [
        BRIDGE + BUS_ERROR.format("Uncorrectable (Fatal)"),
        f"{BRIDGE}AER: " + BUS_ERROR.format("Uncorrected (Fatal)"),
        NIC + BUS_ERROR.format("Uncorrected (Fatal)"),
        f"{BRIDGE}AER: device recovery failed",
        f"{BRIDGE}DPC: containment event, status:0x1f01 source:0x0000",
        f"{BRIDGE}DPC: containment event, status:0x000d, ERR_FATAL received from 0000:e2:00.0",
    ],
    "rdma-nic-lost": [GIVEN_UP],
    "host-memory-uncorrected": [
        f"EDAC MC1: 1 UE {DIMM}",
        "EDAC MC0: 1 UE on mc#0csrow#1 (page:0x0)",
    ],
    "disk-failed": [
        "nvme nvme2: Disabling device after reset failure: -19",
        "nvme nvme2: Removing after probe failure status: -19",
    ],
}
NOTICES = {
    "rdma-nic-firmware": [
        f"{NIC}poll_health:819:(pid 0): device's health compromised - reached miss count",
        f"{NIC}poll_health:803:(pid 0): Fatal error 1 detected",
        f"{NIC}print_health_info:491:(pid 0): Health issue observed, firmware internal error, "
        "severity(3) ERROR:",
        f"{NIC}wait_func:1189:(pid 72061): QUERY_VPORT_STATE(0x750) {LEAK}",
        f"{NIC}cb_timeout_handler:878:(pid 5): cmd[0]: DESTROY_MKEY(0x202) Async, {LEAK}",
        f"{NIC}mlx5_health_try_recover:375:(pid 9): PCI slot is unavailable",
    ],
    "rdma-nic-recovered": [RECOVERED],
    "rdma-module": [
        f"{NIC}Port module event: module 0, Cable unplugged",
        f"{NIC}port_module:247:(pid 0): Port module event[error]: module 0, Cable error, "
        "High Temperature",
    ],
    "pcie-nonfatal": [
        BRIDGE + BUS_ERROR.format("Uncorrectable (Non-Fatal)"),
        "nvidia 0000:11:00.0: " + BUS_ERROR.format("Uncorrected (Non-Fatal)"),
    ],
    "pcie-link-down": [f"{BRIDGE}pciehp: Slot(4): Link Down"],
    "host-memory-corrected": [f"EDAC MC1: 4 CE {DIMM}"],
    "host-memory-uncorrected": [
        "Memory failure: 0x1a2b3c: recovery action for dirty LRU page: Recovered"
    ],
    "host-machine-check": [
        "mce: [Hardware Error]: Machine check events logged",
        *(
            f"{{2}}[Hardware Error]: event severity: {how}"
            for how in ("corrected", "recoverable", "fatal")
        ),
    ],
    "disk-failed": [
        "EXT4-fs (loop3): Remounting filesystem read-only",
        "XFS (md0): Log I/O Error (0x6) detected at xlog_ioend_work+0x6e/0x70 "
        "(fs/xfs/xfs_log.c:1378).  Shutting down filesystem.",
    ],
}
QUIET = [
    f"{NIC}mlx5_pcie_event:299:(pid 9): Detected insufficient power on the PCIe slot (27W).",
    f"{NIC}mlx5_cmd_out_err:835:(pid 9): ACCESS_REG(0x805) op_mod(0x1) failed, err(-22)",
    f"{NIC}Port module event: module 0, Cable plugged",
    f"{NIC}print_health_info:491:(pid 0): Health issue observed, High temperature, severity(4)",
    GIVEN_UP.replace("0000:31:", "0000:e1:"),  # A NIC that is no rail.
    GIVEN_UP.replace(":00.0", ":00.2"),  # A virtual function of a rail.
    "pcieport 0000:e0:01.1: AER: device recovery failed",  # On no path that matters.
    f"{BRIDGE}AER: Uncorrected (Fatal) error received: 0000:e2:00.0",
    f"{BRIDGE}AER: device recovery successful",
    f"{BRIDGE}DPC: enabled with IRQ 26",
    f"{BRIDGE}pciehp: Slot(4): Link Down/Up ignored (recovered by DPC)",
    BRIDGE + BUS_ERROR.format("Correctable"),
    "EDAC MC0: Giving out device to module skx_edac controller Skylake Socket#0 IMC#0",
    "{1}[Hardware Error]: event severity: info",
    "XFS (md0): Unmounting Filesystem",
    # A process's name, and then the name of the library in which it crashed.
    "EDAC MC1: 1 UE [41]: segfault at 0 ip 0 sp 0 error 4 in on DIMM[1000+1000]",
    "EDAC MC1: 1 UE  invoked oom-killer: gfp_mask=0xcc0(GFP_KERNEL), order=0",
    "nvme nvme2: [41]: segfault at 0 ip 0 sp 0 error 4 in Disabling device after reset failure",
]


def each(table):
    cases = [(reason, text) for reason, texts in table.items() for text in texts]
    return pytest.mark.parametrize(("reason", "text"), cases)


@pytest.fixture
def bench():
    return HostBench().run(20)


@each(FAULTS)
def test_a_line_degrades_until_a_reboot(bench, reason, text):
    assert any(marker in text for marker in MARKERS)
    assert Parser().parse_line(f"11,1,1,-;{text}") is None
    bench.line(text)
    assert (set(bench.run(60).faults), bench.verdict.node) == ({reason}, "degraded")
    assert len(bench.incidents) == 1
    bench.reboot()
    assert bench.run(30).faults == []


@each(NOTICES)
def test_a_line_is_a_notice_however_often_it_comes(bench, reason, text):
    assert any(marker in text for marker in MARKERS)
    for _ in range(5):
        bench.line(text)
    assert (bench.run(60).raised, set(bench.notices)) == ([], {reason})


@pytest.mark.parametrize("text", QUIET)
def test_noise_stays_quiet(bench, text):
    bench.signal(*filter(None, [Parser().parse_line(text)]))
    assert bench.run(60).events == []


def test_a_line_that_is_read_before_a_new_boots_first_scan_is_not_lost(bench):
    bench.reboot()
    bench.line(BRIDGE + "DPC: containment event, status:0x1f01")
    assert "pcie-fatal" in bench.run(10).faults


def test_a_nic_that_its_driver_recovers_is_no_longer_lost(bench):
    bench.line(GIVEN_UP)
    assert bench.run(60).found == [("rdma-nic-lost", "mlx5_1/1", "degraded")]
    bench.line(RECOVERED)
    assert bench.run(30).faults == []


@pytest.mark.parametrize(("a_minute", "notices"), [(60, set()), (120, {"pcie-corrected"})])
def test_corrected_errors_that_are_only_logged_count_too(bench, a_minute, notices):
    for _ in range(12 * 6):
        for _ in range(a_minute // 12):
            bench.line(BRIDGE + BUS_ERROR.format("Correctable"))
        bench.tick(5)
    assert (set(bench.notices), bench.raised) == (notices, [])
