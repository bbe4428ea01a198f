"""Reading dcgm-exporter's counters file, and `gpuward compat check`."""

import json

import pytest

from gpuward.outputs.dcgm.counters import parse_counters, read_counters
from gpuward.outputs.dcgm.fields import BY_NAME, other_names
from gpuward.util.errors import InputError
from tests.support.agent import gpuward
from tests.support.tools import outside_data

CLEAN = """# Heat, and "more
DCGM_FI_DEV_GPU_TEMP, gauge, Heat, in °C.
dcgm_fb_used, counter, Memory
DCGM_FI_DRIVER_VERSION, label
"""


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.encode("cp1252"),
        CLEAN.replace("\n", "\r\n").encode(),
        CLEAN.replace("\n", "\r").encode(),
        CLEAN.replace("\n", " ,,\n,,\n \t").encode(),
        CLEAN.replace("P, g", "P\tg").replace("e, H", "e\tH").encode(),
        CLEAN.replace("P, g", "P ;g").replace("e, H", "e;H").encode(),
        CLEAN.replace("gauge", "Gauge").replace("DCGM_FI_DEV_GPU", "dcgm_fi_dev_gpu").encode(),
        CLEAN.replace("dcgm_fb_used", "DCGM_FB_USED").encode(),
        f"sep=,\nOur GPUs\nDCGM FIELD, Prometheus metric type, help message\n{CLEAN}".encode(),
        f"{CLEAN}DCGM_FI_DEV_GPU_TEMP, counter, Again".encode(),
        '"# Heat, and ""more",,\n"DCGM_FI_DEV_GPU_TEMP"," gauge"," Heat, in °C."\n'
        'dcgm_fb_used,counter,Memory\n"DCGM_FI_DRIVER_VERSION","label",""'.encode(),
    ],
)
def test_a_list_reads_the_same_however_it_was_saved(tmp_path, content):
    (tmp_path / "list.csv").write_bytes(content)
    assert [tuple(counter.metric) for counter in read_counters(tmp_path / "list.csv")] == [
        ("DCGM_FI_DEV_GPU_TEMP", "gauge", "Heat, in °C."),
        ("dcgm_fb_used", "counter", "Memory"),
        ("DCGM_FI_DRIVER_VERSION", "label", ""),
    ]


@pytest.mark.parametrize(
    ("row", "meaning"),
    [
        ('DCGM_FI_DEV_FB_USED,gauge,"Used, in ""MiB"""', 'Used, in "MiB"'),
        ('DCGM_FI_DEV_FB_USED, gauge, "Used, in ""MiB"""', 'Used, in "MiB"'),
        ("DCGM_FI_DEV_FB_USED;gauge;Used; or taken, in MiB", "Used; or taken, in MiB"),
        ("DCGM_FI_DEV_FB_USED gauge Used, in MiB", "Used, in MiB"),
        ("DCGM_FI_DEV_FB_USED,, gauge;\tUsed", "Used"),
        ("'DCGM_FI_DEV_FB_USED', 'gauge', Used", "Used"),
    ],
)
def test_a_row_may_be_csv_or_typed_by_hand(row, meaning):
    (counter,) = parse_counters(row, "")
    assert counter.metric == ("DCGM_FI_DEV_FB_USED", "gauge", meaning)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("#\nDCGM_FI_DEV_GPU_TMP, gauge, Its type", "line 2: .* mean DCGM_FI_DEV_GPU_TEMP"),
        ("dev_fb_used, gauge", "line 1: .* mean DCGM_FI_DEV_FB_USED"),
        ("DCGM_FI_DEV_BAR1_USD, gauge", "mean DCGM_FI_DEV_BAR1_USED"),
        ("DCGM_FI_DEV_FB_USED, guage, x", "line 1: 'guage' is no type"),
        ("DCGM_FI_DEV_FB_USED", "has no type"),
        ("DCGM_FI_PROF_NVLINK_L#_TX_BYTES, gauge", "unknown field"),
        ("# nothing\nDCGM_FI_DRIVER_VERSION, label", "lists no metric"),
    ],
)
def test_a_bad_row_is_named(text, message):
    with pytest.raises(InputError, match=message):
        parse_counters(text, "list.csv")


def test_the_stock_lists_load_and_the_default_is_ours():
    def rows(counters):
        return {(counter.metric.name, counter.metric.kind) for counter in counters}

    folder = outside_data("dcgm-exporter")
    assert rows(read_counters(folder / "default-counters.csv")) == rows(read_counters(None))
    assert all(row.is_served for row in read_counters(folder / "1.x-compatibility-metrics.csv"))
    everything = (folder / "default-counters.csv").read_text().replace("# DCGM_", "DCGM_")
    counters = parse_counters(everything, "")
    assert len(counters) > 55
    assert [row.metric.name for row in counters if not row.is_served] == []


def test_the_default_list_needs_no_extra_reading():
    assert [row.metric.name for row in read_counters(None) if row.field.extras] == []


def test_no_field_is_both_served_and_unserved():
    assert BY_NAME.keys() & other_names() == set()


def test_check_tells_the_losses_of_each_generation(tmp_path):
    file = tmp_path / "list.csv"
    file.write_text(CLEAN)
    assert gpuward("compat", "check", file).returncode == 0
    never, profiled = "DCGM_FI_PROF_NVLINK_L12_TX_BYTES", "DCGM_FI_PROF_SM_UTIL_RATIO"
    file.write_text(f"{CLEAN}{profiled}, gauge\n{never}, gauge")
    result = gpuward("compat", "check", file, "--json")
    lost = {name.split()[0]: names for name, names in json.loads(result.stdout)["lost"].items()}
    assert (result.returncode, lost["Ampere"], lost["Hopper"]) == (1, [never, profiled], [never])
    assert "Ada (L4, L40S): 2 lost" in gpuward("compat", "check", file).stdout
