"""The reasons for which devices that have passed must pass again."""

from msgspec.structs import replace

from gpuward.health.provisions import Surroundings
from gpuward.health.state import HealthState
from gpuward.health.validation.devices import devices_in_doubt, is_command_fault, silent_devices
from gpuward.health.validation.progress import (
    Progress,
    ValidationPolicy,
    restart,
    retry_commands,
    with_record,
)
from gpuward.model.events import EventType, HealthEvent
from gpuward.model.faults import NODE, Severity
from gpuward.model.readings import Sample
from gpuward.model.validation import Stage


def apply(
    progress: Progress,
    health: HealthState,
    events: list[HealthEvent],
    samples: list[Sample],
    surroundings: Surroundings,
    policy: ValidationPolicy,
    now: float,
) -> Progress:
    """A reboot is a reason too, which `progress.start` sees to."""
    progress = _on_new_node(progress, surroundings, now)
    progress = _on_cleared_faults(progress, health, events, surroundings, policy, now)
    progress = _on_new_driver(progress, samples, now)
    if newcomers := health.errands.held & progress.record.passed:  # It took a passed card's slot.
        progress = restart(progress, newcomers, now)
    if policy.load_test != "none":
        from gpuward.health.validation import load_tests

        if swapped := load_tests.swapped(progress, health):
            progress = restart(progress, swapped, now)
    return _on_long_silence(progress, health, policy, now)


def _on_new_node(progress: Progress, surroundings: Surroundings, now: float) -> Progress:
    """A Node that has registered again has a new UID, and has shown nothing yet."""
    known = progress.record.node_uid
    if surroundings.node_uid in ("", known):
        return progress
    if known or surroundings.is_new:
        progress = with_record(restart(progress, None, now), may_be_empty=False)
    return with_record(progress, node_uid=surroundings.node_uid, had=surroundings.recorded)


def _on_cleared_faults(
    progress: Progress,
    health: HealthState,
    events: list[HealthEvent],
    surroundings: Surroundings,
    policy: ValidationPolicy,
    now: float,
) -> Progress:
    for fault in (event.fault for event in events if event.type is EventType.CLEARED):
        if fault.component and fault.severity is not Severity.FAILED:
            continue
        if fault.component and health.verdict.has_nothing_to_watch and not surroundings.is_new:
            progress = with_record(progress, may_be_empty=True)  # Or its taint would never lift.
        if is_command_fault(fault):
            progress = with_record(retry_commands(progress), failed_commands=frozenset())
        else:
            excused = progress.record.excused and fault.severity is not Severity.FAILED
            doubted, kept = devices_in_doubt(fault, health), frozenset[str]()
            if policy.load_test != "none":
                from gpuward.health.validation import load_tests

                progress, kept = load_tests.outlasting(progress, fault, doubted, health)
            progress = restart(progress, doubted, now, keeps_load_tests_of=kept)
            progress = with_record(progress, excused=excused)
        if fault.drill and fault.subject == NODE and not health.answering:
            # It had no device before the drill.
            progress = with_record(progress, may_be_empty=True)
    return progress


def _on_new_driver(progress: Progress, samples: list[Sample], now: float) -> Progress:
    for sample in samples:
        vendor, version = sample.device.vendor.value, sample.device.driver
        drivers = progress.record.drivers
        if sample.up and version and drivers.get(vendor) != version:
            if vendor in drivers:
                progress = restart(progress, None, now)
            progress = with_record(progress, drivers={**drivers, vendor: version})
    return progress


def _on_long_silence(
    progress: Progress, health: HealthState, policy: ValidationPolicy, now: float
) -> Progress:
    """A pass says nothing about devices that have long been silent, unless the agent is paused."""
    silent, record = silent_devices(health), progress.record
    sees_none = not health.answering and not record.may_be_empty
    is_unseen = bool(silent or sees_none or not health.counted) and not health.is_paused
    since = (progress.unseen_since or now) if is_unseen else None
    if since != progress.unseen_since:
        progress = replace(progress, unseen_since=since)
    if record.stage is Stage.PASSED and since is not None and now - since >= policy.unseen_timeout:
        return restart(progress, silent if health.answering else None, now)
    return progress
