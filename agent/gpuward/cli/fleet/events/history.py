"""Reads the Events that agents have written about their Nodes."""

import math
import re
from typing import TYPE_CHECKING

from msgspec import Struct

from gpuward.cli.client.api_objects import unix_time
from gpuward.cluster import names, node_events
from gpuward.cluster.api_types import FORBIDDEN, NOT_FOUND, ApiError, Json
from gpuward.model.events import EventType
from gpuward.util.errors import InputError
from gpuward.util.tasks import in_background

if TYPE_CHECKING:
    from gpuward.cluster.api import Api

EVENTS_IN_A_PAGE = 5000  # They are small, and the server has no cache of them.
_NODE_NAME = re.compile(r"[a-z0-9][-a-z0-9.]{0,252}")


class Wanted(Struct, frozen=True, kw_only=True):
    """Which events are asked for. Making one raises InputError if none could match."""

    since: float | None = None
    until: float | None = None
    nodes: tuple[str, ...] = ()
    selector: str = ""
    types: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        for name in self.nodes:
            if not _NODE_NAME.fullmatch(name):
                raise InputError(f"--node {name!r} cannot be the name of a Node")
        for kind in self.types:
            if not any(_is_of(known, kind) for known in EventType):
                raise InputError(f"--type {kind!r}: the types are {', '.join(EventType)}")
        if self.since and self.until and self.since > self.until:
            raise InputError("--since is later than --until")

    def takes(self, event: "FleetEvent") -> bool:
        # The server keeps only whole seconds.
        return (
            math.floor(self.since or 0) <= event.timestamp <= (self.until or math.inf)
            and (not self.nodes or event.node in self.nodes)
            and (not self.types or any(_is_of(event.type, kind) for kind in self.types))
        )


class FleetEvent(Struct, frozen=True, kw_only=True):
    """One event. It is public, as a member of `fleet events --json`."""

    id: str  # As in the node's own history.
    node: str
    time: str  # By the node's clock.
    timestamp: float
    age_seconds: int
    type: str
    warning: bool
    message: str


class History(Struct, frozen=True, kw_only=True):
    """What `fleet events --json` prints."""

    events: list[FleetEvent]  # Oldest first.
    # When the server got the oldest Event that it still has of the nodes that it was asked about.
    oldest_kept: str | None


def read_history(api: "Api", wanted: Wanted, now: float) -> History:
    selected = in_background(_names_selected, api, wanted.selector)
    fields = f"source={names.COMPONENT},involvedObject.kind=Node"
    if len(wanted.nodes) == 1:
        fields += f",involvedObject.name={wanted.nodes[0]}"
    found = list(api.list(names.EVENTS_PATH, {"fieldSelector": fields}, EVENTS_IN_A_PAGE))
    # An agent sends its events in order, so those of one second are in the order of their writing.
    found.sort(key=_version_of)
    events = sorted((_event(one, now) for one in found), key=lambda event: event.timestamp)
    for name in sorted(set(wanted.nodes) - {event.node for event in events}):
        _check_it_exists(api, name)
    if (members := selected.result()) is not None:
        events = [event for event in events if event.node in members]
    return History(
        events=list(filter(wanted.takes, events)),
        oldest_kept=min((one["metadata"]["creationTimestamp"] for one in found), default=None),
    )


def _is_of(kind: str, wanted: str) -> bool:
    return wanted in (kind, kind.partition(".")[0])


def _names_selected(api: "Api", selector: str) -> set[str] | None:
    if not selector:
        return None
    nodes = api.list(names.NODES_PATH, {"labelSelector": selector})
    members = {node["metadata"]["name"] for node in nodes}
    if not members:
        raise InputError(f"no Node has the labels {selector}")
    return members


def _check_it_exists(api: "Api", name: str) -> None:
    """So that a mistyped name does not pass for a quiet node."""
    try:
        api.get(names.node_path(name))
    except ApiError as error:
        if error.status == NOT_FOUND:
            raise InputError(f"there is no Node {name}, and no event of one") from None
        if error.status != FORBIDDEN:
            raise


def _version_of(event: Json) -> tuple[int, str]:
    version = event["metadata"].get("resourceVersion", "")
    return len(version), version


def _event(event: Json, now: float) -> FleetEvent:
    metadata = event["metadata"]
    time = event.get("lastTimestamp") or event.get("eventTime") or metadata["creationTimestamp"]
    timestamp = unix_time(time)
    return FleetEvent(
        id=metadata["name"].removeprefix(f"{names.COMPONENT}-"),
        node=event["involvedObject"].get("name", ""),
        time=time,
        timestamp=timestamp,
        age_seconds=math.floor(now - timestamp),
        type=node_events.kind_for(event.get("reason", "")),
        warning=event.get("type") == "Warning",
        message=event.get("message", ""),
    )
