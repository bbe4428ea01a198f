"""Remembers what the cluster's GPU software gives a well node, as what to wait for next time."""

from msgspec.structs import replace

from gpuward.health import provisions
from gpuward.health.provisions import Surroundings
from gpuward.health.state import HealthState, suspects_in
from gpuward.health.validation.devices import silent_devices
from gpuward.health.validation.progress import (
    Progress,
    ValidationPolicy,
    with_record,
)
from gpuward.model.readings import Sample
from gpuward.model.validation import Provisions


def remember(
    progress: Progress, health: HealthState, samples: list[Sample], surroundings: Surroundings
) -> Progress:
    record = progress.record
    if progress.in_service_with:
        progress = replace(progress, in_service_with=None)
    if not _is_all_seen_and_well(health, surroundings):
        return progress
    had = _provisions_now(health, samples, surroundings) if surroundings.node_uid else None
    if had == record.had and not (record.excused or record.may_be_empty or record.failed_commands):
        return progress
    return with_record(
        progress, had=had, excused=False, may_be_empty=False, failed_commands=frozenset()
    )


def lower_to_last_service(
    progress: Progress,
    health: HealthState,
    samples: list[Sample],
    surroundings: Surroundings,
    policy: ValidationPolicy,
    now: float,
) -> Progress:
    """A reboot can leave a node offering less for good, with nothing to show that this is meant.

    Its validation then fails, but it has no taint and takes work. A later fault's taint must not
    wait for what the node was already doing without.
    """
    if health.verdict.failed and progress.in_service_with:
        return replace(with_record(progress, had=progress.in_service_with), in_service_with=None)
    has_had_time = now - max(progress.well_since.values(), default=now) > policy.timeout
    is_lacking = has_had_time and progress.record.check in ("operator", "capacity")
    if not is_lacking or surroundings.is_tainted or not _is_all_seen_and_well(health, surroundings):
        return progress
    return replace(progress, in_service_with=_provisions_now(health, samples, surroundings))


def _provisions_now(
    health: HealthState, samples: list[Sample], surroundings: Surroundings
) -> Provisions:
    """While all is seen, a card that does not answer is a virtual machine's, or is silenced."""
    devices = [sample.device for sample in samples if sample.up]
    handed_over = len(health.vendors.keys() | health.answering.keys()) - len(devices)
    return provisions.to_remember(surroundings.present, devices, handed_over)


def _is_all_seen_and_well(health: HealthState, surroundings: Surroundings) -> bool:
    """False once a device looks ill: its plugin may drop it before its fault is raised."""
    if surroundings.unread or health.is_paused or not health.verdict.sees_everything:
        return False
    return not (health.verdict.failed or silent_devices(health) or suspects_in(health.tracks))
