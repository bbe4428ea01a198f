"""Which agent writes to a Node, where two think that it is theirs. No I/O.

The Node names its writer in an annotation, which is written once and is no heartbeat. Another
agent that wants to write puts a question there. A live writer sees that through its watch, and
answers by removing it. If the question stands for too long, the asker takes over. Each of these
changes names the Node's version, so only one of two rivals can make it.
"""

import contextlib
import secrets
import socket
from pathlib import Path

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from gpuward.cluster import names
from gpuward.cluster.api_types import Json

# How long a writer has to answer, and how long an answer is believed. Together they bound the time
# that a dead writer holds up a live agent.
ANSWER_SECONDS, TRUST_SECONDS = 6.0, 5.0


class Claim(Struct, frozen=True, omit_defaults=True):
    """`agent` stands for a state folder, which only one live process on a machine can lock.

    `host` is told only in an answer: it is a pod's name, and would make every restart a write.
    """

    agent: str
    boot: str = ""
    namespace: str = ""
    question: str = ""
    host: str = ""


def claim_for(state_dir: Path, boot_id: str, namespace: str) -> Claim:
    """A copy of the folder has another inode, and so is another agent's."""
    try:
        folder = state_dir.stat()
        agent = names.digest(str(folder.st_dev), str(folder.st_ino))
    except OSError:
        agent = secrets.token_hex(8)
    return Claim(agent, names.digest(boot_id), namespace)


def claim_on(node: Json) -> Claim | None:
    with contextlib.suppress(KeyError, msgspec.DecodeError):
        return msgspec.json.decode(names.annotations_of(node)[names.WRITER_ANNOTATION], type=Claim)
    return None


def namespace_of(node: Json) -> str | None:
    """The `kubernetes.namespace` of the agent that writes to it, if the Node says."""
    claim = claim_on(node)
    return claim.namespace if claim else None


def claim_patch(node: Json, claim: Claim) -> Json:
    annotations = {names.WRITER_ANNOTATION: msgspec.json.encode(claim).decode()}
    version = node["metadata"]["resourceVersion"]
    return {"metadata": {"resourceVersion": version, "annotations": annotations}}


class Election:
    """One agent's side of it. Times are uptimes."""

    def __init__(self, own: Claim) -> None:
        self._own, self._has_claimed = own, False
        self._seen: Claim | None = None  # A rival's claim,
        self._seen_since = 0.0  # and since when it has been as it is.
        self.rival: Claim | None = None  # One that is known to have been alive.
        self.next_look: float | None = None

    def is_ours(self, node: Json) -> bool:
        claim = claim_on(node)
        return claim is not None and replace(claim, question="", host="") == self._own

    def move(self, node: Json, now: float, *, wants_to_write: bool) -> Claim | None:
        """What the annotation should become, or None if it should stay as it is."""
        claim, self.next_look = claim_on(node), None
        if claim and self.is_ours(node):
            self._has_claimed, self._seen, self.rival = True, None, None
            return replace(self._own, host=socket.gethostname()) if claim.question else None
        # Ours from before a reboot. If it comes back later, a machine with a cloned disk is alive.
        if claim is None or (claim.agent == self._own.agent and not self._has_claimed):
            return self._own
        if claim != self._seen:
            was_asked = self._seen is not None and bool(self._seen.question)
            if self._has_claimed or (was_asked and not claim.question):
                self.rival = claim
            self._seen, self._seen_since = claim, now
        due = self._seen_since + (ANSWER_SECONDS if claim.question else TRUST_SECONDS)
        if claim.question:
            self.next_look = due
            return self._own if now >= due else None
        if self.rival and not wants_to_write:
            return None
        if now >= due or (wants_to_write and not self.rival):
            return replace(claim, question=secrets.token_hex(4))
        self.next_look = due
        return None
