"""The report in words and tables. The terminal and the HTML page show the same ones."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from gpuward.cli.fleet.report.model import Incident, Report, State, Totals
from gpuward.cli.fleet.report.words import UNKNOWN, amount, length, moment
from gpuward.cli.phrases import counted, some_of

NUMBERS = ("Incidents", "Failures", "Device-hours lost", "Cards", "Devices", "Device-hours")


class Section(NamedTuple):
    """One table. `rows` is None if they are unknown."""

    title: str
    columns: Sequence[str]
    rows: list[Sequence[str]] | None

    @property
    def instead(self) -> str:
        """What stands in place of a table with no rows."""
        return UNKNOWN if self.rows is None else "none seen"


class Headline(NamedTuple):
    """One figure of the whole fleet."""

    name: str
    figure: str
    detail: str = ""


def window_of(report: Report) -> str:
    seconds = report.end - report.start
    return f"{moment(report.start)} to {moment(report.end)} UTC ({length(seconds)})"


def fleet_of(report: Report) -> str:
    if report.nodes is None:
        return f"No agent found in {report.prometheus}"
    devices = f", {counted(report.devices, 'device')}" if report.devices else ""
    return f"{counted(report.nodes, 'node')}{devices}, from {report.prometheus}"


def headlines(report: Report) -> Iterator[Headline]:
    totals, idle = report.totals, report.idle
    if totals.incidents is None:
        yield from (
            Headline(name, UNKNOWN) for name in ("Failures", "Between", "To repair", "Lost")
        )
    else:
        yield from (_failures(totals), _between(totals), _to_repair(totals), _lost(totals))
    cards = report.cards_to_return
    yield Headline("To return", UNKNOWN if cards is None else counted(len(cards), "card"))
    unused = idle.unused_devices
    yield Headline(
        "Held idle",
        _device_hours(idle.held_device_hours),
        "" if unused is None else f"{counted(len(unused), 'device')} did no work at all",
    )


def _device_hours(hours: float | None) -> str:
    return UNKNOWN if hours is None else f"{amount(hours)} device-hours"


def _failures(totals: Totals) -> Headline:
    parts = [f"{counted(totals.incidents or 0, 'incident')} in all"]
    if totals.carried_over:
        parts.append(f"{totals.carried_over} more from before")
    if totals.still_open:
        parts.append(f"{totals.still_open} still open")
    return Headline("Failures", amount(totals.failures), ", ".join(parts))


def _between(totals: Totals) -> Headline:
    if not totals.failures:
        return Headline(
            "Between", "no failure", f"{_device_hours(totals.device_hours_watched)} watched"
        )
    each = (
        f"one failure in {amount(totals.node_hours_between_failures)} node-hours, "
        f"or {amount(totals.device_hours_between_failures)} device-hours"
    )
    return Headline("Between", length(totals.seconds_between_failures), each)


def _to_repair(totals: Totals) -> Headline:
    if not totals.repairs:
        return Headline("To repair", "no repair")
    detail = (
        f"the median of {totals.repairs}; mean {length(totals.mean_repair_seconds)}, "
        f"longest {length(totals.longest_repair_seconds)}"
    )
    return Headline("To repair", length(totals.median_repair_seconds), detail)


def _lost(totals: Totals) -> Headline:
    lost, watched = totals.device_hours_lost, totals.device_hours_watched
    return Headline(
        "Lost", _device_hours(lost), f"{amount(watched)} were watched" if watched else ""
    )


def sections(report: Report) -> Iterator[Section]:
    yield _causes(report)
    yield _cards_to_return(report)
    yield from _repeat_offenders(report)
    yield from _idle(report)
    yield _incidents(report)


def _section(
    title: str, columns: Sequence[str], source: object, rows: list[Sequence[str]]
) -> Section:
    return Section(title, columns, None if source is None else rows)


def _causes(report: Report) -> Section:
    columns = ("Cause", "Class", "Incidents", "Failures", "Device-hours lost", "Median repair")
    rows: list[Sequence[str]] = [
        (
            cause.reason,
            cause.kind,
            amount(cause.incidents),
            amount(cause.failures),
            amount(cause.device_hours_lost),
            "-" if cause.median_repair_seconds is None else length(cause.median_repair_seconds),
        )
        for cause in report.causes or ()
    ]
    return _section("Incidents by cause", columns, report.causes, rows)


def _cards_to_return(report: Report) -> Section:
    columns = ("Serial", "Reason", "Condemned", "On", "Now in", "UUID")
    rows: list[Sequence[str]] = [
        (
            card.serial or "-",
            card.reason,
            moment(card.since),
            card.condemned_on,
            card.now_in or "-",
            card.uuid or "-",
        )
        for card in report.cards_to_return or ()
    ]
    return _section("Cards to return", columns, report.cards_to_return, rows)


def _repeat_offenders(report: Report) -> Iterator[Section]:
    rows: list[Sequence[str]] = [
        (
            card.serial or "-",
            amount(card.failures),
            some_of(card.nodes),
            some_of(card.reasons),
            card.uuid,
        )
        for card in report.repeat_cards or ()
    ]
    columns = ("Serial", "Failures", "Nodes", "Causes", "UUID")
    yield _section("Cards that failed again", columns, report.repeat_cards, rows)
    rows = [
        (
            one.node,
            amount(one.failures),
            amount(one.cards),
            some_of(one.reasons),
            "suspect the node" if one.is_suspect else "-",
        )
        for one in report.repeat_nodes or ()
    ]
    columns = ("Node", "Failures", "Cards", "Causes", "Note")
    yield _section("Nodes that failed again", columns, report.repeat_nodes, rows)


def _idle(report: Report) -> Iterator[Section]:
    idle = report.idle
    rows: list[Sequence[str]] = [
        (
            f"{pod.namespace}/{pod.pod}",
            amount(pod.devices),
            amount(pod.device_hours),
            some_of(pod.nodes),
        )
        for pod in idle.pods or ()
    ]
    yield _section("Held but idle", ("Pod", "Devices", "Device-hours", "Nodes"), idle.pods, rows)
    by_node: dict[str, list[str]] = {}
    for device in idle.unused_devices or ():
        by_node.setdefault(device.node, []).append(device.gpu)
    most_first = sorted(by_node.items(), key=lambda pair: -len(pair[1]))
    rows = [(node, amount(len(indexes)), ", ".join(indexes)) for node, indexes in most_first]
    yield _section("Never used", ("Node", "Devices", "Indexes"), idle.unused_devices, rows)


def lasted(incident: Incident) -> str:
    if incident.end is not None:
        return length(incident.end - incident.start)
    return "still open" if incident.state is State.OPEN else UNKNOWN


def _incidents(report: Report) -> Section:
    """The latest come first, after those that have not ended."""
    columns = (
        "Began",
        "Node",
        "Cause",
        "Severity",
        "Lasted",
        "Device-hours lost",
        "Card or part",
        "Pods",
    )
    ordered = sorted(report.incidents or (), key=lambda one: (one.state is State.ENDED, -one.start))
    rows: list[Sequence[str]] = [
        (
            moment(one.start),
            one.node,
            one.reason,
            one.severity,
            lasted(one),
            amount(one.device_hours_lost),
            one.serial or one.device or "-",
            some_of(one.pods, 2) or "-",
        )
        for one in ordered
    ]
    return _section("Every incident", columns, report.incidents, rows)
