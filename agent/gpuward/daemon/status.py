"""The JSON routes under /api/v1, and the page that shows them."""

import re
from collections.abc import Callable
from math import isnan
from typing import Any
from urllib.parse import parse_qs

import msgspec

from gpuward import __version__
from gpuward.daemon.health_loop import HealthLoop, now
from gpuward.daemon.recorder import Recording
from gpuward.model.events import identity
from gpuward.model.faults import Health
from gpuward.model.metrics import named_slots, slot
from gpuward.model.readings import Sample, SampleStatus
from gpuward.outputs.http import Request, Response, Route, page
from gpuward.outputs.http.paths import EVENTS, RECORDING, STATUS

Json = dict[str, Any]

REFUSING = (SampleStatus.LOST, SampleStatus.VANISHED, SampleStatus.ERRORING)

# On a node with one vendor's devices, it is no news that the other's library was not found.
_NO_LIBRARY = re.compile(r"No \w+ devices for now, still looking: [\w.-]+ is not (on|under) [^;]*")


def _respond(body: object, status: int = 200) -> Response:
    return Response(msgspec.json.encode(body) + b"\n", "application/json", status)


def _parameter(request: Request, name: str) -> str:
    return parse_qs(request.query.decode("latin-1")).get(name, [""])[0]


def _why_readings_are_absent(sample: Sample) -> list[str]:
    def lacks(name: str, *labels: str | int) -> bool:
        return isnan(sample.values[slot(name, *labels)])

    notes = []
    if sample.up and sample.device.mig_devices and lacks("mig_activity_ratio", 0, "sm"):
        notes.append("Under MIG, NVML gives utilisation only through GPM, on Hopper and newer.")
    if sample.up and sample.device.mig_devices and lacks("row_remap_failed"):
        notes.append("With MIG instances, the driver does not show whether a row remap has failed.")
    if sample.up and lacks("memory_total_bytes"):
        notes.append("The driver reports no device memory, as where the host's is shared.")
    return notes


def describe(sample: Sample) -> Json:
    """What a device says of itself."""
    device = sample.device
    return {
        **identity(device),
        "subject": device.key,
        "driver": device.driver,
        "firmware": device.firmware,
        "minor": device.minor,
        "mig_devices": device.mig_devices,
        "vdcus": device.vdcus,
        "up": sample.up,
        "status": sample.status.name.lower(),
        "error_code": sample.code if sample.status in REFUSING else None,
        "notes": _why_readings_are_absent(sample),
        "readings": {
            name: sample.values[position]
            for position, name in named_slots(device, sample.filled_slots)
            if not isnan(sample.values[position])
        },
    }


class StatusApi:
    def __init__(
        self,
        monitor: HealthLoop,
        samples: Callable[[float], list[Sample]],
        about_agent: Callable[[], Json],
    ) -> None:
        self._monitor, self._samples, self._about_agent = monitor, samples, about_agent

    @property
    def routes(self) -> dict[str, Route]:
        return {
            STATUS: self._status,
            EVENTS: self._events,
            RECORDING: self._recording,
        } | page.ROUTES

    def _status(self, request: Request) -> Response:
        state, moment, about = self._monitor.health, now(), self._about_agent()
        devices = [self._device(sample, moment.uptime) for sample in self._samples(moment.uptime)]
        for device in devices if _parameter(request, "trends") else ():
            device["trends"] = self._monitor.recorder.trends(device["subject"], moment.uptime)
        problems = about["problems"]
        return _respond(
            {
                **about,
                "problems": [
                    one for one in problems if not (devices and _NO_LIBRARY.fullmatch(one))
                ],
                "quarantine_summary": about["quarantine"] and about["quarantine"].summary,
                "version": __version__,
                "time": round(moment.wall, 3),
                "boot_id": state.memory.boot_id,
                "health": state.verdict.node,
                "devices": devices,
                "validation": self._monitor.validation.public,
                "incidents": state.verdict.incidents,
                "faults": state.verdict.faults,
                "notices": state.verdict.notices,
            }
        )

    def _device(self, sample: Sample, uptime: float) -> Json:
        device, state = sample.device, self._monitor.health
        known = state.memory.inventory.get(device.key)
        card = state.memory.cards.get(known.id) if known else None
        return {
            **describe(sample),
            "health": state.verdict.devices.get(device.key, Health.UNKNOWN),
            "sample_age_seconds": sample.read_at and round(max(uptime - sample.read_at, 0), 3),
            "record": card and {"failures": card.failures, "repairs": card.repairs},
            "workloads": state.tenancy.holders.get(device.key, ()),
        }

    def _events(self, request: Request) -> Response:
        history = self._monitor.history
        ids = {event.id: number for number, event in history.events.items()}
        after = ids.get(_parameter(request, "after"), 0)
        events = [event for number, event in history.events.items() if number > after]
        recorded = [history.events[number].id for number in history.recordings if number > after]
        return _respond({"events": events, "recordings": recorded})

    def _recording(self, request: Request) -> Response:
        packed = self._monitor.history.recording_of(_parameter(request, "event"))
        if packed is None:
            return _respond({"error": "give ?event=ID, from `recordings` in /api/v1/events"}, 404)
        recording = msgspec.to_builtins(Recording.unpack(packed))
        # The kernel's log is for root, and this port is open to the cluster.
        return _respond(recording if request.is_local else {**recording, "kernel_lines": None})
