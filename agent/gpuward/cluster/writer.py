"""Elects the one agent that writes to a Node, in case two think that it is theirs. No I/O.

The Node names its writer in an annotation, which is written once and is no heartbeat. Another
agent that wants to write puts a question there. A live writer sees that through its watch, and
answers by removing it. If no answer comes in time, the asker takes over. Each of these
changes names the Node's version, so only one of two rivals can make it.
"""

import contextlib
import secrets
import socket
from pathlib import Path

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from gpuward import __version__
from gpuward.cluster import names
from gpuward.cluster.api_types import Json

# How long a writer has to answer, and how long after an answer it is not asked again. Together they
# bound the time for which a dead writer blocks a live agent.
ANSWER_SECONDS, TRUST_SECONDS = 6.0, 5.0


class WriterClaim(Struct, frozen=True, omit_defaults=True):
    """The writer annotation: one agent's claim to be the Node's writer."""

    agent: str  # A hash of its state folder, which only one live process on a machine can lock.
    boot: str = ""  # A hash of the boot id.
    namespace: str = ""
    question: str = ""  # A random token, put there by another agent that wants to write.
    host: str = ""  # Only in an answer: it is a pod's name, and would make every restart a write.
    # For `gpuward fleet status`. They say nothing about who the writer is.
    version: str = ""
    mode: str = ""  # Its own `quarantine.mode`, so that turning the fleet's switch is no write.

    @property
    def identity(self) -> tuple[str, str, str]:
        return self.agent, self.boot, self.namespace


def claim_for(state_dir: Path, boot_id: str, namespace: str) -> WriterClaim:
    """This agent's claim. A copy of the folder has another inode, and so is another agent's."""
    try:
        folder = state_dir.stat()
        agent = names.digest(str(folder.st_dev), str(folder.st_ino))
    except OSError:
        agent = secrets.token_hex(8)
    return WriterClaim(agent, names.digest(boot_id), namespace, version=__version__)


def claim_on(node: Json) -> WriterClaim | None:
    with contextlib.suppress(KeyError, msgspec.DecodeError):
        return msgspec.json.decode(
            names.annotations_of(node)[names.WRITER_ANNOTATION], type=WriterClaim
        )
    return None


def namespace_of(node: Json) -> str | None:
    """The `kubernetes.namespace` of the agent that writes to it, if the Node says.

    It goes into URLs, so it must be no more than a name.
    """
    claim = claim_on(node)
    return claim.namespace if claim and claim.namespace.replace("-", "").isalnum() else None


def claim_patch(node: Json, claim: WriterClaim) -> Json:
    annotations = {names.WRITER_ANNOTATION: msgspec.json.encode(claim).decode()}
    return names.metadata_patch(node, annotations=annotations)


class Election:
    """One agent's side of the election. Times are monotonic."""

    def __init__(self, own: WriterClaim) -> None:
        self._own = own
        self._has_claimed = False  # This process has seen its own claim on the Node.
        self._seen: WriterClaim | None = None  # Another agent's claim, as it was last seen.
        self._seen_since = 0.0  # When that last changed.
        self.rival: WriterClaim | None = None  # Another writer that is known to have been alive.
        self.next_check: float | None = None  # When `move` is due, even if nothing changes.

    def reconfigure(self, own: WriterClaim) -> None:
        self._own = own

    def is_ours(self, node: Json) -> bool:
        claim = claim_on(node)
        return claim is not None and claim.identity == self._own.identity

    def is_anothers(self, node: Json) -> bool:
        claim = claim_on(node)
        if claim is None or self.is_ours(node):
            return False
        # A claim from our state folder is our own from before a reboot. But if it has replaced
        # the one that this process made, it is that of a live machine with a cloned disk.
        return claim.agent != self._own.agent or self._has_claimed

    def move(self, node: Json, now: float, *, wants_to_write: bool) -> WriterClaim | None:
        """What the annotation should become, or None if it should stay as it is."""
        claim = claim_on(node)
        self.next_check = None
        if claim and self.is_ours(node):
            self._has_claimed = True
            self._seen = self.rival = None
            if claim.question:
                return replace(self._own, host=socket.gethostname())
            return None if replace(claim, host="") == self._own else self._own
        if claim is None or not self.is_anothers(node):
            return self._own
        return self._challenge(claim, now, wants_to_write=wants_to_write)

    def _challenge(
        self, claim: WriterClaim, now: float, *, wants_to_write: bool
    ) -> WriterClaim | None:
        """The move against another agent's claim: ask it, wait for it, or take over."""
        if claim != self._seen:
            was_asked = self._seen is not None and bool(self._seen.question)
            if self._has_claimed or (was_asked and not claim.question):
                self.rival = claim
            self._seen, self._seen_since = claim, now
        due = self._seen_since + (ANSWER_SECONDS if claim.question else TRUST_SECONDS)
        if claim.question:
            self.next_check = due
            return self._own if now >= due else None
        if self.rival and not wants_to_write:
            return None
        if now >= due or (wants_to_write and not self.rival):
            return replace(claim, question=secrets.token_hex(4))
        self.next_check = due
        return None
