"""Puts the answer on the job's pods, as Events, with the caller's own rights."""

import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from gpuward.cli.fleet.job.answer import Answer, Blame, Told
from gpuward.cli.fleet.job.runs import Run
from gpuward.cluster import names, pod_events
from gpuward.cluster.api import MOST_CONNECTIONS, Api
from gpuward.cluster.api_types import CONFLICT, FORBIDDEN, ApiError, Json
from gpuward.model.events import timestamp

COMPONENT = "gpuward-fleet"  # Not the agents' own name, so that neither passes for the other.
REASONS = {
    Blame.HARDWARE: "GPUJobHardwareFailure",
    Blame.POSSIBLY_HARDWARE: "GPUJobHardwareSuspected",
    Blame.CODE: "GPUJobApplicationError",
}
SLOW_REASON = "GPUJobSlowed"


def _news(answer: Answer) -> list[tuple[str, str, str]]:
    """Each Event's reason and message, and what makes it the same news as an earlier one."""
    news = []
    cause = answer.cause
    # A note on the code says that it may be that of another pod, in any namespace.
    if cause and not (answer.verdict is Blame.CODE and cause.note):
        # No time or figure: they differ a little with the source, and from one look to the next.
        news.append((REASONS[answer.verdict], answer.message, f"{cause.node} {cause.reason}"))
    if answer.speeds and (slow := answer.speeds.worst):
        news.append((SLOW_REASON, slow.sentence, slow.node))
    return news


def tell(api: Api, answer: Answer, run: Run, told: frozenset[str]) -> Told:
    """`told` are the pods that have their agent's Event about the cause, and need no second."""
    namespace, now = answer.namespace, timestamp(time.time())
    uids = {hold.pod_uid: hold.pod for hold in run.holds if hold.pod_uid}
    events = []
    for reason, message, same in _news(answer):
        for uid, pod in sorted(uids.items(), key=lambda item: item[1]):
            if reason == SLOW_REASON or f"{namespace}/{pod}" not in told:
                # The server refuses a second Event of one name, whoever asks and however often.
                name = f"gpuward-job-{names.digest(uid, reason, same)}"
                text = f"Job {answer.name}: {message}"
                body = pod_events.about_pod(namespace, pod, uid, name=name, message=text, at=now)
                events.append(body | {"reason": reason, "source": {"component": COMPONENT}})

    path = pod_events.path_in(namespace)
    # One alone first, so that a caller who may not create them is refused only once.
    results = [_create(api, path, event) for event in events[:1]]
    if not any(error and error.status != CONFLICT for _, error in results):
        with ThreadPoolExecutor(MOST_CONNECTIONS) as threads:
            results += threads.map(partial(_create, api, path), events[1:])
    created = {uid for uid, error in results if error is None}
    already = {uid for uid, error in results if error and error.status == CONFLICT}
    refusal = next((error for _, error in results if error and error.status != CONFLICT), None)
    why = str(refusal or "")
    if refusal and refusal.status == FORBIDDEN:
        why = f"that takes the right to create events in {namespace}"
    return Told(created=len(created), already=len(already - created), refusal=why)


def _create(api: Api, path: str, event: Json) -> tuple[str, ApiError | None]:
    """The pod's uid, and the server's refusal if there was one."""
    uid = event["involvedObject"]["uid"]
    try:
        api.create(path, event)
    except ApiError as error:
        return uid, error
    return uid, None
