import ctypes

import pytest

from gpuward.sim.node import SimulatedNode


class Client:
    """Calls a simulated NVML directly, since pynvml loads only one library for each process."""

    def __init__(self, driver):
        self.library = ctypes.CDLL(str(driver.library))
        assert self.library.nvmlInit_v2() == 0
        self._handles = [ctypes.c_void_p() for _ in driver.devices]
        for index, handle in enumerate(self._handles):
            assert self.library.nvmlDeviceGetHandleByIndex_v2(index, ctypes.byref(handle)) == 0

    def call(self, index, function, *arguments):
        return self.library[function](self._handles[index], *arguments)

    def read(self, index, function):
        value = ctypes.c_uint64()
        assert self.call(index, function, ctypes.byref(value)) == 0
        return value.value


@pytest.fixture
def driver(tmp_path):
    return SimulatedNode(tmp_path).add("h100", 3)


@pytest.fixture
def client(driver):
    return Client(driver)
