"""What must hold of load tests, given which cards are really flawed and really at work."""

from tests.histories.hardware import Cause
from tests.histories.oracle import WrongVerdictError


class LoadOracle:
    """Raises `WrongVerdictError` for a test that is run or judged against the rules."""

    def __init__(self, world):
        self._world = world
        self._unproved = set()  # The cards that have failed, and passed no test since.
        self.has_found_a_slow_card = False  # One that really is.

    def check_load(self, card, *, has_begun):
        site = self._world.site
        if work := site.work_on(card):
            raise WrongVerdictError("a card was load-tested under a holder", work)
        if site.is_open_to_work(card):
            raise WrongVerdictError("a card that takes work was load-tested", has_begun)

    def check_result(self, card, outcome, *, has_run):
        world, flaw = self._world, card.flaw if card else ""
        allowed = {"": ["passed"], "slow": ["passed", "slow"], "wrong bits": ["failed"]}[flaw]
        if outcome.result not in (allowed if has_run else ["could-not-test"]):
            raise WrongVerdictError("a load test was misjudged", (card, outcome))
        self.has_found_a_slow_card |= outcome.result == "slow"
        if has_run and flaw != "wrong bits":
            self._unproved.discard(card)
        is_known = any(one.card is card and one.kind == "bits" for one in world.oracle.unmended)
        if outcome.result == "failed" and not is_known and world.machine.design.vendor == "nvidia":
            world.oracle.add(Cause("bits", card, 5, ("swap",)))
            # No reading shows that its successor is another card.
            world.oracle.needs_clear |= world.machine.design.identity != "unique"

    def excuse(self):
        """A person has said that the node may go on as it is."""
        self._unproved.clear()

    def check(self):
        """After each cycle."""
        world = self._world
        if world.site.repairs.load_test != "required":
            return
        if world.oracle.silences:
            self.excuse()
        self._unproved &= {card for card in world.machine.cards if card.is_listed}
        if self._unproved and not world.agent.is_tainted:
            raise WrongVerdictError("a card returned without its load test", self._unproved)
        if world.agent.is_tainted:
            caught = (one for one in world.oracle.unmended if one.was_caught and one.charged)
            self._unproved |= {cause.card for cause in caught if cause.card}
