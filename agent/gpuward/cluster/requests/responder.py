"""The agent's side: it watches for its Node's requests, answers each, and tidies up."""

import asyncio
import contextlib
import logging
import secrets
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Protocol

from gpuward.cluster import names, writer
from gpuward.cluster.api_types import CONFLICT, FORBIDDEN, ApiError, Json, api_backoff
from gpuward.cluster.mirror import Mirror
from gpuward.cluster.requests import objects
from gpuward.cluster.requests.objects import Answer, Request
from gpuward.cluster.watch_set import Topic, WatchSet
from gpuward.config import Settings
from gpuward.model.problems import Problem, ProblemCode
from gpuward.util.service import ProblemLog, Service

if TYPE_CHECKING:
    from gpuward.cluster.api import Api

log = logging.getLogger(__name__)

# After so long a request's caller is taken to be dead. Another agent's work may take longer.
ABANDONED_SECONDS, ANOTHER_AGENTS_SECONDS = 60.0, 600.0
# The Node's writer is the one to ask. Another agent answers only if that has not.
STANDBY_SECONDS = 2.0
MOST_OPEN, MOST_READS_AT_ONCE, MOST_TRIES = 256, 2, 6


class Handler(Protocol):
    """What understands the commands. Here they and their replies are only JSON."""

    def only_reads(self, request: Request) -> bool: ...

    async def reply_to(self, request: Request) -> bytes: ...

    def refusal(self, cause: str) -> bytes: ...


class Responder(Service):
    """Serves each request in a task of its own, from first sight until it is deleted."""

    def __init__(self, mirror: Mirror, settings: Settings, boot_id: str, handler: Handler) -> None:
        self._mirror, self._handler, self._node = mirror, handler, settings.node
        namespace = self._namespace = settings.kubernetes.namespace
        self._path, self._leases = objects.requests_path(namespace), names.leases_path(namespace)
        self._claim = writer.claim_for(settings.state_dir, boot_id, namespace)
        self._id = secrets.token_hex(4)
        self._watches = WatchSet(self._watch_changed)
        self._present: dict[str, Json] = {}  # By uid.
        self._changed = asyncio.Event()
        self._reading = asyncio.Semaphore(MOST_READS_AT_ONCE)
        self._problems = ProblemLog(log)

    def problems(self) -> tuple[Problem, ...]:
        return self._problems.current

    async def run(self) -> None:
        api = await self._mirror.connected()
        query = objects.for_node_query(self._node)
        self._watches.start(api, Topic.REQUESTS, self._path, query, _only_metadata)
        serving: dict[str, asyncio.Task[None]] = {}
        try:
            async with asyncio.TaskGroup() as tasks:
                while True:
                    # One that could not be deleted stays here, so that it is not served twice.
                    for uid in serving.keys() - self._present.keys():
                        if serving[uid].done():
                            del serving[uid]
                    room = MOST_OPEN - sum(not task.done() for task in serving.values())
                    for uid in [uid for uid in self._present if uid not in serving][:room]:
                        serving[uid] = tasks.create_task(self._serve(api, self._present[uid]))
                        serving[uid].add_done_callback(lambda _: self._wake_all())
                    await self._changed.wait()
        finally:
            self._watches.stop_all()

    def _watch_changed(self, topic: Topic) -> None:
        self._present = {thing["metadata"]["uid"]: thing for thing in self._watches.values(topic)}
        error = self._watches.errors.get(self._path)
        if error and error.status == FORBIDDEN:
            text = f"--node cannot reach this agent: allow `list` and `watch` on {self._path}"
            self._problems.report(Problem("kubernetes", ProblemCode.REQUESTS_REFUSED, text))
        elif not error:
            self._problems.resolve("--node can reach this agent again")
        self._wake_all()

    def _wake_all(self) -> None:
        self._changed.set()
        self._changed.clear()

    async def _until(self, condition: Callable[[], bool], seconds: float) -> None:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                while not condition():
                    await self._changed.wait()

    def _token_in(self, uid: str) -> str | None:
        """Empty until the request is confirmed, and None once it is deleted."""
        thing = self._present.get(uid)
        return names.annotations_of(thing).get(objects.TOKEN, "") if thing else None

    async def _serve(self, api: "Api", thing: Json) -> None:
        """`thing` is the request as it was first seen. Of later edits only the token counts."""
        uid, name = thing["metadata"]["uid"], thing["metadata"]["name"]
        written: list[Json] = []
        if request := objects.request_in(thing):
            patience = ABANDONED_SECONDS
            try:
                patience = await self._answer(api, thing, request, written)
            except ApiError as error:
                log.warning("Cannot answer the request %s: %s", name, error)
            await self._until(lambda: uid not in self._present, patience)
        left = [(self._path, thing)] if uid in self._present else []
        for path, leftover in (*left, *((self._leases, lease) for lease in written)):
            try:
                await _with_retries(api.delete, path, leftover)
            except ApiError as error:
                log.warning("Cannot delete %s: %s", leftover["metadata"]["name"], error)

    async def _answer(
        self, api: "Api", thing: Json, request: Request, written: list[Json]
    ) -> float:
        """Adds the Leases that it makes to `written`. Returns how long to leave the request."""
        uid = thing["metadata"]["uid"]

        async def send(answer: Answer) -> None:
            lease = objects.answer_object(answer, thing, self._node)
            try:
                made = await _with_retries(api.create, self._leases, lease)
            except ApiError as error:
                if error.status != CONFLICT:  # An earlier try did arrive. It goes with its owner.
                    raise
            else:
                written.append({"metadata": {k: made["metadata"][k] for k in ("name", "uid")}})

        async def send_reply(reply: bytes) -> None:
            try:
                parts = await asyncio.to_thread(objects.split, reply, uid, self._id)
            except ValueError as error:
                refusal = self._handler.refusal(f"the answer is too large: {error}")
                parts = objects.split(refusal, uid, self._id)
            for part in parts:
                await send(part)

        if self._is_standby():
            await self._until(lambda: self._token_in(uid) != "", STANDBY_SECONDS)
        if self._token_in(uid) != "":
            return ANOTHER_AGENTS_SECONDS
        if self._handler.only_reads(request):
            async with self._reading:
                if uid in self._present:
                    await send_reply(await self._handler.reply_to(request))
            return ABANDONED_SECONDS

        token, offered_at = secrets.token_hex(16), time.monotonic()
        await send(Answer(uid, self._id, token))
        await self._until(lambda: self._token_in(uid) != "", ABANDONED_SECONDS)
        confirmed = self._token_in(uid)
        if confirmed != token:
            return ANOTHER_AGENTS_SECONDS if confirmed else 0
        if time.monotonic() - offered_at > objects.TOKEN_SECONDS:
            cause = "the order expired before the agent saw it confirmed, and nothing was done"
            await send_reply(self._handler.refusal(cause))
        else:
            await send_reply(await self._handler.reply_to(request))
        return ABANDONED_SECONDS

    def _is_standby(self) -> bool:
        node = self._mirror.node
        claim = writer.claim_on(node) if node else None
        own = self._claim
        return claim is not None and (claim.agent, claim.boot) != (own.agent, own.boot)


def _only_metadata(thing: Json) -> Json:
    return {"metadata": thing["metadata"]}


async def _with_retries(call: Callable[[str, Json], Json | None], path: str, thing: Json) -> Json:
    backoff = api_backoff()
    for _ in range(MOST_TRIES - 1):
        try:
            return await asyncio.to_thread(call, path, thing) or {}
        except ApiError as error:
            if not error.is_temporary:
                raise
            await asyncio.sleep(error.retry_after + backoff.next_pause())
    return await asyncio.to_thread(call, path, thing) or {}
