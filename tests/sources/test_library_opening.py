"""What a backend says as its library opens, is surveyed, and reports events."""

import multiprocessing
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor

import pytest

from gpuward.sim.node import XID_EVENT, SimulatedNode
from gpuward.sim.state import Fault
from gpuward.sources.nvidia import backend as nvidia
from gpuward.sources.sampler.backend import UnavailableError
from gpuward.sources.sampler.protocol import Job, Library
from gpuward.sources.vendors import open_backend
from tests.support.tools import eventually


def in_own_process(work, *arguments):
    """A process can load only one NVML through pynvml, so each test forks."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
        return pool.submit(work, *arguments).result()


def opened(driver):
    return open_backend(Job(driver.profile.vendor, Library(str(driver.library), True), 1))


def opening(folder, profile, state, without=()):
    driver = SimulatedNode(folder / "node").add(profile, 2, without=without)
    nvidia.DEVICE_FOLDER = str(folder)
    for member, value in state.items():
        setattr(driver.state, member, value)
    try:
        return "count", opened(driver).count
    except UnavailableError as error:
        return "code", error.code


@pytest.mark.parametrize("profile", ["a100", "k100"])
@pytest.mark.parametrize(
    ("state", "outcome"),
    [
        ({"init_code": 18}, ("code", 18)),
        ({"count_code": 6}, ("code", 6)),
        ({"device_count": 0}, ("count", 0)),
    ],
)
def test_a_refusal_has_the_vendors_code(tmp_path, profile, state, outcome):
    assert in_own_process(opening, tmp_path, profile, state) == outcome


@pytest.mark.parametrize(
    ("profile", "symbol"), [("a100", "nvmlDeviceGetCount_v2"), ("k100", "rsmi_num_monitor_devices")]
)
def test_a_library_that_cannot_count_has_no_code(tmp_path, profile, symbol):
    assert in_own_process(opening, tmp_path, profile, {}, [symbol]) == ("code", None)


def test_device_files_that_cannot_be_used_are_lost_access(tmp_path):
    (tmp_path / "nvidiactl").touch()
    assert nvidia.lacks_access(str(tmp_path))
    (tmp_path / "nvidia0").symlink_to("nowhere")  # Unusable even for root.
    assert in_own_process(opening, tmp_path, "a100", {"device_count": 0}) == ("code", None)
    (tmp_path / "nvidia1").touch()
    assert not nvidia.lacks_access(str(tmp_path))


def surveys(folder, steps):
    driver = SimulatedNode(folder / "node").add("a100", 2)
    backend, reopens = opened(driver), []
    backend.card(1).identify()
    for driver.state.count_code, driver.devices[1].fault in steps:
        reopens.append(backend.survey() is not None)
    return reopens


@pytest.mark.parametrize(
    ("steps", "reopens"),
    [
        ([(0, 0), (999, 0)], [False, True]),
        ([(999, 0), (999, 0)], [False, False]),
        ([(0, 0), (15, 0)], [False, False]),
        ([(0, 0), (999, Fault.LOST), (999, 0)], [False, False, True]),
    ],
    ids=["begins to fail", "always fails", "says lost", "while a GPU is lost"],
)
def test_a_failing_count_reopens_the_library_only_where_that_helps(tmp_path, steps, reopens):
    assert in_own_process(surveys, tmp_path, steps) == reopens


def events(folder):
    driver = SimulatedNode(folder / "node").add("h100-mig", 1)
    backend = opened(driver)
    card = backend.card(0)
    card.identify()
    card.subscribe()
    for instance in (7, 0, None):
        driver.send_event(0, XID_EVENT, 31, instance)
    return [eventually(backend.next_event) for _ in range(3)]


def test_an_event_names_its_mig_instance(tmp_path):
    assert in_own_process(events, tmp_path) == [(0, 31, 7), (0, 31, 0), (0, 31, None)]


def test_the_sampler_leaves_out_what_it_has_no_use_for():
    code = """
import sys, gpuward.sources.sampler.__main__, gpuward.sources.nvidia.binding as binding
binding.import_pynvml()
import gpuward.sources.nvidia.backend, pynvml
print(*{"asyncio", "pathlib", "subprocess", "tempfile"} & sys.modules.keys(), end="|")
print(pynvml.find_library("no-such-library"))
"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "|None\n"
