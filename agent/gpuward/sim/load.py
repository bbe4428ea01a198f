"""What can go wrong with a simulated device under load, while its idle readings stay good."""

from typing import Any

from gpuward.sim.state import ABSENT, Fault

DEVICE_MEMORY = 2 * 2**20  # What the simulated libcuda and HIP give each device or MIG instance.
_ONE_BIT, _NOTHING_ARRIVES = 1, 2
_TROUBLES = (
    "flipped_byte",
    "lying_sms",
    "host_link_fault",
    "peer_link_fault",
    "speed_percent",
    "free_memory_percent",
    "load_fault",
    "load_error_code",
    "troubled_instance",
)


class LoadTroubles:
    """One device's troubles. Each shows from the next kernel or copy on, until `mend`."""

    def __init__(self, device: Any) -> None:
        self._device = device

    def flip_bit(self, byte: int = DEVICE_MEMORY // 2) -> None:
        """One bit of memory holds the opposite of what is written to it."""
        self._device.flipped_byte = byte

    def lie(self, *sms: int) -> None:
        """These SMs get wrong results, all the same ones. A GPU has 8, and a MIG instance 4."""
        self._device.lying_sms = sum(1 << sm for sm in set(sms))

    def spoil_host_link(self, *, entirely: bool = False) -> None:
        """One word of each copy arrives wrong, or else none arrives."""
        self._device.host_link_fault = _NOTHING_ARRIVES if entirely else _ONE_BIT

    def spoil_peer_links(self, *, entirely: bool = False) -> None:
        """The same, for the copies that this device makes to and from its peers."""
        self._device.peer_link_fault = _NOTHING_ARRIVES if entirely else _ONE_BIT

    def slow_down(self, percent: int = 50) -> None:
        """All runs at this share of the usual speed."""
        self._device.speed_percent = percent

    def run_out_of_memory(self, free_percent: int = 0) -> None:
        self._device.free_memory_percent = free_percent

    def hang(self) -> None:
        self._device.load_fault = Fault.HANG

    def crash(self) -> None:
        self._device.load_fault = Fault.CRASH

    def fail_with(self, code: int) -> None:
        """Work gives this error of CUDA's, such as 214 for ECC, and so does every call after it."""
        self._device.load_error_code = code

    def only_in(self, part: str) -> None:
        """Confine a lie, a hang, a crash or an error to one part, such as `tensor-bf16`."""
        self._device.troubled_work = part.encode()

    def only_on(self, instance: int) -> None:
        """Confine all troubles to the MIG instance with this id."""
        self._device.troubled_instance = instance

    def mend(self) -> None:
        for member in _TROUBLES:
            setattr(self._device, member, ABSENT)
        self._device.troubled_work = b""
