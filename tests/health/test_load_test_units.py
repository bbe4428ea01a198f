"""What a load test is run on."""

from gpuward.health.load_tests.access import units_of
from tests.support.bench import Bench


def test_cards_that_share_a_uuid_go_by_their_addresses():
    cards = Bench().cards
    for card in cards[:2]:
        card.become(uuid="GPU-twin")
    first, second, third = (card.device for card in cards)
    units = units_of(card.device for card in cards)
    assert [unit.target().uuid for unit in units] == [first.pci, second.pci, third.uuid]
