"""Whether a node has shown that it is fit for work."""

from enum import StrEnum
from typing import Any

import msgspec
from msgspec import Struct

from gpuward.model.load_test import Proof, Result

# The checks of the devices themselves cannot be left out.
SKIPPABLE_CHECKS = ("settle", "confidential-computing", "operator", "capacity", "commands")
LOAD_TEST_CHECK = "load-test"  # `Validation.check` while a load test runs, waits or has failed.


class Stage(StrEnum):
    """How far validation has come."""

    PENDING = "pending"
    PASSED = "passed"
    FAILED = "failed"


class Provisions(Struct, frozen=True, omit_defaults=True):
    """What the cluster's GPU software has set up on a node, so that pods can use its devices."""

    files: tuple[str, ...] = ()  # The GPU Operator's components that have a readiness file.
    capacity: dict[str, int] = {}  # By resource name, what device plugins offer.
    claimable: int = 0  # How many devices the ResourceSlices offer.
    plugins: tuple[str, ...] = ()  # The DaemonSets of the device plugins and DRA drivers.
    plugin_labels: dict[str, str] = {}  # The Node's labels that say how devices are offered.
    layout: tuple[str, ...] = ()  # Each device's model, and the parts that it is cut into.
    other_resources: tuple[str, ...] = ()  # The Node's other extended resources.
    handed_over: int = 0  # How many more cards it has, which are silenced or in virtual machines.

    @property
    def offers_devices(self) -> bool:
        return bool(self.capacity or self.claimable)


class ValidationStatus(Struct, frozen=True, omit_defaults=True):
    """The public part of a `Validation`."""

    state: Stage
    check: str
    detail: str
    way_out: str = ""
    untested: tuple[str, ...] = ()  # The devices on which a new command runs once they are idle.

    def as_dict(self) -> dict[str, Any]:
        fields: dict[str, Any] = msgspec.to_builtins(self)
        return fields


class Validation(Struct, frozen=True):
    """The stored state of a node's validation."""

    stage: Stage = Stage.PENDING
    check: str = "devices"  # The check that is awaited, or has failed.
    detail: str = "no device has answered yet"
    passed: frozenset[str] = frozenset()  # The devices that have passed.
    boot_id: str = ""
    drivers: dict[str, str] = {}  # Each vendor's driver version.
    awaited: str = ""  # `detail` in a word or two, for a metric's label.
    way_out: str = ""
    node_uid: str = ""  # The Node that all this holds for.
    had: Provisions | None = None  # When the node was last well. It returns once it has them again.
    failed_commands: frozenset[str] = frozenset()  # The devices on which one has failed.
    may_be_empty: bool = False  # An operator has accepted that there may be no device to watch.
    excused: bool = False  # An operator has said to stop waiting for all but the devices.
    driver_kept_out: bool = False  # No device can answer, as our taint keeps the driver's pod out.
    commands: frozenset[str] | None = None  # A digest of each of `validation.commands`.
    untested: frozenset[str] = frozenset()  # The devices that passed before one was added.
    load_tests: dict[str, Proof] = {}  # By subject, since the last reason to doubt it.

    @property
    def failed_load_tests(self) -> frozenset[str]:
        """The devices that have not passed, and whose load test has failed."""
        failed = {key for key, proof in self.load_tests.items() if proof.result is Result.FAILED}
        return frozenset(failed - self.passed)

    @property
    def status(self) -> ValidationStatus:
        untested = tuple(sorted(self.untested))
        return ValidationStatus(self.stage, self.check, self.detail, self.way_out, untested)
