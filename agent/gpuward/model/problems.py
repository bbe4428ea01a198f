"""What keeps the agent itself from doing its work, as opposed to a fault of the hardware."""

from enum import StrEnum

from msgspec import Struct

from gpuward.model.vendors import Vendor


class ProblemCode(StrEnum):
    """Programs go by the code. The text is for people, and may change."""

    # A vendor's devices cannot be read.
    LIBRARY_ABSENT = "library-absent"  # And there is no sign of a card that would need it.
    LIBRARY_MISSING = "library-missing"
    LIBRARY_BROKEN = "library-broken"
    DRIVER_SLOW = "driver-slow"  # It has not answered yet, and is still awaited.
    DRIVER_TIMEOUT = "driver-timeout"
    DEVICE_FILES_DENIED = "device-files-denied"
    DRIVER_UNUSABLE = "driver-unusable"

    KERNEL_LOG_UNREADABLE = "kernel-log-unreadable"
    STATE_NOT_SAVED = "state-not-saved"
    BAD_EDIT = "bad-edit"
    RESTART_NEEDED = "restart-needed"
    RULE_UNKNOWN = "rule-unknown"
    RDMA_UNREADABLE = "rdma-unreadable"

    API_FAILING = "api-failing"
    ANOTHER_WRITER = "another-writer"
    EVENTS_REFUSED = "events-refused"
    REQUESTS_REFUSED = "requests-refused"
    CARD_RECORDS_FAILING = "card-records-failing"
    DAEMON_SET_KEPT_OUT = "daemon-set-kept-out"
    DRIVER_UPGRADE_AT_RISK = "driver-upgrade-at-risk"
    KUBELET_SILENT = "kubelet-silent"
    CLAIMS_UNREADABLE = "claims-unreadable"
    PASSTHROUGH_STUCK = "passthrough-stuck"

    OUTPUT_FAILING = "output-failing"
    OUTPUT_REFUSED = "output-refused"
    OUTPUT_LIMITED = "output-limited"
    VARIABLE_IGNORED = "variable-ignored"


class Problem(Struct, frozen=True, omit_defaults=True):
    """One lasting problem of one part of the agent."""

    source: str  # The part, such as `sampler`, `kernel-log` or `mqtt`.
    code: str  # A `ProblemCode`, or one that only a later release knows.
    text: str
    vendor: Vendor | None = None
    cause: str = ""  # The part of `text` that says what went wrong, for use in another sentence.
    error_code: int | None = None  # The return code of the vendor's library.


def unknown_rule(reason: str, cause: str) -> Problem:
    text = f"The rule {reason} cannot tell: {cause}"
    return Problem(reason, ProblemCode.RULE_UNKNOWN, text, cause=cause)
