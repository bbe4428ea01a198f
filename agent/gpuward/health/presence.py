"""Devices that are lost, hung or missing, as against a driver that we merely cannot see."""

from msgspec.structs import replace

from gpuward.health.draft import ComingUp, Draft, Finding
from gpuward.health.state import Baseline, BusScan, Sight
from gpuward.model.devices import PciFunction, Vendor, slot_of
from gpuward.model.faults import NODE
from gpuward.model.readings import Sample, Status

MISSING = "device-missing"
UNRESPONSIVE = {Vendor.NVIDIA: "device-unresponsive", Vendor.HYGON: "dcu-unresponsive"}
UNLISTED = (Status.MISSING, Status.UNWATCHED)
# Longer than reopening a library takes, so a blind spell this long was a driver reload.
RELOAD_SECONDS = 3.0
# When a driver unloads, its cards vanish one after another.
VANISHING_SECONDS = 5.0


def is_handed_over(function: PciFunction) -> bool:
    """To a virtual machine, or to a driver that the vendor's library does not speak for."""
    return "vfio" in function.driver or function.driver in ("pci-stub", "pciback", "nouveau")


def update_sight(draft: Draft, vendor: Vendor, answering: set[str]) -> None:
    now, sight = draft.now.uptime, draft.sights.get(vendor)
    if not answering:
        if sight and sight.blind_since is None:
            draft.sights[vendor] = replace(sight, blind_since=now)
    elif sight is None or (
        sight.blind_since is not None and now - sight.blind_since > RELOAD_SECONDS
    ):
        draft.sights[vendor] = Sight(now, frozenset(answering))
    elif sight.blind_since is not None or not answering <= sight.answered:
        draft.sights[vendor] = Sight(sight.since, sight.answered | answering)


def check_silent(draft: Draft, key: str, sample: Sample) -> None:
    vendor, status = sample.device.vendor, sample.status
    sight = draft.sights.get(vendor)
    if status is Status.LOST:
        draft.observe(key, "device-lost", "NVML says that the GPU is lost", sample.streak)
    elif sight is None or sight.blind_since is not None:
        return  # With no sibling answering, it may be the driver or our access to it.
    elif status is Status.VANISHED and vendor is Vendor.HYGON:
        evidence = "the card refuses every call while its siblings answer"
        draft.observe(
            key,
            "device-lost",
            evidence if key in sight.answered else ComingUp(evidence),
            sample.streak,
            watched_since=sight.since,
            raise_after=VANISHING_SECONDS,
        )
    elif status is Status.STALLED:
        timeout = draft.policy.hang_timeout
        evidence = f"no answer for {timeout:g} s, while its siblings answer"
        draft.observe(key, UNRESPONSIVE[vendor], evidence, draft.now.uptime, raise_after=timeout)


def count_devices(draft: Draft, samples: list[Sample], bus: BusScan | None) -> None:
    """The driver's list against the bus, the most ever listed, and what the user expects."""
    findings: dict[str, Finding] = {}
    since: dict[str, float] = {}
    shortfalls: list[str] = []
    total, certain, blind = 0, True, True
    functions = bus.functions if bus else ()
    for vendor in Vendor:
        ours = [sample for sample in samples if sample.device.vendor is vendor]
        on_bus = {slot_of(found.address): found for found in functions if found.vendor is vendor}
        if not (ours or on_bus or vendor in draft.most_devices):
            continue
        sight = draft.sights.get(vendor)
        census = _Census(draft, vendor, ours, on_bus if bus else None)
        absent = census.absent_slots()
        for slot, evidence in absent.items():
            findings[slot] = evidence if sight and slot in sight.answered else ComingUp(evidence)
            since[slot] = sight.since if sight else draft.before.started
        if census.present is None:
            certain = False
            continue
        blind = blind and not census.sees
        accounted = census.present + len(absent)
        if accounted < (most := census.remember()):
            shortfalls.append(f"{census.present} {vendor} devices, where there have been {most}")
        total += accounted
    expected = draft.policy.expected_devices
    if certain and expected and total < expected and (bus or not blind):
        shortfalls.append(f"{total} devices, where health.expected_devices is {expected}")
    if shortfalls:
        findings[NODE] = ComingUp("; ".join(shortfalls))
        since[NODE] = max([draft.before.started, *(sight.since for sight in draft.sights.values())])
    complete = certain and not findings
    for fault in draft.faults.values():
        if fault.reason == MISSING and (complete or draft.answering.get(fault.subject)):
            findings.setdefault(fault.subject, False)
    marker = bus.at if bus else draft.now.uptime
    for subject, finding in findings.items():
        draft.observe(subject, MISSING, finding, marker, watched_since=since.get(subject, 0))
    draft.counted = certain and not any(f"{subject}/{MISSING}" in draft.tracks for subject in since)


class _Census:
    """One vendor's devices. `present` is None where they cannot be counted."""

    def __init__(
        self,
        draft: Draft,
        vendor: Vendor,
        samples: list[Sample],
        on_bus: dict[str, PciFunction] | None,
    ) -> None:
        self._draft, self._vendor, self._on_bus = draft, vendor, on_bus
        self._listed = [sample.device for sample in samples if sample.status not in UNLISTED]
        self._given_away = {slot for slot, found in (on_bus or {}).items() if is_handed_over(found)}
        self.sees = any(sample.up for sample in samples) and not any(
            sample.status is Status.UNWATCHED for sample in samples
        )
        self.present: int | None = None
        if self.sees:
            self.present = len(self._listed) + len(self._given_away)
        elif not samples and on_bus is not None and on_bus.keys() == self._given_away:
            # Nothing is left for a driver to list, if the bus has ever shown these devices.
            self.present = len(self._given_away) if vendor in draft.seen_on_bus else None

    def remember(self) -> int:
        most = max(self._draft.most_devices.get(self._vendor, 0), self.present or 0)
        self._draft.most_devices[self._vendor] = most
        if self._on_bus:
            self._draft.seen_on_bus |= {self._vendor}
        return most

    def absent_slots(self) -> dict[str, str]:
        draft, on_bus = self._draft, self._on_bus or {}
        known = self._known_slots()
        absent = {
            slot: "it has left the PCI bus"
            for slot, baseline in known.items()
            if self._on_bus is not None
            and baseline.on_bus
            and slot not in on_bus
            and not draft.answering.get(slot)
        }
        listed = {device.key for device in self._listed}
        # A device that has not said where it is could be any of the unlisted ones.
        if self.sees and all(device.pci for device in self._listed):
            for slot in (known.keys() | on_bus.keys()) - listed - self._given_away:
                where = "is on the PCI bus" if slot in on_bus else "was here"
                absent.setdefault(slot, f"it {where}, but the driver does not list it")
        return absent

    def _known_slots(self) -> dict[str, Baseline]:
        baselines = self._draft.baselines
        for slot in self._on_bus or ():
            if slot in self._given_away:
                baselines.pop(slot, None)
            elif slot in baselines and not baselines[slot].on_bus:
                baselines[slot] = replace(baselines[slot], on_bus=True)
        return {
            slot: baseline
            for slot, baseline in baselines.items()
            if baseline.vendor is self._vendor and ":" in slot
        }
