"""The series of load tests, from the cards' records."""

from collections.abc import Iterator

from gpuward.health.state import HealthState
from gpuward.model import metrics
from gpuward.model.devices import Device
from gpuward.model.load_test import Outcome, Result, latest_of
from gpuward.model.metrics import Measurement, device_labels

_COPIES = ("memory", "host-link", "peer")


def of_load_tests(devices: list[Device], health: HealthState) -> Iterator[Measurement]:
    for device in devices:
        labels = device_labels(device)
        yield metrics.LOAD_TEST_RUNNING, labels, device.key in health.under_load
        card = health.memory.inventory.get(device.key)
        record = health.memory.cards.get(card.id) if card else None
        instances = {mig.uuid for mig in device.mig_devices}
        for outcome in latest_of(record.load.outcomes) if record and record.load else ():
            if outcome.uuid in instances:
                yield from _of_outcome({**labels, "mig_uuid": outcome.uuid}, outcome)
            elif outcome.uuid in (device.uuid, device.pci) and not instances:
                yield from _of_outcome(labels, outcome)


def _of_outcome(labels: dict[str, str], outcome: Outcome) -> Iterator[Measurement]:
    for result in Result:
        yield metrics.LOAD_TEST_RESULT, {**labels, "result": result}, outcome.result is result
    yield metrics.LOAD_TEST_TIME, labels, outcome.time
    if outcome.wrong_results or any(one.bytes_covered or one.sms_covered for one in outcome.parts):
        yield metrics.LOAD_TEST_WRONG, labels, outcome.wrong_results
    if outcome.memory_bytes:
        yield metrics.LOAD_TEST_MEMORY, labels, outcome.memory_covered_bytes
    if outcome.sms:
        yield metrics.LOAD_TEST_SMS, labels, outcome.sms_covered
    for part in outcome.parts:
        if part.speed and not part.skipped:
            is_a_copy = part.name in _COPIES
            metric = metrics.LOAD_TEST_BANDWIDTH if is_a_copy else metrics.LOAD_TEST_OPERATIONS
            peer = {"peer": part.peer} if part.peer else {}
            yield metric, {**labels, "part": part.name, **peer}, part.speed
