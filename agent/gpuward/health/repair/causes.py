"""Why a repair waits or stops, and the way out of each. The causes are public, as a label."""

from enum import StrEnum
from typing import NamedTuple


class Cause(StrEnum):
    """What holds a repair up."""

    NO_API = "no-api"
    SWITCH = "switch"
    OVERRIDE = "override"
    MAINTENANCE = "maintenance"
    PAUSE = "pause"
    UPGRADE = "upgrade"
    UNKNOWN = "unknown"
    NO_TAINT = "no-taint"
    POOL = "pool-failing"
    NOT_SAVED = "not-saved"
    HOLDERS_UNKNOWN = "holders-unknown"
    WORK = "work"
    OPT_OUT = "opt-out"
    HOST_PROCESS = "host-process"
    LEASE = "lease"
    DAILY_CAP = "daily-cap"
    EVICTION = "eviction"
    OPERANDS = "operands"
    UP_TO = "up-to"
    CANNOT_RESET = "cannot-reset"
    RESET_FAILED = "reset-failed"
    CANNOT_REBOOT = "cannot-reboot"
    CONTROL_PLANE = "control-plane"
    REBOOT_FAILED = "reboot-failed"
    REBOOT_OVERDUE = "reboot-overdue"
    RECURRING = "recurring"
    NOT_PROVEN = "not-proven"


_BY_HAND = "Follow the incident's way out in `gpuward status`"
_GO_HIGHER = f"{_BY_HAND}, or allow the next rung with `gpuward repair --up-to RUNG`."
WAYS_OUT = {
    Cause.NO_API: "Restore the agent's access to the API server. Without a cluster, act by hand.",
    Cause.SWITCH: "Set `quarantine.mode` and the fleet's switch to enforce.",
    Cause.OVERRIDE: "Remove gpuward.io/override from the Node.",
    Cause.MAINTENANCE: "End the maintenance.",
    Cause.PAUSE: "Run `gpuward resume`.",
    Cause.UPGRADE: "Let the GPU Operator finish. Its pods must tolerate the taint.",
    Cause.UNKNOWN: "See the problems in `gpuward status`: the driver must be readable.",
    Cause.NO_TAINT: "See the quarantine in `gpuward status`. A full budget frees as nodes return.",
    Cause.POOL: "Look for a shared cause. `gpuward repair` repairs this node all the same.",
    Cause.NOT_SAVED: "Mend `state_dir`, or the agent's right to patch its Node.",
    Cause.HOLDERS_UNKNOWN: "Let the agent read the host's procfs, the kubelet and its node's pods.",
    Cause.WORK: "Let the pods end, drain them, or set `repair.evict_after`.",
    Cause.OPT_OUT: "Let the pods end, or remove their annotation gpuward.io/do-not-evict.",
    Cause.HOST_PROCESS: "Stop what holds the card. gpuward kills no process.",
    Cause.LEASE: "`gpuward fleet status` shows who is in repair. Or raise `repair.max_nodes`.",
    Cause.DAILY_CAP: "Find out why the node keeps failing, or raise `repair.max_per_day`.",
    Cause.EVICTION: "Make room in the disruption budget or end the pods. `gpuward repair` retries.",
    Cause.OPERANDS: "See why the GPU Operator has not stopped them. `gpuward repair` retries.",
    Cause.UP_TO: _GO_HIGHER,
    Cause.CANNOT_RESET: _GO_HIGHER,
    Cause.RESET_FAILED: _GO_HIGHER,
    Cause.CANNOT_REBOOT: "Set `repair.reboot_command` or `repair.reboot_file`, or reboot by hand.",
    Cause.CONTROL_PLANE: "Drain and reboot the node by hand.",
    Cause.REBOOT_FAILED: _GO_HIGHER,
    Cause.REBOOT_OVERDUE: "Reboot the node by hand, or hand it over with "
    "`gpuward repair --up-to replace`. Before you clear its fault, see that no reboot is pending.",
    Cause.RECURRING: _GO_HIGHER,
    Cause.NOT_PROVEN: "`gpuward status` says what validation waits for.",
}
# These stop a repair at once. Any other is a wait, and a stop only after `repair.wait_timeout`.
STOPS = frozenset(
    {
        Cause.DAILY_CAP,
        Cause.EVICTION,
        Cause.OPERANDS,
        Cause.UP_TO,
        Cause.CANNOT_RESET,
        Cause.RESET_FAILED,
        Cause.CANNOT_REBOOT,
        Cause.CONTROL_PLANE,
        Cause.REBOOT_FAILED,
        Cause.REBOOT_OVERDUE,
        Cause.RECURRING,
        Cause.NOT_PROVEN,
    }
)
# A person has said to keep hands off.
BY_A_PERSON = frozenset({Cause.SWITCH, Cause.OVERRIDE, Cause.MAINTENANCE, Cause.PAUSE})


class Obstacle(NamedTuple):
    """One thing that holds a repair up."""

    cause: Cause
    detail: str

    def __str__(self) -> str:
        return f"{self.detail}. {WAYS_OUT[self.cause]}"
