"""What a source is, and what it is given."""

from collections.abc import Callable
from typing import NamedTuple

from gpuward.config import Settings
from gpuward.health.observations import Report
from gpuward.health.state import BusScan, Memory
from gpuward.model.signals import LogPosition
from gpuward.util.service import Service


class SourceContext(NamedTuple):
    """What a source is made from."""

    settings: Settings  # As they are at the start. `Source.reconfigure` brings later ones.
    report: Report  # Call it on the event loop.
    memory: Callable[[], Memory]  # What health remembers, such as the cards. Only to be read.
    log_position: LogPosition | None  # Where the last run stopped reading the kernel's log.
    bus: Callable[[], BusScan | None] = lambda: None  # The accelerators on the PCI bus.


class Source(Service):
    """A service that reads something on the node and reports it. Health evaluates the reports."""

    @property
    def is_ready(self) -> bool:
        """False until its first read has ended. Nothing is written to the Node before then."""
        return True

    def reconfigure(self, settings: Settings) -> None:
        """The policy has changed: `health`, `validation` or `rdma`. No other setting can."""

    def look_again(self) -> None:
        """A maintenance has ended. A source that looks only seldom must do so now."""

    async def run(self) -> None:
        """Work until cancelled. Anything that may block belongs on a thread or in a child."""
        raise NotImplementedError
