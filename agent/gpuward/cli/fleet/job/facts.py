"""What is known about a job, wherever it was read. All times are seconds since 1970."""

from collections.abc import Iterable

from msgspec import Struct
from msgspec.structs import replace

from gpuward.cli.fleet.spans import Span
from gpuward.model.faults import Severity

# How far the clocks of a node, the API server and Prometheus may differ, with rounding to seconds.
CLOCK_SLACK = 2.0
# A sighting is compared with only so many before it: an Xid can come at every scrape for weeks.
MOST_COMPARED = 64


class Hold(Struct, frozen=True, kw_only=True):
    """A pod's stay on a node, with one of its devices if those are known."""

    pod: str
    node: str
    span: Span
    uuid: str = ""
    gpu: str = ""  # The device's index.
    pod_uid: str = ""  # Only while the pod exists.
    owner: str = ""  # Holds that share this are one run, however far apart they are.
    wants_devices: bool = True  # False for a pod such as a launcher.
    is_open: bool = False  # It has not ended.

    @property
    def has_card(self) -> bool:
        return bool(self.uuid or self.gpu)


class Sighting(Struct, frozen=True, kw_only=True):
    """A fault, or an Xid that raised none, as one source shows it."""

    node: str
    reason: str
    # An agent's own time is exact. Of a series, we only know between which two scrapes it came.
    when: Span
    severity: Severity | None = None  # None for an Xid's count, which does not tell.
    uuid: str = ""
    gpu: str = ""
    serial: str = ""
    vendor: str = ""
    slot: str = ""  # The PCI address, of a card or of an NVSwitch.
    component: str = ""
    incident: str = ""
    summary: str = ""
    evidence: str = ""
    pods: frozenset[str] | None = None  # NAMESPACE/NAME of those that the agent says it hit.
    told: frozenset[str] = frozenset()  # Those that have the agent's Event about it.
    stood_until: float = 0.0  # When the fault was last seen active.
    is_common: bool = False  # Several cards fell off the bus together.
    is_drill: bool = False
    is_silenced: bool = False

    @property
    def time(self) -> float:
        return self.when.end

    @property
    def is_exact(self) -> bool:
        return self.when.start == self.when.end

    @property
    def is_on_a_card(self) -> bool:
        is_a_switch = self.reason.startswith("sxid-")
        return bool(self.uuid or self.gpu or self.slot) and not (self.component or is_a_switch)

    def is_on(self, other: "Hold | Sighting") -> bool:
        """Whether both name one card. An index is only trusted where a UUID is missing."""
        if self.uuid and other.uuid:
            return self.uuid == other.uuid
        if self.slot and isinstance(other, Sighting) and other.slot:
            return self.slot == other.slot
        return bool(self.gpu) and self.gpu == other.gpu


class Gap(Struct, frozen=True):
    """A time in which a fault on a node could have gone unseen."""

    node: str
    span: Span
    why: str


def merged(sightings: Iterable[Sighting]) -> list[Sighting]:
    """One for each thing that happened, with all that the sources know of it. Oldest first."""
    groups: dict[tuple[str, str, bool], list[Sighting]] = {}
    for new in sorted(sightings, key=lambda one: one.time):
        group = groups.setdefault((new.node, new.reason, new.is_drill), [])
        for position in reversed(range(max(len(group) - MOST_COMPARED, 0), len(group))):
            old = group[position]
            if _are_the_same(old, new):
                is_better = new.is_exact and not old.is_exact
                group[position] = _combined(new, old) if is_better else _combined(old, new)
                break
        else:
            group.append(new)
    return sorted((one for group in groups.values() for one in group), key=lambda one: one.time)


def _are_the_same(old: Sighting, new: Sighting) -> bool:
    if not old.when.widened(CLOCK_SLACK).overlaps(new.when):
        return False
    if old.is_on_a_card and new.is_on_a_card:
        return old.is_on(new)
    # The sources call a component by different names: its id, or its title.
    return not (old.is_on_a_card or new.is_on_a_card)


def _combined(old: Sighting, new: Sighting) -> Sighting:
    texts = ("uuid", "gpu", "serial", "vendor", "slot", "component", "incident", "summary")
    filled = {
        name: getattr(old, name) or getattr(new, name)
        for name in (*texts, "evidence", "severity", "is_common", "is_silenced")
    }
    if new.severity is Severity.FAILED:
        filled["severity"] = new.severity
    pods = old.pods if new.pods is None else new.pods | (old.pods or frozenset())
    until = max(old.stood_until, new.stood_until)
    return replace(old, **filled, pods=pods, told=old.told | new.told, stood_until=until)
