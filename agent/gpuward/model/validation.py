"""Whether a node has shown that it is fit for work."""

from enum import StrEnum

from msgspec import Struct

# The checks of the devices themselves cannot be left out.
SKIPPABLE_CHECKS = ("settle", "confidential-computing", "operator", "capacity", "commands")


class Stage(StrEnum):
    PENDING = "pending"
    PASSED = "passed"
    FAILED = "failed"


class Validation(Struct, frozen=True):
    """`check` names what is awaited or has failed. `passed` holds the devices that have passed."""

    stage: Stage = Stage.PENDING
    check: str = "devices"
    detail: str = "no device has answered yet"
    passed: frozenset[str] = frozenset()
    boot_id: str = ""
    drivers: dict[str, str] = {}

    @property
    def public(self) -> dict[str, object]:
        return {"state": self.stage, "check": self.check, "detail": self.detail}
