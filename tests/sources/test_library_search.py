"""What is reported when no library is found, on nodes with and without cards."""

import pytest

from gpuward.sources.libraries import NotFoundError
from gpuward.sources.nvidia.library import NAME, locate
from tests.support.tools import eventually


def problem_lines(agent, vendor):
    return [line for line in agent.log.splitlines() if f"No {vendor} devices for now" in line]


@pytest.fixture
def without_a_real_driver(tmp_path):
    try:
        locate("auto", tmp_path, tmp_path)
    except NotFoundError:
        return
    pytest.skip("this machine's own NVML would be found")


@pytest.mark.usefixtures("without_a_real_driver")
def test_a_card_without_a_library_is_a_warning_until_the_driver_comes(node, start_agent, tmp_path):
    library = node.add("t4", 1).library
    node.add("k100-vdcu", 1)
    agent = start_agent("nvidia.library=auto", f"host.root={tmp_path}")
    (line,) = eventually(lambda: problem_lines(agent, "nvidia"))
    assert "WARNING" in line
    assert line.endswith("or set nvidia.library")
    assert any("nvidia.library" in text for text in agent.json("/api/v1/status")["problems"])

    (tmp_path / "opt/driver/lib").mkdir(parents=True)
    (tmp_path / "opt/driver/lib" / NAME).symlink_to(f"/{library.relative_to(tmp_path)}")
    (node.folder / "validations").mkdir(exist_ok=True)
    (node.folder / "validations/driver-ready").write_text("NVIDIA_DRIVER_ROOT=/opt/driver\n")
    agent.until(lambda page: page.value("device_up", vendor="nvidia"))
    assert not any("nvidia.library" in text for text in agent.json("/api/v1/status")["problems"])


@pytest.mark.usefixtures("without_a_real_driver")
def test_no_library_is_missed_for_a_card_in_a_virtual_machine(node, start_agent, tmp_path):
    driver = node.add("t4", 1)
    node.unplug(driver, 0)
    node.plug(driver, 0, "vfio-pci")
    agent = start_agent("nvidia.library=auto", f"host.root={tmp_path}")
    (line,) = eventually(lambda: problem_lines(agent, "nvidia"))
    assert "INFO" in line
