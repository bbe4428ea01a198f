"""What the agent's sources make of a machine: samples, the bus and the driver's report."""

from array import array
from functools import cache
from math import nan

from msgspec.structs import replace

from gpuward.health.state import BusScan
from gpuward.model.devices import Device, PciFunction
from gpuward.model.drivers import DriverReport, DriverState
from gpuward.model.metrics import SLOTS, slot
from gpuward.model.readings import Sample, SampleStatus
from gpuward.model.vendors import Vendor
from tests.histories.hardware import LINKS

BLANK = array("d", [nan]) * len(SLOTS)
NOT_LOADED, NO_PERMISSION = {"nvidia": 9, "hygon": 8}, 4
HANG_TIMEOUT = 120


@cache
def _slot(name):
    return slot(*name.split())


def _slot_at(end):
    if end is None:
        return ""
    return "0000:ee:00" if end == "switch" else end[0].slot


class Sources:
    """The agent's sources, for one run of the agent."""

    def __init__(self, machine):
        self.machine, self.vendor = machine, Vendor(machine.design.vendor)
        self.is_paused = self.is_closed = False  # For a person's work, and for our own reset.
        self._named = {}  # By address, the devices that have said who they are.
        self._session, self._openings, self._streak = None, 0, 0
        self._all_stalled_since = None
        self._outline, self._answers = None, {}  # By card, while the machine is as it was.

    def look(self):
        machine, self._streak = self.machine, self._streak + 1
        functions = tuple(
            PciFunction(self.vendor, f"{card.slot}.0", self._bound_to(card))
            for card in machine.cards
            if card.is_on_the_bus
        )
        samples, report = self._samples()
        partitioned = machine.design.topology == "partitioned"
        report = replace(report, openings=self._openings, partitioned_fabric=partitioned)
        return samples, BusScan(functions, machine.uptime), {self.vendor: report}

    def _bound_to(self, card):
        if card.in_a_vm:
            return "vfio-pci"
        if card.unbound or self.machine.driver == "unloaded":
            return ""
        return "nvidia" if self.vendor is Vendor.NVIDIA else "hycu"

    def _samples(self):
        machine = self.machine
        listed = [card for card in machine.order if card.is_listed]
        if refusal := self._refusal(listed):
            self._session = self._all_stalled_since = None
            return self._unlisted(set(), SampleStatus.UNWATCHED), refusal
        if (outline := machine.outline) != self._outline:
            self._outline, self._answers = outline, {}
        report = DriverReport(DriverState.OPEN, listed=len(listed))
        is_opening = self._session != (machine.loads, len(listed))
        if is_opening:
            self._session, self._openings = (machine.loads, len(listed)), self._openings + 1
        samples = [self._sample(index, card) for index, card in enumerate(listed)]
        if is_opening and len(samples) > 1:  # Devices do not all speak at once.
            first = samples[self._streak % len(samples)]
            return [first, *self._unlisted({first.device.pci}, SampleStatus.UNWATCHED)], report
        if all(sample.status is SampleStatus.STALLED for sample in samples):
            self._all_stalled_since = self._all_stalled_since or machine.uptime
            waited = machine.uptime - self._all_stalled_since
            report = replace(report, hung=waited >= 2 * HANG_TIMEOUT)
        else:
            self._all_stalled_since = None
        addresses = {sample.device.pci for sample in samples}
        status = SampleStatus.UNWATCHED if "" in addresses else SampleStatus.MISSING
        return samples + self._unlisted(addresses, status), report

    def _refusal(self, listed):
        driver = self.machine.driver
        if self._streak == 1:  # The kernel log is read before the library has opened.
            return DriverReport(DriverState.OPENING)
        if self.is_paused or self.is_closed:
            return DriverReport(DriverState.PAUSED)
        if driver in ("unloaded", "denied"):
            code = NO_PERMISSION if driver == "denied" else NOT_LOADED[self.vendor]
            return DriverReport(DriverState.REFUSING, code)
        return None if listed else DriverReport(DriverState.EMPTY)

    def _unlisted(self, addresses, status):
        rest = [device for address, device in self._named.items() if address not in addresses]
        return [Sample(device, BLANK, status) for device in rest]

    def _sample(self, index, card):
        machine, address = self.machine, f"{card.slot}.0"
        status, code = self._answer_of(card)
        if status is not SampleStatus.ANSWERING:
            device = self._named.get(address) or Device(self.vendor, index)
            return Sample(replace(device, index=index), BLANK, status, self._streak, code)
        if card not in self._answers:
            values = BLANK[:]
            for name, value in machine.readings(card).items():
                values[_slot(name)] = value
            self._answers[card] = self._device(index, card), values
        device, values = self._answers[card]
        self._named[address] = device
        return Sample(device, values, status, self._streak, read_at=machine.uptime)

    def _answer_of(self, card):
        if card.hung or self.machine.driver == "hung":
            return SampleStatus.STALLED, 0
        if card.fell and self.vendor is Vendor.HYGON:
            return SampleStatus.VANISHED, 2
        if card.fell:
            return (SampleStatus.ERRORING, 999) if card.fell == "error" else (SampleStatus.LOST, 15)
        if card.wants_reset and not (self.machine.new_driver or card.uncorrected):
            return SampleStatus.ERRORING, 16
        return SampleStatus.ANSWERING, 0

    def _device(self, index, card):
        machine, design = self.machine, self.machine.design
        links = 0 if design.topology == "none" else LINKS
        ends = (
            [machine.far_end(card, link) for link in range(links)] if design.tells_link_ends else []
        )
        return Device(
            self.vendor,
            index,
            machine.uuid_of(card),
            "A100 PCIe" if design.topology == "pairs" else "A100",
            f"{card.slot}.0",
            card.serial if design.identity == "unique" else "",
            driver=str(machine.version),
            links=links,
            link_ends=tuple(map(_slot_at, ends)),
        )

    def place(self, sample, address):
        known = self._named.setdefault(address, replace(sample.device, pci=address))
        sample.device = replace(known, index=sample.device.index)

    def forget_missing(self, samples, but):
        for sample in samples:
            if sample.status is SampleStatus.MISSING and sample.device.key not in but:
                self._named.pop(sample.device.pci, None)
