"""A card's record, which follows it from node to node.

`history` lists the incidents that are charged to each card. `condemnation` keeps a card's record
and its faults in step: a fault that asks for a new card condemns it, and a condemned card gets
such a fault wherever it turns up. `sharing` says what to read from the cluster and write to it, and
how far another node's record is believed.
"""

from gpuward.health.card_records import condemnation, history, sharing
from gpuward.health.transition import Transition


def follow(transition: Transition) -> None:
    """The end of every step."""
    condemnation.follow(transition, sharing.awaited(transition))
    history.follow(transition)
    transition.state.errands = sharing.errands(transition)
