"""Readings from sources other than the agent, as {series: value} for each device."""

import json
import re
import subprocess
import sys
from xml.etree import ElementTree

from gpuward.model.metrics import PROCESS_METRICS, READINGS
from gpuward.outputs.dcgm.fields import FIELDS
from tests.support.tools import ROOT

BOOKKEEPING = {"readings_dropped_total", "read_errors_total"}
READING_NAMES = {metric.name for metric in (*READINGS, *PROCESS_METRICS)} - BOOKKEEPING
READING_NAMES.remove("pcie_bytes_total")  # The agent adds it up, so no tool shows it.
READING_NAMES -= {"hylink_errors_total", "reset_required"}  # The agent derives these too.

MIB, MHZ = 2**20, 1e6
WORDS = {"No": 0, "Yes": 1, "None": 0, "Disabled": 0, "Enabled": 1, "Not Active": 0, "Active": 1}
WORDS |= {"Completed": 3, "Success": 0, "Healthy": 1}
_LIMIT = "temperature_limit_celsius{{limit={},sensor={}}}".format
_MARGIN = "temperature_margin_limit_celsius{{limit={},sensor={}}}".format
_REASON = "clocks_event_reasons/clocks_event_reason_"
_THROTTLED = "clocks_event_reasons_counters/clocks_event_reasons_counters_"
_LINK = "pci/pci_gpu_link_info/"
NVIDIA_SMI = {
    "utilization_ratio": ("utilization/gpu_util", 0.01),
    "memory_utilization_ratio": ("utilization/memory_util", 0.01),
    **{
        f"video_utilization_ratio{{engine={engine}}}": (f"utilization/{engine}_util", 0.01)
        for engine in ("encoder", "decoder", "jpeg", "ofa")
    },
    **{f"memory_{n}_bytes": (f"fb_memory_usage/{n}", MIB) for n in ("used", "total", "reserved")},
    "temperature_celsius{sensor=gpu}": ("temperature/gpu_temp", 1),
    "temperature_celsius{sensor=memory}": ("temperature/memory_temp", 1),
    "temperature_margin_celsius": ("temperature/gpu_temp_tlimit", 1),
    **{
        name(limit, sensor): (f"temperature/gpu_temp_{tag}{infix}_threshold", 1)
        for name, infix in ((_LIMIT, ""), (_MARGIN, "_tlimit"))
        for limit, sensor, tag in (
            ("shutdown", "gpu", "max"),
            ("slowdown", "gpu", "slow"),
            ("max_operating", "gpu", "max_gpu"),
            ("max_operating", "memory", "max_mem"),
        )
    },
    "fan_speed_ratio": ("fan_speed", 0.01),
    "performance_state": ("performance_state", 1),
    "power_watts": ("gpu_power_readings/instant_power_draw", 1),
    "power_limit_watts": ("gpu_power_readings/current_power_limit", 1),
    **{
        f"{metric}{{clock={clock}}}": (f"{group}/{tag}_clock", MHZ)
        for metric, group in (("clock_hertz", "clocks"), ("clock_max_hertz", "max_clocks"))
        for clock, tag in (("sm", "sm"), ("graphics", "graphics"), ("memory", "mem"))
    },
    "throttle_active{reason=hw_thermal}": (_REASON + "hw_thermal_slowdown", 1),
    "throttle_active{reason=hw_power_brake}": (_REASON + "hw_power_brake_slowdown", 1),
    "throttle_seconds_total{reason=hw_thermal}": (_THROTTLED + "hw_therm_slowdown", 1e-6),
    "ecc_errors_total{type=uncorrected}": ("ecc_errors/volatile/dram_uncorrectable", 1),
    "ecc_sram_threshold_exceeded": ("ecc_errors/aggregate/sram_threshold_exceeded", 1),
    "remapped_rows{type=corrected}": ("remapped_rows/remapped_row_corr", 1),
    "remapped_rows{type=uncorrected}": ("remapped_rows/remapped_row_unc", 1),
    "row_remap_pending": ("remapped_rows/remapped_row_pending", 1),
    "row_remap_failed": ("remapped_rows/remapped_row_failure", 1),
    "retired_pages{type=uncorrected}": ("retired_pages/double_bit_retirement/retired_count", 1),
    "page_retirement_pending": ("retired_pages/pending_retirement", 1),
    "recovery_action": ("gpu_recovery_action", 1),
    "pcie_link_generation": (_LINK + "pcie_gen/current_link_gen", 1),
    "pcie_link_max_generation": (_LINK + "pcie_gen/max_link_gen", 1),
    "pcie_link_width": (_LINK + "link_widths/current_link_width", 1),
    "pcie_link_max_width": (_LINK + "link_widths/max_link_width", 1),
    "pcie_replays_total": ("pci/replay_counter", 1),
    "fabric_state": ("fabric/state", 1),
    "fabric_status": ("fabric/status", 1),
    "fabric_health": ("fabric/health/summary", 1),
    "mig_enabled": ("mig_mode/current_mig", 1),
}

# hy-smi descends from rocm-smi, and says HCU or DCU where that says GPU.
HY_SMI_FLAGS = "--showtemp --showpower --showmaxpower --showuse --showmemuse --showclocks"
HY_SMI_FLAGS += " --showreplaycount --showmeminfo vram --json"
HY_SMI = {
    "temperature_celsius{sensor=gpu}": (r"Temperature \(Sensor edge\)", 1),
    "temperature_celsius{sensor=hotspot}": (r"Temperature \(Sensor junction\)", 1),
    "temperature_celsius{sensor=memory}": (r"Temperature \(Sensor mem(ory)?\)", 1),
    "power_watts": (r"Average Graphics Package Power", 1),
    "power_limit_watts": (r"Max Graphics Package Power", 1),
    "utilization_ratio": (r"(GP|DC|HC)U use", 0.01),
    "memory_utilization_ratio": (r"GPU memory use", 0.01),
    "memory_total_bytes": (r"VRAM Total Memory", 1),
    "memory_used_bytes": (r"VRAM Total Used Memory", 1),
    "clock_hertz{clock=sm}": (r"sclk clock speed", MHZ),
    "clock_hertz{clock=memory}": (r"mclk clock speed", MHZ),
    "pcie_replays_total": (r"PCIe Replay Count", 1),
}


def metric_of(series):
    return series.partition("{")[0]


def only_readings(series):
    return {name: value for name, value in series.items() if metric_of(name) in READING_NAMES}


def _number(text):
    found = re.match(r"[P(]?(-?\d+(?:\.\d+)?)", text)
    return float(found[1]) if found else WORDS.get(text)


def output_of(*command, check=True):
    return subprocess.run(
        command, cwd=ROOT, stdout=subprocess.PIPE, text=True, check=check, timeout=240
    ).stdout


def from_pynvml(library, *flags):
    oracle = sys.executable, "-m", "tests.support.pynvml_oracle"
    return json.loads(output_of(*oracle, str(library), *flags))


def turning_on_extras(folder):
    """The settings under which an agent takes every reading that it has only on request."""
    rows = (f"{field.names[0]}, gauge\n" for field in FIELDS if field.extras)
    (folder / "extras.csv").write_text("".join(rows))
    return ["compat.dcgm.enabled=true", f"compat.dcgm.counters={folder / 'extras.csv'}"]


def from_nvidia_smi(xml):
    return [
        {
            series: value * scale
            for series, (path, scale) in NVIDIA_SMI.items()
            if (value := _number((gpu.findtext(path) or "").strip())) is not None
        }
        for gpu in ElementTree.fromstring(xml).findall("gpu")
    ]


def from_hy_smi(*program):
    # It exits with an error if any one reading is unsupported.
    text = output_of(*program, *HY_SMI_FLAGS.split(), check=False)
    cards = json.loads(text[text.index("{") :])
    return [
        {
            series: value * (MIB if "(MiB)" in key else scale)
            for series, (pattern, scale) in HY_SMI.items()
            for key, shown in card.items()
            if re.match(pattern, key, re.IGNORECASE) and (value := _number(shown)) is not None
        }
        for name, card in cards.items()
        if name.startswith("card")
    ]
