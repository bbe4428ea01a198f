"""What must hold of the incidents' series, as a Prometheus that misses no step would see them."""

from collections import Counter

from gpuward.outputs import incident_series
from tests.histories.oracle import WrongVerdictError


class CountOracle:
    """Adds up the counters as `increase()` does, and holds the sum against the truth."""

    def __init__(self, world):
        self._world, self._node = world, None
        self._ever_listed = set()  # Under any name that the node has had.

    def look(self, state, is_without_the_node, is_behind):
        if state.memory.node != self._node:
            self._node, self._last, self._may_reset = state.memory.node, {}, False
            self._increase, self._listed, self._is_exact = 0, {}, True
        # The Node gets no word of a full disk while no card answers.
        is_misled = is_behind and not (state.awaits_node or state.on_the_node.unsaved)
        if is_misled or (is_without_the_node and self._may_reset):
            self._is_exact = False  # It has neither its state nor its Node to go by.
        if state.memory.tallied:
            tallied = state.memory.tallied.items()
            self._ever_listed |= {name for name, one in tallied if one.is_listed}
        if not self._is_exact:
            return
        totals = incident_series.totals_of(state)
        if totals is not None:
            if self._may_reset:
                self._see(incident_series.totals_of(state, as_at_start=True))
                self._may_reset = False
            self._see(totals)
        for name, entry in state.memory.tallied.items():
            if entry.is_listed:
                self._listed[name] = entry.cause.reason

    def note_lost_state(self):
        self._may_reset = True

    def _see(self, totals):
        if totals == self._last:
            return
        if Counter(self._last) - Counter(totals) and (totals or not self._may_reset):
            raise WrongVerdictError("a count of incidents fell", (self._last, totals))
        self._increase += (Counter(totals) - Counter(self._last)).total()
        self._last = dict(totals)

    def check(self):
        """Once all is over."""
        if not self._is_exact:
            return
        if self._increase != len(self._listed):
            raise WrongVerdictError("an incident was miscounted", (self._increase, self._listed))
        for cause in self._world.oracle.causes:
            listed = cause.incidents & self._ever_listed
            is_plain = not (cause.is_tangled or cause.may_be_split)
            if cause.incidents and is_plain and len(listed) != 1:
                raise WrongVerdictError("one cause was not counted once", (cause, self._listed))
        reasons = set(self._listed.values())
        if self._world.load_oracle.has_found_a_slow_card:  # It only degrades, so it is no `Cause`.
            reasons.discard("load-test-slow")
        if reasons and not (self._world.oracle.causes or self._world.host_oracle.troubles):
            raise WrongVerdictError("an incident was counted for nothing", self._listed)
