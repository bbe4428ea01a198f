"""Requests and answers as Kubernetes objects, and reading them back. No I/O.

The chart's policy-requests.yaml checks this format. Tool and agent may be of different releases, so
only add to it.
"""

import base64
import secrets
import zlib
from collections.abc import Iterator

import msgspec
from msgspec import Struct

from gpuward.cluster import names
from gpuward.cluster.api_types import Json

REQUEST_LABEL = "gpuward.io/request-for"  # A digest of the Node's name.
CALLER_LABEL = "gpuward.io/caller"  # Random, for one run of the tool. Its answers have it too.
COMMAND, BY, WHY, TOKEN = (f"gpuward.io/{name}" for name in ("command", "by", "why", "token"))
ANSWER = "gpuward.io/answer"

TOKEN_SECONDS = 15.0
PART_SIZE = 240 << 10  # An object's annotations hold 256 KiB.
LARGEST_PACKED, LARGEST_UNPACKED = 8 << 20, 64 << 20


class Request(Struct, frozen=True):
    """What a caller asks of an agent."""

    command: str  # The JSON of a command of the admin socket.
    by: str
    why: str = ""


class Answer(Struct, frozen=True, omit_defaults=True):
    """What one Lease says: a token to confirm an order with, or one part of a reply."""

    request: str  # Its uid.
    agent: str  # Random, for one process. Two may answer, and their parts must not be mixed.
    token: str = ""
    part: int = 0
    parts: int = 0
    data: str = ""


def requests_path(namespace: str) -> str:
    return f"/api/v1/namespaces/{namespace}/podtemplates"


def for_node_query(node: str) -> dict[str, str]:
    return {"labelSelector": f"{REQUEST_LABEL}={names.digest(node)}"}


def request_object(request: Request, node: Json, caller: str) -> Json:
    return {
        "metadata": {
            "name": f"gpuward-request-{secrets.token_hex(8)}",
            "labels": {REQUEST_LABEL: names.digest(node["metadata"]["name"]), CALLER_LABEL: caller},
            "annotations": {COMMAND: request.command, BY: request.by, WHY: request.why},
            "ownerReferences": names.owned_by(node),
        },
        # The least that the kind must have. No pod is ever made of it.
        "template": {"spec": {"containers": [{"name": "none", "image": "none"}]}},
    }


def request_in(thing: Json) -> Request | None:
    """None if the object lacks what it would take to answer it."""
    given = names.annotations_of(thing)
    if COMMAND not in given or CALLER_LABEL not in names.labels_of(thing):
        return None
    return Request(given[COMMAND], given.get(BY, ""), given.get(WHY, ""))


def confirmation(thing: Json, token: str) -> list[Json]:
    """The JSON patch that confirms this very request. It fails if that has been edited."""

    def at(annotation: str) -> str:
        return "/metadata/annotations/" + annotation.replace("/", "~1")

    given = names.annotations_of(thing)
    return [
        {"op": "test", "path": "/metadata/uid", "value": thing["metadata"]["uid"]},
        *({"op": "test", "path": at(key), "value": given[key]} for key in (COMMAND, BY, WHY)),
        {"op": "add", "path": at(TOKEN), "value": token},
    ]


def answer_object(answer: Answer, request: Json, node: str) -> Json:
    """It is owned by the request, so it goes with that even if the agent has died."""
    owner = {key: request["metadata"][key] for key in ("name", "uid")}
    return {
        "metadata": {
            # Random, so that no other agent can take the name first.
            "name": f"gpuward-answer-{secrets.token_hex(8)}",
            "labels": {CALLER_LABEL: names.labels_of(request)[CALLER_LABEL]},
            "annotations": {ANSWER: msgspec.json.encode(answer).decode()},
            "ownerReferences": [{"apiVersion": "v1", "kind": "PodTemplate", **owner}],
        },
        "spec": {"holderIdentity": node},
    }


def answers_to(request: Json, node: str, leases: list[Json]) -> Iterator[Answer]:
    """The admission policy lets an agent write only its own Node's name as the holder."""
    for lease in leases:
        if names.holder_of(lease) != node:
            continue
        try:
            answer = msgspec.json.decode(names.annotations_of(lease)[ANSWER], type=Answer)
        except (KeyError, msgspec.DecodeError):
            continue
        if answer.request == request["metadata"]["uid"]:
            yield answer


def split(reply: bytes, request_uid: str, agent: str) -> list[Answer]:
    """Raises ValueError if it is too large."""
    packed = zlib.compress(reply)
    if len(packed) > LARGEST_PACKED or len(reply) > LARGEST_UNPACKED:
        raise ValueError(f"its {len(packed) >> 20} MiB are too much to send through the API server")
    text = base64.b64encode(packed).decode()
    starts = range(0, len(text), PART_SIZE)
    return [
        Answer(request_uid, agent, "", number, len(starts), text[start : start + PART_SIZE])
        for number, start in enumerate(starts)
    ]


def joined(answers: list[Answer]) -> bytes | None:
    """A reply of which every part is there, if any is. Raises ValueError if it is damaged."""
    by_agent: dict[str, dict[int, str]] = {}
    for answer in answers:
        if not answer.parts:
            continue
        parts = by_agent.setdefault(answer.agent, {})
        parts[answer.part] = answer.data
        if len(parts) == answer.parts:
            packed = base64.b64decode("".join(parts[number] for number in sorted(parts)))
            try:
                return zlib.decompressobj().decompress(packed, LARGEST_UNPACKED)
            except zlib.error as error:
                raise ValueError(str(error)) from None
    return None
