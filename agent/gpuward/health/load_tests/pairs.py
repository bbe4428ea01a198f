"""Which end of a bad copy between two cards is to blame."""

from collections import Counter
from collections.abc import Collection

Pair = frozenset[str]  # The UUIDs at both ends, whichever of them made the copy.


def blame(bad: Collection[Pair], known: Collection[str]) -> tuple[set[str], set[Pair]]:
    """The cards that the bad pairs point to, and the pairs that point to neither end.

    The cards that are `known` to be bad explain all their pairs. Any other is to blame if its
    copies fail with two cards whose copies fail with no other.
    """
    left = {pair for pair in bad if pair.isdisjoint(known)}
    counts = Counter(card for pair in left for card in pair)

    def witnesses(card: str) -> int:
        return sum(counts[other] == 1 for pair in left if card in pair for other in pair - {card})

    culprits = {card for card in counts if witnesses(card) >= 2}
    return culprits, {pair for pair in left if pair.isdisjoint(culprits)}
