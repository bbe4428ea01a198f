"""Whether this agent may write to its Node. `writer.Election` decides, and this makes its moves."""

import logging
import time
from collections.abc import Callable

from gpuward.cluster import names, writer
from gpuward.cluster.api_types import FORBIDDEN, ApiError, Json
from gpuward.cluster.node_client import NodeClient

log = logging.getLogger(__name__)

# Where the admission policy refuses the annotation, the agent writes without it for this long.
REFUSED_CLAIM_SECONDS = 600.0


class WriterRole:
    """This agent's role for its Node: the writer, or a standby for another agent."""

    def __init__(self, client: NodeClient, claim: writer.WriterClaim | None) -> None:
        """With no `claim` there is no election, and it is always the writer."""
        self._client = client
        self._election = writer.Election(claim) if claim else None
        self._claim_again_at = 0.0
        self._was_standby = False
        self._inherited_node: Json | None = None
        self.is_writer = False

    def reconfigure(self, claim: writer.WriterClaim | None) -> None:
        if self._election and claim:
            self._election.reconfigure(claim)

    @property
    def rival(self) -> writer.WriterClaim | None:
        """The live agent that writes in this one's place."""
        return self._election.rival if self._election and not self.is_writer else None

    @property
    def next_check(self) -> float | None:
        """The monotonic time at which `update` is due, even if the Node has not changed."""
        return self._election.next_check if self._election else None

    @property
    def may_decide(self) -> bool:
        """After a takeover, nothing is decided until health has the last writer's faults."""
        return self.is_writer and self._inherited_node is None

    def writes_to(self, node: Json) -> bool:
        """Whether a Node that is newer than the last `update`'s still names this agent."""
        if self._election is None or time.monotonic() < self._claim_again_at:
            return self.may_decide
        return self.may_decide and self._election.is_ours(node)

    def is_anothers(self, node: Json) -> bool:
        """Whether the Node names another agent. A Node that names none is not another's."""
        return self._election is not None and self._election.is_anothers(node)

    def take_inherited_node(self) -> Json | None:
        """The Node as another writer left it, once. It may name faults that only that one saw."""
        node, self._inherited_node = self._inherited_node, None
        return node

    def update(self, node: Json, would_write: Callable[[], bool]) -> Json | None:
        """Makes the election's next move. Returns the new Node, if that took a patch. Blocks."""
        patched = self._move(node, would_write)
        if self.is_writer and self._was_standby:
            self._inherited_node = patched or node
        self._was_standby = not self.is_writer
        return patched

    def _move(self, node: Json, would_write: Callable[[], bool]) -> Json | None:
        election, now = self._election, time.monotonic()
        if election is None or now < self._claim_again_at:
            self.is_writer = True
            return None
        self.is_writer = election.is_ours(node)
        claim = election.move(node, now, wants_to_write=self.is_writer or would_write())
        if claim is None:
            return None
        try:
            patched = self._client.patch(node, writer.claim_patch(node, claim))
        except ApiError as error:
            if error.status != FORBIDDEN:
                raise
            log.warning("%s is refused: upgrade the admission policy", names.WRITER_ANNOTATION)
            self._claim_again_at = now + REFUSED_CLAIM_SECONDS
            self.is_writer = True
            return None
        # The election must see its own move, to start timing the answer.
        election.move(patched, time.monotonic(), wants_to_write=False)
        self.is_writer = election.is_ours(patched)
        return patched
