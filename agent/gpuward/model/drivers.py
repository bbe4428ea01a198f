"""What is known of a vendor's driver as a whole, apart from any one device."""

from enum import StrEnum

from msgspec import Struct


class DriverState(StrEnum):
    """How the last attempt to open the vendor's library ended. A retry does not change it."""

    OPENING = "opening"  # No attempt has ended since the start, a pause, or its last closing.
    OPEN = "open"
    EMPTY = "empty"  # It opens, and lists no device.
    REFUSING = "refusing"  # It does not open, and gives a return code.
    UNUSABLE = "unusable"  # It is not found, does not load, or may not use the device files.
    PAUSED = "paused"


class DriverReport(Struct, frozen=True):
    """What the supervisor of a vendor's sampler tells health about that vendor's driver."""

    state: DriverState = DriverState.OPENING
    code: int = 0  # The return code, while it is refusing.
    listed: int = 0  # How many of the vendor's devices it lists, while it is open.
    openings: int = 0  # Goes up each time that the library opens, as it does after a reload.
    # No device has answered for `health.hang_timeout`, and a fresh process got no answer either.
    hung: bool = False
    # Fabric Manager is set to bring a GPU's links up only while a partition holds that GPU.
    partitioned_fabric: bool = False
