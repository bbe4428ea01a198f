"""`events --follow`: polls the agent for new events, and carries on when the agent restarts."""

import time
from collections.abc import Iterator

from gpuward.cli.client.agent import AgentClient
from gpuward.cli.printing import echo_text
from gpuward.model.events import CloudEvent
from gpuward.util.errors import UserError

POLL_SECONDS = 1.0


def new_events(agent: AgentClient, known: list[CloudEvent]) -> Iterator[CloudEvent]:
    """Yield each event that comes after the known ones, once. It never ends."""
    seen = {event.id for event in known}
    last_id = known[-1].id if known else ""
    has_warned = False
    while True:
        time.sleep(POLL_SECONDS)
        try:
            # An agent that does not know the id sends all that it has, so `seen` is needed too.
            events = agent.events(last_id).events
        except UserError as error:
            if not has_warned:
                echo_text(f"Still trying: {error}", err=True)
            has_warned = True
            continue
        has_warned = False
        for event in events:
            last_id = event.id
            if event.id not in seen:
                seen.add(event.id)
                yield event
