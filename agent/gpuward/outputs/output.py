"""The interface that every output implements."""

from gpuward.health.node_state import NodeState
from gpuward.model.events import CloudEvent
from gpuward.outputs.outbox import DurableOutbox
from gpuward.outputs.view import NodeView
from gpuward.util.service import Service


class Output(Service):
    """A service that serves or sends what the agent knows. Its failure must delay nothing else.

    Its constructor reads every file that its settings name, so that a bad one stops the start and
    fails `gpuward config check`. It opens no connection until `run`.
    """

    # Events that are to be saved with the node's state until they are delivered.
    durable_outbox: DurableOutbox | None = None

    async def run(self, view: NodeView) -> None:
        """Runs until it is cancelled. Anything that may block belongs on a thread."""
        raise NotImplementedError

    def state_changed(self, state: NodeState) -> None:
        """A verdict, the validation or the quarantine has changed."""

    def event_happened(self, event: CloudEvent) -> None:
        """There is a new event. This may be called before `run`."""
