"""What Prometheus has kept: who held which device, the faults and Xids, and when it saw nothing."""

import math
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise

from msgspec.structs import replace

from gpuward.cli.fleet.job import pod_names, wording
from gpuward.cli.fleet.job.facts import Gap, Hold, Sighting
from gpuward.cli.fleet.job.timelines import Stretch, Timelines
from gpuward.cli.fleet.prometheus.client import Prometheus
from gpuward.cli.fleet.prometheus.labels import Labels, incident_of, pod_of
from gpuward.cli.fleet.prometheus.past import Past
from gpuward.cli.fleet.prometheus.promql import any_of, duration, escaped, string
from gpuward.cli.fleet.prometheus.scrape_jobs import keep_to_the_agents
from gpuward.cli.fleet.spans import HOUR, Span, joined
from gpuward.model.faults import Severity
from gpuward.model.vendors import Vendor
from gpuward.util.errors import InputError

AWAY = "its agent was away, or Prometheus has a gap"
NO_KUBELET = "its agent could not ask the kubelet who holds the devices"
# A series, the value at which the agent is partly blind, and what that means.
BLIND_SPOTS = (
    ("gpuward_kernel_log_up", 0, "its agent could not read the kernel log"),
    ("gpuward_kubelet_up", 0, NO_KUBELET),
)


def _grouped(stretches: Iterable[Stretch], *labels: str) -> Iterable[list[Stretch]]:
    """By card, node and these labels. Others change with the agent's pod, or a lost card."""
    groups: dict[tuple[str, ...], list[Stretch]] = {}
    for stretch in stretches:
        card = stretch.labels.get("uuid") or stretch.labels.get("gpu") or stretch.labels.get("pci")
        key = (card or "", *(stretch.labels.get(name, "") for name in ("node", *labels)))
        groups.setdefault(key, []).append(stretch)
    return groups.values()


def _sighting(labels: Labels, reason: str, when: Span) -> Sighting:
    severity = labels.get("severity")
    return Sighting(
        node=labels.get("node", ""),
        reason=reason,
        when=when,
        severity=next((known for known in Severity if known == severity), None),
        uuid=labels.get("uuid", ""),
        gpu=labels.get("gpu", ""),
        serial=labels.get("serial", ""),
        vendor=labels.get("vendor", ""),
        slot=labels.get("device") or labels.get("pci", ""),
        component=labels.get("component", ""),
        incident=labels.get("incident", ""),
        is_common="common" in labels,
        is_drill="drill" in labels,
    )


class History:
    """The series of one namespace's pods, and of the nodes that they ran on."""

    def __init__(self, prometheus: Prometheus, namespace: str, matchers: Sequence[str]) -> None:
        self.prometheus, self._namespace = prometheus, namespace
        self._matchers = list(matchers)  # Every selector gets them.
        self.doubts: list[str] = []  # About whose series were read.
        self.timelines = Timelines(prometheus)
        self.now = prometheus.now()
        self._scraped: dict[str, list[Span]] = {}
        self._read_since: dict[str, float] = {}
        self._blind: list[Gap] = []

    def _matching(self, *matchers: str) -> str:
        return ", ".join([*matchers, *self._matchers])

    def on(self, nodes: Iterable[str]) -> str:
        """The matchers for the series of these nodes' agents."""
        return self._matching(f"node=~{any_of(nodes)}")

    def _of_pods(self, metric: str, matcher: str) -> str:
        matchers = self._matching(f"workload_namespace={string(self._namespace)}", matcher)
        return f"gpuward_{metric}{{{matchers}}}"

    def allocations_of(self, pods: Iterable[str]) -> str:
        return self._of_pods("allocation_info", f"workload_pod=~{any_of(pods)}")

    def latest(self, selector: str, span: Span) -> list[tuple[Labels, float]]:
        """The last value of each series that had one in that time."""
        query = f"last_over_time({selector}[{duration(span.seconds)}])"
        return list(self.prometheus.instant(query, span.end))

    def pods_like(self, job: str, span: Span) -> set[str]:
        """All that held a device and whose names begin as this job's would."""
        selector = self._of_pods(
            "allocation_info", f"workload_pod=~{string(escaped(pod_names.prefix_of(job)) + '.*')}"
        )
        within = f"{selector}[{duration(span.seconds)}]"
        query = f"count by (workload_pod) (last_over_time({within}))"
        return {labels["workload_pod"] for labels, _ in self.prometheus.instant(query, span.end)}

    def pods_hit(self, pods: set[str], span: Span) -> set[str]:
        """Those that an incident names, or whose card had failed, at some time in the span."""
        within = duration(span.seconds)
        faults = self._matching('severity="failed"', 'drill=""')
        named, held, failed = (
            f"last_over_time({selector}[{within}])"
            for selector in (
                self._of_pods("incident_workload_info", f"workload_pod=~{any_of(pods)}"),
                self.allocations_of(pods),
                f"gpuward_fault_active{{{faults}}}",
            )
        )
        found = self.prometheus.instant(
            f"{named} or ({held} and on (node, uuid) {failed})", span.end
        )
        return {labels["workload_pod"] for labels, _ in found}

    def holds(self, pods: Iterable[str], span: Span) -> list[Hold]:
        """What the pods held. It calls `watch` for their nodes, so that no gap splits a hold."""
        stretches = self.timelines.read(self.allocations_of(pods), span)
        if not stretches:
            return []
        clusters = sorted({stretch.labels.get("cluster", "") for stretch in stretches} - {""})
        if len(clusters) > 1:
            raise InputError(
                f"the clusters {wording.listed(clusters)} have each run such a job; "
                "choose with --label cluster=NAME"
            )
        nodes = {stretch.labels.get("node", "") for stretch in stretches}
        self.watch(nodes, Span(stretches[0].span.start, span.end))
        holds = []
        for group in _grouped(stretches, "workload_pod"):
            labels = group[0].labels
            for held in self._lasting(group):
                holds.append(
                    Hold(
                        pod=labels["workload_pod"],
                        node=labels.get("node", ""),
                        span=held,
                        uuid=labels.get("uuid", ""),
                        gpu=labels.get("gpu", ""),
                        is_open=self.now - held.end <= self.timelines.longest_pause,
                    )
                )
        return holds

    # When the nodes were watched.

    def watch(self, nodes: Iterable[str], span: Span) -> None:
        """Reads when these nodes were scraped, unless that is known already."""
        nodes = {node for node in nodes if span.start < self._read_since.get(node, math.inf)}
        if not nodes:
            return
        self._read_since |= dict.fromkeys(nodes, span.start)
        self._blind = [gap for gap in self._blind if gap.node not in nodes]
        span = self.around(span)
        self._keep_to_the_agents(nodes, span)
        here = f"{{{self.on(nodes)}}}"
        spans: dict[str, list[Span]] = {node: [] for node in nodes}
        for stretch in self.timelines.read(f"gpuward_build_info{here}", span):
            spans[stretch.labels["node"]].append(stretch.span)
        for node, its in spans.items():
            self._scraped[node] = joined(its, self.timelines.longest_pause)
        for name, bad, why in BLIND_SPOTS:
            stretches = self.timelines.read(name + here, span)
            self._blind += [
                Gap(one.labels["node"], one.span, why) for one in stretches if one.value == bad
            ]

    def _keep_to_the_agents(self, nodes: set[str], span: Span) -> None:
        """The stand-in for dcgm-exporter has faults and blind spots that are not the agent's."""
        past = Past(self.prometheus, span, self._matchers)
        doubts = keep_to_the_agents(past, f"node=~{any_of(nodes)}")
        self.doubts += [doubt.message for doubt in doubts]
        self._matchers = past.matchers

    def scraped_part(self, nodes: Iterable[str], span: Span) -> Span:
        """From the first scrape of any of these nodes in that time, to the last."""
        seen = [one for node in nodes for one in self._scraped[node] if one.overlaps(span)]
        if not seen:
            return span
        return Span(max(span.start, min(seen).start), min(span.end, max(one.end for one in seen)))

    def around(self, span: Span) -> Span:
        """With enough before it to tell what is new, and after it for an agent to come back."""
        return Span(span.start - HOUR, min(span.end + HOUR, self.now))

    def _unscraped(self, node: str) -> list[Span]:
        edges = [Span(-math.inf, -math.inf), *self._scraped[node], Span(self.now, self.now)]
        between = (Span(before.end, after.start) for before, after in pairwise(edges))
        return [span for span in between if span.end - span.start > self.timelines.longest_pause]

    def _lasting(self, group: list[Stretch]) -> list[Span]:
        """When something was there. It is taken to have stayed through a time that was not seen."""
        node, pause = group[0].labels.get("node", ""), self.timelines.longest_pause
        blind = [gap.span for gap in self._blind if gap.node == node and gap.why == NO_KUBELET]
        unseen = joined([*self._unscraped(node), *blind], pause)
        found: list[Span] = []
        for span in joined((stretch.span for stretch in group), pause):
            if found and any(
                gap.start - pause <= found[-1].end and span.start <= gap.end + pause
                for gap in unseen
            ):
                found[-1] = Span(found[-1].start, span.end)
            else:
                found.append(span)
        return found

    def _since_last_scrape(self, node: str, time: float) -> Span:
        """When something happened that first showed in the scrape at `time`."""
        interval = self.timelines.interval
        for gap in self._unscraped(node):
            if abs(gap.end - time) < interval / 2:
                return Span(gap.start, time)
        return Span(time - interval, time)

    def gaps(self, holds: list[Hold], span: Span) -> Iterator[Gap]:
        """All gaps on the holds' nodes around that time, whether or not they touch a hold."""
        nodes = {hold.node for hold in holds}
        for node in sorted(nodes):
            yield from (Gap(node, unseen, AWAY) for unseen in self._unscraped(node))
        blind = [gap for gap in self._blind if gap.node in nodes]
        cards = any_of(hold.uuid for hold in holds if hold.uuid)
        selector = f'gpuward_device_health{{state="unknown", uuid=~{cards}, {self.on(nodes)}}}'
        for labels, unknown, value in self.timelines.read(selector, self.around(span)):
            if value:
                blind.append(Gap(labels.get("node", ""), unknown, "its agent could not see a card"))
        pause = self.timelines.longest_pause
        # An agent that has just started is blind for a moment, and then catches up.
        yield from (gap for gap in blind if gap.span.end - gap.span.start > pause)

    # What happened on them.

    def sightings(self, nodes: Iterable[str], span: Span) -> Iterator[Sighting]:
        here, span = f"{{{self.on(nodes)}}}", self.around(span)
        yield from self._incidents(here, span)
        for name in ("gpuward_fault_active", "gpuward_fault_silenced"):
            stretches = self.timelines.read(name + here, span)
            for group in _grouped(stretches, "reason", "severity", "component", "drill"):
                labels = group[0].labels
                for stood in self._lasting(group):
                    when = self._since_last_scrape(labels["node"], stood.start)
                    if stood.start - span.start <= self.timelines.longest_pause:
                        when = Span(-math.inf, stood.start)
                    seen = _sighting(labels, labels.get("reason", ""), when)
                    yield replace(seen, stood_until=stood.end, is_silenced="silenced" in name)
        stretches = self.timelines.read(f"gpuward_xid_errors_total{here}", span)
        for group in _grouped(stretches, "xid"):
            yield from self._rises(group, span)

    def _incidents(self, here: str, span: Span) -> Iterator[Sighting]:
        pods: dict[tuple[str, str], set[str]] = {}
        for labels, _ in self.latest(f"gpuward_incident_workload_info{here}", span):
            pods.setdefault(incident_of(labels), set()).add(pod_of(labels))

        def by_incident(name: str) -> dict[tuple[str, str], list[Stretch]]:
            found: dict[tuple[str, str], list[Stretch]] = {}
            for stretch in self.timelines.read(name + here, span):
                found.setdefault(incident_of(stretch.labels), []).append(stretch)
            return found

        words = by_incident("gpuward_incident_evidence_info")
        for key, stretches in by_incident("gpuward_incident_info").items():
            # An incident keeps its start when a graver fault joins it, which may be days later.
            for phase in _grouped(stretches, "reason", "severity"):
                first, last = phase[0], max(phase, key=lambda one: one.span.end)
                when = Span(first.value, first.value)
                if first is not stretches[0]:
                    when = self._since_last_scrape(key[0], first.span.start)
                texts = [one.labels for one in words.get(key, ()) if one.span.overlaps(last.span)]
                said = texts[-1] if texts else {}
                yield replace(
                    _sighting(last.labels, last.labels.get("reason", ""), when),
                    summary=said.get("summary", ""),
                    evidence=said.get("evidence", ""),
                    pods=frozenset(pods.get(key, ())),
                )

    def _rises(self, group: list[Stretch], span: Span) -> Iterator[Sighting]:
        """A code's count appears at 1, and goes at a reboot, so `increase()` would miss most."""
        pause = self.timelines.longest_pause
        before: Stretch | None = None
        for stretch in group:
            labels, first = stretch.labels, stretch.span.start
            when = self._since_last_scrape(labels["node"], first)
            if before is None:
                # What was counted before Prometheus first saw the node may be of any age.
                is_new = when.start > -math.inf and first - span.start > pause
            else:
                was_seen_without = when.start - before.span.end > pause
                is_new = stretch.value != before.value or was_seen_without
            before = stretch
            if is_new and stretch.value:
                prefix = "dcu-xid" if labels.get("vendor") == Vendor.HYGON else "xid"
                yield _sighting(labels, f"{prefix}-{labels.get('xid')}", when)

    def cards(self, nodes: Iterable[str], span: Span) -> dict[str, Labels]:
        """The labels of `device_info`, by UUID."""
        found = self.latest(f"gpuward_device_info{{{self.on(nodes)}}}", self.around(span))
        return {labels["uuid"]: labels for labels, _ in found if "uuid" in labels}

    def holders(self, sighting: Sighting) -> set[str]:
        """NAMESPACE/NAME of all the pods that held its card at the time."""
        card = f"{self.on([sighting.node])}, uuid={string(sighting.uuid)}"
        span = Span(sighting.time - self.timelines.interval * 1.5, sighting.time)
        found = self.latest(f"gpuward_allocation_info{{{card}}}", span)
        return {pod_of(labels) for labels, _ in found}
