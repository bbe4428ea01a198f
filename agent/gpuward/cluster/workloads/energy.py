"""Charges one device's energy to its holders. No I/O.

The device's counter is exact, but may be read only once a minute, and in that time the device can
change hands. So each round is charged by the power, which is always fresh. When the counter moves,
it corrects the charges since its last move, all in the same proportion.
"""

from collections.abc import Mapping
from math import isnan, nan

from msgspec import Struct

from gpuward.model.workloads import Workload


class _Account(Struct):
    """The energy of one holder, or of the whole device, in joules."""

    settled: float = 0
    estimated: float = 0  # By the power, since the counter last moved.
    seconds: float = 0  # Its share of that time, for a device that does not tell its power.
    shown: float = nan  # A correction can only hold this back, since a total must not fall.

    def add(self, seconds: float, watts: float) -> None:
        self.seconds += seconds
        if not isnan(watts):
            self.estimated += seconds * watts

    def settle(self, joules: float) -> None:
        self.settled += joules
        self.estimated = self.seconds = 0

    def part_of(self, whole: "_Account") -> float:
        """Of what is yet to be settled."""
        if whole.estimated:
            return self.estimated / whole.estimated
        return self.seconds / whole.seconds if whole.seconds else 0

    def show(self) -> None:
        joules = self.settled + self.estimated
        self.shown = joules if isnan(self.shown) else max(self.shown, joules)


class EnergyMeter:
    """The accounts of one device's present holders."""

    def __init__(self) -> None:
        self._accounts: dict[Workload, _Account] = {}
        self._whole = _Account()
        self._counter = nan
        self._has_seen_it_move = False  # Until then, the age of its reading is unknown.

    def total_of(self, workload: Workload) -> float:
        """NaN while nothing is known."""
        account = self._accounts.get(workload)
        return account.shown if account else nan

    def charge(
        self, shares: Mapping[Workload, float], seconds: float, watts: float, counter: float
    ) -> None:
        """One round. `shares` has each holder's part of these seconds. All others are forgotten."""
        self._accounts = {who: self._accounts.get(who) or _Account() for who in shares}
        self._whole.add(seconds, watts)
        for who, account in self._accounts.items():
            account.add(seconds * shares[who], watts)
        step = counter - self._counter
        if step > 0:
            self._correct(step)
        elif step != 0:  # There is no counter, or it has only just appeared or begun again.
            self.interrupt()
        self._counter = counter
        if step > 0 or not isnan(watts):
            for account in self._accounts.values():
                account.show()

    def interrupt(self) -> None:
        """The counter cannot be followed across this moment, so the estimates so far stand."""
        for account in (*self._accounts.values(), self._whole):
            account.settle(account.estimated)
        self._counter, self._has_seen_it_move = nan, False

    def _correct(self, step: float) -> None:
        whole = self._whole
        joules = step if self._has_seen_it_move or not whole.estimated else whole.estimated
        for account in self._accounts.values():
            account.settle(joules * account.part_of(whole))
        whole.settle(joules)
        self._has_seen_it_move = True
