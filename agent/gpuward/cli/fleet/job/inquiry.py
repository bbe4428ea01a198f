"""Asks the API server and Prometheus about a job, and goes on without either."""

import contextlib
import time
from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from gpuward.cli.client.api_objects import pods_path
from gpuward.cli.fleet.job import from_api, pod_names, records, runs, speeds, wording
from gpuward.cli.fleet.job.answer import Answer, Unseen
from gpuward.cli.fleet.job.facts import Gap, Hold, Sighting, merged
from gpuward.cli.fleet.job.from_prometheus import History
from gpuward.cli.fleet.job.judge import FALLOUT_SECONDS, Judge, Role, Weighed
from gpuward.cli.fleet.job.runs import Run
from gpuward.cli.fleet.prometheus.client import Prometheus, PrometheusError
from gpuward.cli.fleet.prometheus.labels import Labels
from gpuward.cli.fleet.spans import DAY, Span
from gpuward.cluster import names, pod_events
from gpuward.cluster.api import Api
from gpuward.cluster.api_types import NOT_FOUND, ApiError, Json
from gpuward.health.catalogue import Catalogue
from gpuward.util.errors import InputError, UserError

SEARCHED_DAYS = 15  # What Prometheus keeps unless told otherwise.
MOST_NODES_ONE_BY_ONE = 16
SETTLING_SECONDS = 60.0
TOO_SOON = "the error is new, and some faults, as of the network, show only after a minute"
NO_PROMETHEUS = (
    "no --prometheus was given, so only active faults and the Events of about the last hour were "
    "read, and no speeds"
)


class Inquiry:
    """One question about one job. `unseen` collects what could not be read, and why."""

    def __init__(
        self,
        namespace: str,
        api: Api | None,
        prometheus: Prometheus | None,
        matchers: Sequence[str],
        unseen: list[Unseen],
    ) -> None:
        self._namespace, self._unseen = namespace, unseen
        self.api = api  # It becomes None if the server does not answer.
        self._history: History | None = None
        if prometheus is None:
            unseen.append(Unseen(why=NO_PROMETHEUS))
        else:
            with self._unless_prometheus_fails():
                self._history = History(prometheus, namespace, matchers)
        self._now = self._history.now if self._history else time.time()
        self._pods = {
            pod["metadata"]["name"]: pod
            for pod in self._list(pods_path(namespace), {}, "the job's pods")
        }
        self._from_events = list(self._read_events())
        # Once `answer` has run, these are what `telling` needs.
        self.run = Run([])
        self.told: frozenset[str] = frozenset()

    @contextlib.contextmanager
    def _unless_prometheus_fails(self) -> Iterator[None]:
        """If Prometheus fails, the rest of the block is skipped, and it is asked no more."""
        try:
            yield
        except PrometheusError as error:
            self._history = None
            self._unseen.append(Unseen(why=str(error)))

    def _note(self, error: ApiError, what: str) -> None:
        if error.affects_every_request:
            self.api, what = None, "pods, Nodes or Events"
        self._unseen.append(Unseen(why=f"could not read {what}: {error}"))

    def _list(self, path: str, query: dict[str, str], what: str) -> list[Json]:
        try:
            return list(self.api.list(path, query)) if self.api else []
        except ApiError as error:
            self._note(error, what)
            return []

    @property
    def _interval(self) -> float:
        return self._history.timelines.interval if self._history else 0.0

    def _read_events(self) -> Iterator[Sighting]:
        ours = f"source={names.COMPONENT},involvedObject.kind="
        path = pod_events.path_in(self._namespace)
        for event in self._list(path, {"fieldSelector": f"{ours}Pod"}, "the pods' Events"):
            seen, about = records.in_pod_event(event), event["involvedObject"]
            pod = self._pods.get(about.get("name"))
            is_this_pod = pod and pod["metadata"]["uid"] == about.get("uid")
            # Admission cannot keep an agent from reporting on another node's pod.
            if seen and not (pod and is_this_pod and pod["spec"].get("nodeName") != seen.node):
                yield seen
        query = {"fieldSelector": f"{ours}Node"}
        events = self._list(names.EVENTS_PATH, query, "the Nodes' Events")
        yield from filter(None, map(records.in_node_event, events))

    def _read_nodes(self, wanted: list[str] | None) -> list[Json]:
        """With None, all that have an agent."""
        if wanted is None or len(wanted) > MOST_NODES_ONE_BY_ONE:
            query = {"labelSelector": names.HEALTH_LABEL, **names.FROM_CACHE}
            nodes = self._list(names.NODES_PATH, query, "the Nodes")
            return [node for node in nodes if not wanted or node["metadata"]["name"] in wanted]
        nodes = []
        for name in wanted:
            try:
                nodes += [self.api.get(names.node_path(name))] if self.api else []
            except ApiError as error:
                if error.status != NOT_FOUND:
                    self._note(error, "the Nodes")
                    break
        return nodes

    # Finding the job.

    def _named_by(self, sightings: list[Sighting]) -> list[Hold]:
        """A hold of one moment for each of the namespace's pods that an agent has named."""
        prefix = f"{self._namespace}/"
        return [
            Hold(pod=pod.removeprefix(prefix), node=seen.node, span=Span(seen.time, seen.time))
            for seen in sightings
            for pod in seen.pods or ()
            if pod.startswith(prefix)
        ]

    def _job_of(self, name: str) -> str:
        """A pod that works with others stands for its job: a peer may have brought it down."""
        if name in self._pods:
            return from_api.team_of(self._pods[name]) or name
        return name

    def _find(self, job: str, at: float | None) -> tuple[str, list[Hold], set[str]]:
        """The job's kind and holds, and the names of the other pods that begin like its own.

        Pods that still exist are found by their owners. Those that are gone are found by their
        names, in Prometheus and in the faults that agents have recorded.
        """
        owners = {name: from_api.owner_named(job, pod) for name, pod in self._pods.items()}
        ours = {name for name, owner in owners.items() if owner} or {job} & owners.keys()
        kind = min((found.kind for name in ours if (found := owners[name])), default="")
        placed = [name for name in ours if self._pods[name]["spec"].get("nodeName")]
        stays = [from_api.stay_of(self._pods[name], owners[name], self._now) for name in placed]
        dated = {s.pod_uid for s in stays if from_api.is_dated(self._pods[s.pod])}
        has_one_form = kind == "Job" and pod_names.are_named_by_a_job(job, ours)

        def members_in(pods: set[str]) -> set[str]:
            by_name = pod_names.siblings_of(ours, pods, job)
            if not has_one_form:
                by_name |= pod_names.pods_of(job, pods)
            # A pod that exists says itself whose it is, unless nothing owns it.
            owned = {
                name for name in by_name & owners.keys() if from_api.owners_of(self._pods[name])
            }
            return (by_name - owned) | (ours & pods)

        held: list[Hold] = []
        similar = {name for name in self._pods if name.startswith(job)}
        reach, middle = SEARCHED_DAYS * DAY, self._now if at is None else at
        searched = Span(middle - reach, min(middle + reach, self._now))
        with self._unless_prometheus_fails():
            if self._history:
                similar |= self._history.pods_like(job, searched)
                held = self._history.holds(members_in(similar) | ours, searched)
        for name in members_in(similar) & owners.keys() - ours:  # Pods that nothing owns.
            if self._pods[name]["spec"].get("nodeName"):
                stays.append(from_api.stay_of(self._pods[name], None, self._now))
        holds = runs.with_stays(held, stays, dated)

        recorded = self._from_events
        if not holds:
            faults = (records.on_node(node, self._now) for node in self._read_nodes(None))
            recorded = [*recorded, *(seen for of_node in faults for seen in of_node)]
        named = self._named_by(recorded)
        similar |= {hold.pod for hold in named if hold.pod.startswith(job)}
        wanted, known = members_in(similar), {(hold.pod, hold.node) for hold in holds}
        holds += [one for one in named if one.pod in wanted and (one.pod, one.node) not in known]
        return kind or ("Pod" if ours else ""), holds, similar - wanted

    def _not_found(self, name: str, similar: set[str]) -> UserError:
        text = f"no pod of {self._namespace}/{name} is known to have run"
        others = sorted({pod_names.likely_job(pod) for pod in similar} - {name})
        guess = f"; did you mean {' or '.join(others[:3])}?" if others else ""
        if causes := [one.why for one in self._unseen if one.why != NO_PROMETHEUS]:
            return UserError(f"{text} ({'; '.join(causes)}){guess}")
        if self._history:
            return InputError(f"{text} (in {SEARCHED_DAYS} days; for older runs, give --at){guess}")
        return InputError(f"{text} (for pods that are gone, give --prometheus URL){guess}")

    def _runs_of(self, name: str, at: float | None) -> tuple[str, str, list[Run]]:
        """The name and the kind of the job that `name` stands for, and its runs."""
        job = self._job_of(name)
        kind, holds, similar = self._find(job, at)
        is_one_gone_pod = not kind and {hold.pod for hold in holds} == {name}
        if is_one_gone_pod and (team := pod_names.team_of(name)):
            of_team = self._find(team, at)
            if any(hold.pod == name for hold in of_team[1]):
                job, (kind, holds, similar) = team, of_team
        if not holds:
            raise self._not_found(name, similar)
        # A pod that is gone and was never scraped is known only from the moments of its faults.
        are_moments = all(not hold.has_card and not hold.pod_uid for hold in holds)
        return job, kind, runs.runs_of(holds, FALLOUT_SECONDS if are_moments else self._interval)

    # Answering.

    def answer(self, name: str, at: float | None, catalogue: Catalogue) -> Answer:
        job, kind, all_runs = self._runs_of(name, at)
        its_own = [run for run in all_runs if job == name or name in run.pods]
        run = self.run = runs.chosen(its_own or all_runs, at)

        sightings = list(self._from_events)
        for node in self._read_nodes(run.nodes):
            sightings += records.on_node(node, self._now)
        gaps, cards = self._read_history(run, sightings)
        sees_all = self._sees_all(run, is_one_gone_pod=not kind and run.pods == [job])
        sightings = merged(_with_card(seen, cards) for seen in sightings if seen.node in run.nodes)
        sightings = [self._at_a_handover(seen, run, catalogue) for seen in sightings]
        judgement = Judge(run, self._namespace, gaps, catalogue, self._interval).judge(
            sightings,
            sees_all=sees_all,
            are_replicas=kind == "Deployment" or pod_names.are_replicas(job, run.pods),
        )
        if cause := judgement.cause:
            self.told = cause.sighting.told
        if cause and cause.role is Role.APPLICATION:
            judgement = judgement._replace(cause=self._with_doubts(cause, run))
        paces = None
        with self._unless_prometheus_fails():
            if self._history:
                paces = speeds.compare(speeds.read_paces(self._history, run, cards, at))
        return Answer(
            namespace=self._namespace,
            name=job,
            kind=kind,
            run=wording.period_of(run),
            other_runs=[wording.period_of(other) for other in all_runs if other is not run],
            pods=wording.members_of(run),
            nodes=run.nodes,
            speeds=paces,
            unseen=[*self._unseen, *wording.unseen_in(judgement.gaps, self._now)],
            **wording.findings_in(judgement, paces, catalogue),
        )

    def _read_history(
        self, run: Run, sightings: list[Sighting]
    ) -> tuple[list[Gap], dict[str, Labels]]:
        """Adds Prometheus's to `sightings`. Returns its gaps, and each card's labels by UUID."""
        with self._unless_prometheus_fails():
            if history := self._history:
                history.watch(run.nodes, run.span)
                sightings += history.sightings(run.nodes, run.span)
                gaps = [*history.gaps(run.holds, run.span), *_without_cards(run)]
                return gaps, history.cards(run.nodes, run.span)
        return [], {}

    def _sees_all(self, run: Run, *, is_one_gone_pod: bool) -> bool:
        """Whether a fault on any of the job's nodes would show, but for those nodes' gaps."""
        if self._history is None:
            return False
        doubts = [f"Prometheus warns: {text}" for text in self._history.prometheus.warnings]
        doubts += dict.fromkeys(self._history.doubts)
        if not any(hold.wants_devices for hold in run.holds):
            doubts.append("none of its pods asked for a device, or was seen to hold one")
        if is_one_gone_pod:
            doubts += self._possible_peers(run)
        for pod in pod_names.missing_among(run.pods):
            if pod not in self._pods:
                doubts.append(f"no agent saw {pod}, so its node is not known")
        self._unseen += [Unseen(why=doubt) for doubt in doubts]
        return not doubts

    def _possible_peers(self, run: Run) -> Iterator[str]:
        """The name of a gone pod, such as `train-0`, does not tell whether it worked alone."""
        job = pod_names.likely_job(run.pods[0])
        with self._unless_prometheus_fails():
            if self._history and not pod_names.are_replicas(job, run.pods):
                span = run.span.widened(self._interval)
                beside = pod_names.siblings_of(run.pods, self._history.pods_like(job, span), job)
                if hit := sorted(self._history.pods_hit(beside - {*run.pods}, span)):
                    yield (
                        f"a fault hit {wording.listed(hit)} meanwhile; if they are one job, "
                        f"ask for {self._namespace}/{job}"
                    )

    def _at_a_handover(self, seen: Sighting, run: Run, catalogue: Catalogue) -> Sighting:
        """Names the pods of an application's Xid that shows in a pod's first scrape.

        In a queue, a card's next job starts seconds after the last one has crashed.
        """
        if seen.pods is not None or not catalogue[seen.reason].stops_one_application:
            return seen
        since = max(seen.when.start, seen.time - 1.5 * self._interval)
        holds = [h for h in run.holds if since < h.span.start <= seen.time and seen.is_on(h)]
        with self._unless_prometheus_fails():
            if self._history and holds:
                ours = {f"{self._namespace}/{hold.pod}" for hold in holds}
                others = self._history.holders(seen) - ours
                soon = seen.time + SETTLING_SECONDS + self._interval
                ran_on = all(hold.span.end > soon for hold in holds)
                return replace(seen, pods=frozenset(others if others and ran_on else ours | others))
        return seen

    def _with_doubts(self, error: Weighed, run: Run) -> Weighed:
        """Adds any reason to doubt that this Xid, which the code is blamed for, is the cause."""
        seen, ours = error.sighting, {f"{self._namespace}/{pod}" for pod in run.pods}
        if self._now - seen.time < SETTLING_SECONDS + self._interval:
            self._unseen.append(Unseen(why=TOO_SOON))
        # An Xid's count does not say which of a shared card's pods caused it.
        if not (seen.pods and seen.pods <= ours):
            with self._unless_prometheus_fails():
                if self._history and (others := sorted(self._history.holders(seen) - ours)):
                    note = f"the card was shared, so it may be the code of {wording.listed(others)}"
                    return error._replace(note=note)
        return error


def _without_cards(run: Run) -> Iterator[Gap]:
    """A pod that asked for devices, and that no scrape shows with one."""
    for hold in run.holds:
        if hold.wants_devices and not hold.has_card:
            yield Gap(hold.node, hold.span, f"it is not known which devices {hold.pod} held")


def _with_card(seen: Sighting, cards: dict[str, Labels]) -> Sighting:
    """Fills in what the source did not say of the card."""
    card = cards.get(seen.uuid, {})
    return replace(
        seen,
        gpu=seen.gpu or card.get("gpu", ""),
        serial=seen.serial or card.get("serial", ""),
        vendor=seen.vendor or card.get("vendor", ""),
    )
