"""Asks the API server and Prometheus about a job, and goes on without either."""

import contextlib
import time
from collections.abc import Iterator

from msgspec.structs import replace

from gpuward.cli.fleet.job import from_api, pod_names, records, runs, speeds, wording
from gpuward.cli.fleet.job.answer import Answer, Speeds, Unseen
from gpuward.cli.fleet.job.causes import FALLOUT_SECONDS, Judge, Judgement, Role
from gpuward.cli.fleet.job.facts import Gap, Hold, Sighting, Span, merged
from gpuward.cli.fleet.job.from_prometheus import History
from gpuward.cli.fleet.job.runs import Run
from gpuward.cli.fleet.prometheus import Labels, Prometheus, PrometheusError
from gpuward.cluster import names, pod_events
from gpuward.cluster.api import Api
from gpuward.cluster.api_types import NOT_FOUND, ApiError, Json
from gpuward.health.catalogue import Catalogue
from gpuward.util.errors import InputError, UserError

SEARCHED_DAYS = 15  # What Prometheus keeps unless told otherwise.
MOST_NODES_ONE_BY_ONE = 16
NO_PROMETHEUS = (
    "no --prometheus was given, so only active faults and the Events of about the last hour were "
    "read, and no speeds"
)


class Inquiry:
    """One question about one job. `unseen` collects what could not be read, and why."""

    def __init__(
        self, namespace: str, api: Api | None, prometheus: Prometheus | None, unseen: list[Unseen]
    ) -> None:
        self._namespace, self._api, self._unseen = namespace, api, unseen
        self._history: History | None = None
        if prometheus is None:
            unseen.append(Unseen(why=NO_PROMETHEUS))
        else:
            with self._or_without():
                self._history = History(prometheus, namespace)
        self._now = self._history.now if self._history else time.time()
        self._pods = {
            pod["metadata"]["name"]: pod
            for pod in self._list(f"/api/v1/namespaces/{namespace}/pods", {}, "the job's pods")
        }
        self._from_events = list(self._read_events())
        # Once `answer` has run, these are what `telling` needs.
        self.run = Run([])
        self.told: frozenset[str] = frozenset()

    @contextlib.contextmanager
    def _or_without(self) -> Iterator[None]:
        """If Prometheus fails, the rest of the block is skipped, and it is asked no more."""
        try:
            yield
        except PrometheusError as error:
            self._history = None
            self._unseen.append(Unseen(why=str(error)))

    def _note(self, error: ApiError, what: str) -> None:
        if error.affects_every_request:
            self._api, what = None, "pods, Nodes or Events"
        self._unseen.append(Unseen(why=f"could not read {what}: {error}"))

    def _list(self, path: str, query: dict[str, str], what: str) -> list[Json]:
        try:
            return list(self._api.list(path, query)) if self._api else []
        except ApiError as error:
            self._note(error, what)
            return []

    @property
    def api(self) -> Api | None:
        """None if the server has not answered."""
        return self._api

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
                nodes += [self._api.get(names.node_path(name))] if self._api else []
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
        if any(from_api.owner_named(name, pod) for pod in self._pods.values()):
            # A LeaderWorkerSet's leader owns things too.
            return (from_api.team_of(self._pods[name]) if name in self._pods else None) or name
        if name in self._pods:
            return from_api.team_of(self._pods[name]) or name
        return name

    def _find(self, job: str, at: float | None) -> tuple[str, list[Hold], set[str]]:
        """The job's kind and holds, and the names of the other pods that begin like its own."""
        owners = {name: from_api.owner_named(job, pod) for name, pod in self._pods.items()}
        ours = {name for name, owner in owners.items() if owner} or {job} & owners.keys()
        kind = min((found.kind for name in ours if (found := owners[name])), default="")
        placed = [name for name in ours if self._pods[name]["spec"].get("nodeName")]
        stays = [from_api.stay_of(self._pods[name], owners[name], self._now) for name in placed]
        started = {s.pod_uid for s in stays if from_api.has_started(self._pods[s.pod])}

        def among(pods: set[str]) -> set[str]:
            by_name = pod_names.pods_of(job, pods) | pod_names.siblings_of(ours, pods, job)
            # A pod that exists says itself whose it is, unless nothing owns it.
            owned = {
                name for name in by_name & owners.keys() if from_api.owners_of(self._pods[name])
            }
            return (by_name - owned) | (ours & pods)

        held: list[Hold] = []
        similar = {name for name in self._pods if name.startswith(job)}
        reach, middle = SEARCHED_DAYS * 86400, self._now if at is None else at
        searched = Span(middle - reach, min(middle + reach, self._now))
        with self._or_without():
            if self._history:
                similar |= self._history.pods_like(job, searched)
                held = self._history.holds(among(similar) | ours, searched)
        for name in among(similar) & owners.keys() - ours:  # Pods that nothing owns.
            if self._pods[name]["spec"].get("nodeName"):
                stays.append(from_api.stay_of(self._pods[name], None, self._now))
        holds = runs.with_stays(held, stays, started)

        recorded = self._from_events
        if not (holds or self._history):
            faults = (records.on_node(node, self._now) for node in self._read_nodes(None))
            recorded = [*recorded, *(seen for of_node in faults for seen in of_node)]
        named = self._named_by(recorded)
        similar |= {hold.pod for hold in named if hold.pod.startswith(job)}
        wanted, known = among(similar), {(hold.pod, hold.node) for hold in holds}
        holds += [one for one in named if one.pod in wanted and (one.pod, one.node) not in known]
        return kind or ("Pod" if ours else ""), holds, similar - wanted

    def _not_found(self, name: str, similar: set[str]) -> UserError:
        text = f"no pod of {self._namespace}/{name} is known to have run"
        if others := sorted({pod_names.likely_job(pod) for pod in similar} - {name}):
            text += f"; did you mean {' or '.join(others[:3])}?"
        if self._history and not self._unseen:
            return InputError(
                f"{text} Prometheus was searched for {SEARCHED_DAYS} days; --at looks elsewhere"
                if others
                else f"{text}, in {SEARCHED_DAYS} days; for an older job, give --at"
            )
        causes = [one.why for one in self._unseen if one.why != NO_PROMETHEUS]
        if not causes:
            return InputError(f"{text} (for pods that are gone, give --prometheus URL)")
        return UserError(f"{text} ({'; '.join(causes)})")

    # Answering.

    def answer(self, name: str, at: float | None, catalogue: Catalogue) -> Answer:
        job = self._job_of(name)
        kind, holds, similar = self._find(job, at)
        is_one_gone_pod = not kind and {hold.pod for hold in holds} == {name}
        if is_one_gone_pod and (team := pod_names.team_of(name)):
            of_team = self._find(team, at)
            if any(hold.pod == name for hold in of_team[1]):
                job, (kind, holds, similar) = team, of_team
        if not holds:
            raise self._not_found(name, similar)
        interval = self._history.timelines.interval if self._history else 0.0
        # With no scrapes to go by, a pod that is gone is known only from the moments of its faults.
        all_runs = runs.runs_of(holds, interval or FALLOUT_SECONDS * (not kind))
        its_own = [run for run in all_runs if job == name or name in run.pods]
        run = self.run = runs.chosen(its_own or all_runs, at)

        sightings = [seen for seen in self._from_events if seen.node in run.nodes]
        for node in self._read_nodes(run.nodes):
            sightings += records.on_node(node, self._now)
        gaps, cards, paces = self._read_history(run, at, sightings)
        are_replicas = kind == "Deployment" or pod_names.are_replicas(job, run.pods)
        judgement = Judge(run, self._namespace, gaps, catalogue, interval).judge(
            merged(_with_card(seen, cards) for seen in sightings),
            sees_all=self._history is not None,
            are_replicas=are_replicas,
        )
        judgement = self._with_sharers(judgement, run)
        if judgement.cause:
            self.told = judgement.cause.sighting.told
        unseen = [*self._unseen, *wording.unseen_in(judgement.gaps, self._now)]
        if self._history:
            warnings = self._history.prometheus.warnings
            unseen += [Unseen(why=f"Prometheus warns: {warning}") for warning in warnings]
        return Answer(
            namespace=self._namespace,
            name=job,
            kind=kind,
            run=wording.period_of(run),
            other_runs=[wording.period_of(other) for other in all_runs if other is not run],
            pods=wording.members_of(run),
            nodes=run.nodes,
            speeds=paces,
            unseen=unseen,
            **wording.findings_in(judgement, catalogue),
        )

    def _read_history(
        self, run: Run, at: float | None, sightings: list[Sighting]
    ) -> tuple[list[Gap], dict[str, Labels], Speeds | None]:
        """It adds to `sightings`."""
        with self._or_without():
            if history := self._history:
                history.watch(run.nodes, run.span)
                sightings += history.sightings(run.nodes, run.span)
                gaps = [*history.gaps(run.holds, run.span), *_without_cards(run)]
                cards = history.cards(run.nodes, run.span)
                return gaps, cards, speeds.compare(speeds.read_paces(history, run, cards, at))
        return [], {}, None

    def _with_sharers(self, judgement: Judgement, run: Run) -> Judgement:
        """An Xid's count does not say which of a shared card's pods caused it."""
        cause = judgement.cause
        if not (cause and cause.role is Role.APPLICATION and self._history):
            return judgement
        ours = {f"{self._namespace}/{pod}" for pod in run.pods}
        if cause.sighting.pods and cause.sighting.pods <= ours:
            return judgement
        with self._or_without():
            if others := self._history.holders(cause.sighting) - ours:
                note = f"the card was shared, so it may be the code of {', '.join(sorted(others))}"
                return judgement._replace(cause=cause._replace(note=note))
        return judgement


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
