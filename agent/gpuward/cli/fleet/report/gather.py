"""Makes the report, stage by stage."""

from collections.abc import Callable, Sequence

from msgspec.structs import replace

from gpuward.cli.fleet.cards.overview import CardOverview
from gpuward.cli.fleet.prometheus.client import Prometheus
from gpuward.cli.fleet.prometheus.past import Past
from gpuward.cli.fleet.prometheus.progress import Progress
from gpuward.cli.fleet.prometheus.scrape_jobs import keep_to_the_agents
from gpuward.cli.fleet.report import figures, gaps, losses, returns
from gpuward.cli.fleet.report.coverage import Coverage, read_coverage
from gpuward.cli.fleet.report.idleness import read_idle
from gpuward.cli.fleet.report.incidents import describe, read_traces
from gpuward.cli.fleet.report.model import Gap, GapKind, Incident, Report
from gpuward.cli.fleet.spans import Span
from gpuward.util.errors import UserError

STAGES = 5


def gather(
    prometheus: Prometheus,
    window: Span,
    now: float,
    matchers: Sequence[str],
    read_records: Callable[[], CardOverview],
) -> Report:
    """`read_records` may raise UserError. The report then does without them, and says so."""
    progress = Progress(STAGES)
    try:
        report = _from_prometheus(Past(prometheus, window, matchers, progress), now)
        progress.begin("the cards' records")
        report = _with_records(report, read_records)
    finally:
        progress.end()
    warnings = [Gap(GapKind.WARNING, f"Prometheus warns: {one}") for one in prometheus.warnings]
    return replace(report, gaps=report.gaps + warnings)


def _from_prometheus(past: Past, now: float) -> Report:
    window = past.window
    past.progress.begin("when each node was scraped")
    found_gaps = [Gap(GapKind.SEVERAL_SOURCES, *doubt) for doubt in keep_to_the_agents(past)]
    coverage = read_coverage(past)
    found_gaps += gaps.of_the_fleet(past, coverage)
    report = Report(
        start=window.start, end=window.end, prometheus=past.prometheus.where, gaps=found_gaps
    )
    if not coverage.scraped:
        return report

    past.progress.begin("incidents")
    traces = read_traces(past, now)
    described = describe(past, traces)
    found_gaps += gaps.of_missed_incidents(past, coverage, traces)

    past.progress.begin("quarantines")
    failures = losses.failures_of(described, window)
    losses.add_losses(past, coverage, failures)
    incidents = [one for one in described.values() if _bears_on(one, window)]
    found_gaps += gaps.of_nodes(coverage, failures)
    found_gaps += gaps.of_targets(past, coverage)
    found_gaps += gaps.of_incidents(incidents)

    past.progress.begin("the devices' use")
    down = {one.incident.node for one in failures if one.incident.repaired_at is None}
    idle, unmeasured = read_idle(past, coverage, down)
    report = replace(
        report,
        nodes=len(coverage.scraped),
        devices=sum(coverage.devices.values()) or None,
        idle=idle,
        periods=figures.periods(incidents, coverage, window),
        gaps=found_gaps + unmeasured,
    )
    if not (incidents or coverage.any_counted):
        return report
    cards = returns.from_incidents(past, incidents)
    return replace(_with_figures(report, incidents, coverage, window), cards_to_return=cards)


def _bears_on(incident: Incident, window: Span) -> bool:
    """An agent goes on showing an incident for a while after its end."""
    has_stood = incident.end is None or incident.end >= window.start
    return has_stood or incident.device_hours_lost != 0


def _with_figures(
    report: Report, incidents: list[Incident], coverage: Coverage, window: Span
) -> Report:
    return replace(
        report,
        totals=figures.totals(incidents, coverage, window),
        causes=figures.causes(incidents, window),
        repeat_cards=figures.repeat_cards(incidents, window),
        repeat_nodes=figures.repeat_nodes(incidents, window),
        incidents=incidents,
    )


def _with_records(report: Report, read_records: Callable[[], CardOverview]) -> Report:
    try:
        records = read_records()
    except UserError as error:
        message = f"Cards condemned earlier may be missing, as their records were not read: {error}"
        return replace(report, gaps=[*report.gaps, Gap(GapKind.RECORDS_UNREAD, message)])
    cards = returns.with_records(report.cards_to_return or [], records)
    # Agents that are too old to count incidents write no records either.
    return (
        replace(report, cards_to_return=cards) if cards or report.incidents is not None else report
    )
