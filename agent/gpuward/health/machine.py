"""(state, what happened, time) to the next state."""

from typing import NamedTuple

from msgspec.structs import replace

from gpuward.health.state import CountKey, HealthState, Unpaired
from gpuward.model.faults import Action, Fault, Health, Severity, Verdict, worst
from gpuward.model.readings import Sample, Status
from gpuward.model.signals import Kind, Signal

FATAL_XIDS = {46, 48, 54, 62, 64, 74, 79, 95, 110, 119, 120, 136, 140, 143, 151, 155, 158}
PAIRING_SECONDS = 10.0
CONFIRMING_CYCLES = 2
LOST = "device-lost"


class Moment(NamedTuple):
    uptime: float
    wall: float


def on_signals(state: HealthState, signals: list[Signal], now: Moment) -> HealthState:
    faults, counts, unpaired = dict(state.faults), dict(state.counts), dict(state.unpaired)
    for signal in signals:
        if signal.historic:
            continue
        if signal.code is not None:
            key = signal.subject, signal.kind, signal.code
            if not _is_echo(unpaired, key, signal.from_driver, now.uptime):
                counts[key] = counts.get(key, 0) + 1
        if signal.kind is Kind.XID and signal.code in FATAL_XIDS:
            reason = f"xid-{signal.code}"
            action = Action.REBOOT if signal.code == 79 else Action.RESET
            fault = Fault(
                signal.subject, reason, Severity.FAILED, action, "a fatal Xid",
                signal.text or "an NVML event", "reboot the node", now.wall, state.boot_id,
            )  # fmt: skip
            faults.setdefault((signal.subject, reason), fault)
    return _judged(replace(state, faults=faults, counts=counts, unpaired=unpaired))


def on_samples(state: HealthState, samples: list[Sample], now: Moment) -> HealthState:
    faults = dict(state.faults)
    for sample in samples:
        key = sample.device.key, LOST
        if sample.streak < CONFIRMING_CYCLES:
            continue
        if sample.status is Status.LOST:
            fault = Fault(
                *key, Severity.FAILED, Action.REBOOT, "the device is lost", "the driver says so",
                "the device answers again", now.wall, state.boot_id, sample.device.uuid,
            )  # fmt: skip
            faults.setdefault(key, fault)
        elif sample.up:
            faults.pop(key, None)
    answering = {sample.device.key: sample.up for sample in samples}
    return _judged(replace(state, faults=faults, answering=answering))


def on_recall(state: HealthState, recalled: list[Fault]) -> HealthState:
    ours = {(f.subject, f.reason): f for f in recalled if f.boot_id == state.boot_id}
    return _judged(replace(state, faults=ours | state.faults))


def _is_echo(unpaired: dict[CountKey, Unpaired], key: CountKey, driver: bool, now: float) -> bool:
    old = unpaired.get(key)
    waiting = old.count if old and now - old.at < PAIRING_SECONDS else 0
    if old and waiting and old.from_driver != driver:
        unpaired[key] = replace(old, count=waiting - 1)
        return True
    unpaired[key] = Unpaired(driver, waiting + 1, now)
    return False


def _judged(state: HealthState) -> HealthState:
    devices = {
        key: worst(
            [Health.HEALTHY if up else Health.UNKNOWN]
            + [Health(fault.severity) for fault in state.faults.values() if fault.subject == key]
        )
        for key, up in state.answering.items()
    }
    return replace(state, verdict=Verdict(devices, tuple(state.faults.values())))
