"""The tool's side of `--node`. `cluster.requests` says how a request travels."""

import contextlib
import secrets
import signal
import sys
import threading
import time
from collections.abc import Callable
from typing import TypeVar

from gpuward.cli.client import silent_agent
from gpuward.cli.client.api_objects import unix_time
from gpuward.cli.client.api_server import as_user_errors, open_api
from gpuward.cluster import names, writer
from gpuward.cluster.api_types import FORBIDDEN, JSON_PATCH, NOT_FOUND, ApiError, Json, api_backoff
from gpuward.cluster.requests import objects
from gpuward.cluster.requests.objects import Answer, Request
from gpuward.cluster.watch import WatchedList
from gpuward.config import Settings
from gpuward.daemon.admin import protocol
from gpuward.daemon.admin.protocol import AnyCommand, Reply
from gpuward.util.errors import InputError, RefusedError, UserError

T = TypeVar("T")

WHO_AM_I = "/apis/authentication.k8s.io/v1/selfsubjectreviews"
READ_PAUSE = 2.0  # Each request is four writes, so a command that polls is slowed to this.
CLAIM_PAUSE = 0.25
STALE_SECONDS = 600
CONFIRM_TRIES = 3
ENDING_SIGNALS = (signal.SIGTERM, signal.SIGHUP)
UNKNOWN_OUTCOME = "it may or may not have been carried out: look at `gpuward events --node {}`"


class RemoteAgent:
    """One node's agent, as reached through the API server. It is a `Channel` too."""

    def __init__(
        self, settings: Settings, name: str, namespace: str | None, timeout: float, user: str
    ) -> None:
        """With no `namespace`, the one that the Node names is used.

        `user` is the name to sign requests with if the API server cannot say who we are.
        """
        self.name, self.where, self._timeout = name, f"node {name}", timeout
        self._api = open_api(settings)
        with as_user_errors():
            self._node = self._read_node()
            self._user = self._who_am_i() or user
        self._namespace = (
            namespace or writer.namespace_of(self._node) or settings.kubernetes.namespace
        )
        self._path = objects.requests_path(self._namespace)
        self._caller, self._answers_changed = secrets.token_hex(8), threading.Event()
        self._mine = {"labelSelector": f"{objects.CALLER_LABEL}={self._caller}"}
        leases = names.leases_path(self._namespace)
        self._answers = WatchedList(self._api, leases, self._mine, self._answers_changed.set)
        self._last_read = ("", 0.0)  # Its command's name, and when it ended.
        self._has_failed = False

    def __enter__(self) -> "RemoteAgent":
        # Exiting in the usual way deletes the request that is under way.
        is_main = threading.current_thread() is threading.main_thread()
        self._old_handlers = {
            number: signal.getsignal(number) for number in ENDING_SIGNALS if is_main
        }
        for number, handler in self._old_handlers.items():
            if handler is signal.SIG_DFL:  # And not ignored, as under nohup.
                signal.signal(number, lambda number, _: sys.exit(128 + number))
        return self

    def __exit__(self, *_: object) -> None:
        for number, handler in self._old_handlers.items():
            signal.signal(number, handler)
        self._answers.stop()

    def get(self, path: str, query: str) -> bytes:
        return self.send(protocol.Get(path, query)).body

    def send(self, command: AnyCommand, why: str = "") -> Reply:
        """Raises UserError, which is a `SilentAgentError` if no agent has taken the request."""
        request = Request(protocol.encoded(command).decode().strip(), self._user, why)
        kind = command.path if isinstance(command, protocol.Get) else repr(command)
        if command.only_reads and kind == self._last_read[0]:
            time.sleep(max(self._last_read[1] + READ_PAUSE - time.monotonic(), 0))
        try:
            with as_user_errors():
                if self._has_failed:  # The Node may have registered anew.
                    self._node = self._read_node()
                self._has_failed = True
                reply = self._exchange(request, command)
                self._has_failed = False
        except UserError as error:
            cause = error.__context__
            if isinstance(cause, ApiError) and cause.status == FORBIDDEN:
                raise RefusedError(str(error)) from None
            raise
        finally:
            self._last_read = kind, time.monotonic()
        older = f"the agent on {self.name} is of an older release, without this command: upgrade it"
        return protocol.checked(reply, command, older)

    def _exchange(self, request: Request, command: AnyCommand) -> Reply:
        try:
            asked = self._create(objects.request_object(request, self._node, self._caller), command)
        except (KeyboardInterrupt, SystemExit):  # The server may have made it all the same.
            self._delete_all(self._mine)
            raise
        try:
            first = self._await(asked, _first_answer, self._timeout)
            if first is None:
                self._delete_stale(asked)
                raise self._no_answer(command)
            seconds = command.longest
            if first.token:
                self._confirm(asked, first.token)
                seconds += objects.TOKEN_SECONDS
            try:
                reply = self._await(asked, objects.joined, seconds)
                cause = "did not finish its answer"
            except ApiError as error:
                reply, cause = None, f"its answer cannot be read ({error})"
            if reply is None:
                outcome = f"; {UNKNOWN_OUTCOME.format(self.name)}" if first.token else ""
                raise UserError(f"the agent on {self.name} took the request, but {cause}{outcome}")
            return protocol.decoded(reply)
        except ValueError as error:
            raise UserError(f"the answer from {self.name} cannot be read: {error}") from None
        finally:
            with contextlib.suppress(ApiError):  # Then the agent will.
                self._api.delete(self._path, asked)

    def _no_answer(self, command: AnyCommand) -> silent_agent.SilentAgentError:
        node = self._read_node()
        return silent_agent.explain(self._api, node, self._namespace, self._timeout, command)

    def _create(self, request: Json, command: AnyCommand) -> Json:
        try:
            return self._api.create(self._path, request)
        except ApiError as error:
            if error.status != NOT_FOUND:
                raise
        # An agent that runs without the chart makes its namespace only when it first needs it.
        # One that has only just started is yet to name that on its Node.
        deadline = time.monotonic() + self._timeout
        while (theirs := writer.namespace_of(self._node)) is None:
            if time.monotonic() > deadline:
                raise self._no_answer(command)
            time.sleep(CLAIM_PAUSE)
            self._node = self._read_node()
        if theirs != self._namespace:
            raise UserError(
                f"there is no namespace {self._namespace}, and the agent on {self.name} uses "
                f"{theirs}: give -n {theirs}"
            )
        return self._api.create_in(self._namespace, self._path, request)

    def _await(
        self, asked: Json, find: Callable[[list[Answer]], T | None], seconds: float
    ) -> T | None:
        """What `find` makes of the answers, or None if that is nothing until the time is up."""
        deadline = time.monotonic() + seconds
        while True:
            self._answers_changed.clear()
            if found := find([*objects.answers_to(asked, self.name, self._answers.values)]):
                return found
            error, left = self._answers.error, deadline - time.monotonic()
            if error and (left <= 0 or not error.is_temporary):
                raise error
            if left <= 0:
                return None
            self._answers_changed.wait(left)

    def _confirm(self, asked: Json, token: str) -> None:
        """It is safe to repeat. If no try is answered, the agent's reply may still show it."""
        path, backoff = f"{self._path}/{asked['metadata']['name']}", api_backoff()
        for tries in range(CONFIRM_TRIES):
            try:
                self._api.patch(path, objects.confirmation(asked, token), JSON_PATCH)
                return
            except ApiError as error:
                if error.is_temporary:
                    time.sleep(error.retry_after + backoff.next_pause())
                elif tries:  # An earlier try may have arrived.
                    return
                elif error.status == FORBIDDEN:
                    raise RefusedError(
                        f"{self._user} may not give orders, so nothing was done: that takes the "
                        f"operator's role, with `patch` on podtemplates in {self._namespace}"
                    ) from None
                else:
                    raise UserError(
                        f"the request was changed or deleted, so nothing was done: {error}"
                    ) from None

    def _delete_stale(self, asked: Json) -> None:
        """Delete old requests whose callers were killed. Ages go by the server's clock."""

        def made(thing: Json) -> float:
            return unix_time(thing["metadata"]["creationTimestamp"])

        query = objects.for_node_query(self.name)
        self._delete_all(query, lambda other: made(asked) - made(other) > STALE_SECONDS)

    def _delete_all(self, query: dict[str, str], which: Callable[[Json], bool] = bool) -> None:
        with contextlib.suppress(ApiError):
            for request in filter(which, list(self._api.list(self._path, query))):
                with contextlib.suppress(ApiError):  # A viewer may delete only its own.
                    self._api.delete(self._path, request)

    def _read_node(self) -> Json:
        try:
            return self._api.get(names.node_path(self.name))
        except ApiError as error:
            if error.status != NOT_FOUND:
                raise
        raise InputError(f"there is no Node {self.name}: `gpuward fleet status` lists them")

    def _who_am_i(self) -> str:
        try:
            return str(self._api.create(WHO_AM_I, {})["status"]["userInfo"]["username"])
        except ApiError as error:
            if error.status not in (FORBIDDEN, NOT_FOUND):  # It is new in Kubernetes 1.28.
                raise
            return ""


def _first_answer(answers: list[Answer]) -> Answer | None:
    return answers[0] if answers else None
