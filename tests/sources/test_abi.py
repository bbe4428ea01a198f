"""Our declarations of the vendors' interfaces, against the vendors' own headers."""

import importlib.metadata
import re
import subprocess

import pynvml
import pytest

from gpuward.model.return_codes import NO_PERMISSION, RETURN_CODES
from gpuward.model.vendors import Vendor
from tests.support import tools
from tests.support.tools import ROOT

INCLUDE, SIM = ROOT / "ext/include", ROOT / "ext/sim"
RSMI_NAMES = {
    "rsmi_v2_frequencies": "rsmi_frequencies_t",
    "rsmi_v2_pcie_bandwidth": "rsmi_pcie_bandwidth_t",
    "rsmi_v2_error_count": "rsmi_error_count_t",
    "rsmi_v2_event": "rsmi_evt_notification_data_t",
    "rsmi_process": "rsmi_process_info_t",
    "rsmi_page": "rsmi_retired_page_record_t",
}


@pytest.fixture(scope="module")
def nvml_h():
    files = importlib.metadata.files("nvidia-nvml-dev")
    return next(file.locate() for file in files if file.name == "nvml.h")


def structs_in(header):
    """{type: members}, with a nested struct as one member."""
    text = re.sub(
        r"\n    struct \{.*?\} (\w+);", r"\n    nested \1;", header.read_text(), flags=re.S
    )
    return {
        name: re.findall(r"(\w+)(?:\[\w+\])?[,;]", body)
        for body, name in re.findall(r"typedef (?:struct|union) \{(.*?)\} (\w+);", text, re.S)
    }


def layout_of(name, members):
    yield f"sizeof({name})"
    for member in members:
        yield f"offsetof({name}, {member})"
        yield f"sizeof((({name} *)0)->{member})"


def evaluate(folder, headers, expressions, *flags):
    lines = [f'printf("%lld\\n", (long long)({expression}));' for expression in expressions]
    includes = "".join(f'#include "{header}"\n' for header in ("stddef.h", "stdio.h", *headers))
    (folder / "probe.c").write_text(f"{includes}int main(void) {{ {' '.join(lines)} }}")
    subprocess.run(["cc", "-w", *flags, "-o", folder / "probe", folder / "probe.c"], check=True)
    output = subprocess.run([folder / "probe"], check=True, capture_output=True, text=True).stdout
    return dict(zip(expressions, map(int, output.split()), strict=True))


def test_nvml_structs_and_constants(tmp_path, nvml_h):
    ours = [INCLUDE / "nvml_abi.h", SIM / "nvml_field_ids.h"]
    structs = structs_in(ours[0])
    text = "".join(header.read_text() for header in ours)
    expressions = re.findall(r"^#define ((?:NVML_|nvml)\w+) ", text, re.MULTILINE)
    expressions += [found for struct in structs.items() for found in layout_of(*struct)]
    assert len(structs) == text.count("typedef struct {") + text.count("typedef union {")
    assert evaluate(tmp_path, ours, expressions) == evaluate(tmp_path, [nvml_h], expressions)


def test_the_constants_that_the_plan_takes_from_pynvml(tmp_path, nvml_h):
    source = "".join(
        path.read_text() for path in (ROOT / "agent/gpuward/sources/nvidia").glob("*.py")
    )
    names = sorted(set(re.findall(r"\b(?:nv|pynvml)\.(NVML_\w+|nvmlEventType\w+)", source)))
    assert len(names) > 50
    assert evaluate(tmp_path, [nvml_h], names) == {name: getattr(pynvml, name) for name in names}


@pytest.mark.parametrize("source", sorted(SIM.glob("nvml_*.c")), ids=lambda path: path.name)
def test_the_simulator_has_nvmls_signatures(source, nvml_h):
    """The compiler rejects a definition that differs from NVIDIA's prototype."""
    flags = ["-include", nvml_h, "-DGPUWARD_NVML_ABI_H", "-DNVML_NO_UNVERSIONED_FUNC_DEFS"]
    flags += ["-I", INCLUDE, "-I", ROOT / "agent/gpuward/sim", "-fsyntax-only", "-w"]
    result = subprocess.run(["cc", *flags, source], capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, "")


def test_every_nvml_function_that_the_plan_names_exists(nvml_h):
    plan = (ROOT / "agent/gpuward/sources/nvidia/plan.py").read_text()
    getters = set(re.findall(r'(?:nvml\.\w+|Peak), "(\w+)"', plan))
    getters |= set(re.findall(r'"nvml(?:Device|System)Get(\w+)"', plan))
    declared = set(re.findall(r"DECLDIR nvml[A-Za-z]+?(?:Get|Validate)(\w+)", nvml_h.read_text()))
    assert len(getters) > 25
    assert getters <= declared


def test_rocm_smi_structs_and_statuses(tmp_path):
    theirs = tools.require_debian_file("usr/include/rocm_smi/rocm_smi.h")
    ours = INCLUDE / "rsmi_abi.h"
    structs = structs_in(ours)
    expressions = re.findall(r"^#define (RSMI_\w+) ", ours.read_text(), re.MULTILINE)
    expressions += [found for name in RSMI_NAMES for found in layout_of(name, structs[name])]
    renames = [f"-D{mine}={real}" for mine, real in RSMI_NAMES.items()]
    flags = [*renames, "-I", theirs.parent.parent]
    real = evaluate(tmp_path, ["stdbool.h", theirs], expressions, *flags)
    assert evaluate(tmp_path, [ours], expressions) == real


def test_every_return_code_of_nvml_is_classified(tmp_path, nvml_h):
    (body,) = re.findall(r"enum nvmlReturn_enum\s*\{(.*?)\}", nvml_h.read_text(), re.S)
    codes = evaluate(tmp_path, [nvml_h], re.findall(r"^\s*(NVML_\w+)", body, re.MULTILINE))
    theirs = {code: re.sub("^NVML_(ERROR_)?", "", name) for name, code in codes.items()}
    assert {code: known.name for code, known in RETURN_CODES[Vendor.NVIDIA].items()} == theirs
    assert theirs[NO_PERMISSION] == "NO_PERMISSION"


def test_every_status_of_rocm_smi_is_classified(tmp_path):
    header = tools.require_debian_file("usr/include/rocm_smi/rocm_smi.h")
    names = re.findall(r"^  (RSMI_STATUS_\w+)", header.read_text(), re.MULTILINE)
    codes = evaluate(tmp_path, ["stdbool.h", header], names, "-I", header.parent.parent)
    theirs = {code: name.removeprefix("RSMI_STATUS_") for name, code in codes.items()}
    theirs |= {18: "SETTING_UNAVAILABLE", 19: "AMDGPU_RESTART_ERR"}  # Of later releases.
    assert {code: known.name for code, known in RETURN_CODES[Vendor.HYGON].items()} == theirs
    assert theirs[NO_PERMISSION] == "PERMISSION"


def test_hygons_own_structs(tmp_path):
    """No package has these headers. The figures are from Hygon's ROCm SMI 7.6 and libhydmi."""
    from gpuward.sources.dcu.backend import PARENT_CARD_OFFSET

    expected = {
        "sizeof(rsmi_v7_frequencies)": 280,
        "offsetof(rsmi_v7_frequencies, current)": 8,
        "offsetof(rsmi_v7_frequencies, frequency)": 16,
        "sizeof(rsmi_v7_pcie_bandwidth)": 416,
        "sizeof(rsmi_v7_error_count)": 64,
        "sizeof(rsmi_v7_event)": 104,
        "sizeof(dmi_device_info)": 296,
        "offsetof(dmi_device_info, usage_mem_size)": 272,
        "offsetof(dmi_device_info, device_id)": PARENT_CARD_OFFSET,
    }
    assert evaluate(tmp_path, [INCLUDE / "rsmi_abi.h"], list(expected)) == expected
