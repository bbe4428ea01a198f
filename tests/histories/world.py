"""A machine, its agent, its cluster and the truth, on one virtual clock."""

import random

from gpuward.health.quarantine import Taints
from tests.histories.agent import Agent, Disk
from tests.histories.cluster import Cluster
from tests.histories.count_oracle import CountOracle
from tests.histories.hardware import Machine
from tests.histories.host_oracle import HostOracle
from tests.histories.oracle import Oracle
from tests.histories.records import Records
from tests.histories.repairs.executor import KilledError
from tests.histories.repairs.load_oracle import LoadOracle
from tests.histories.repairs.oracle import RepairOracle
from tests.histories.repairs.site import Site
from tests.histories.taint_oracle import TaintOracle

# The gaps between cycles after something has happened: short at first, since most is decided then.
GAPS = (1, 1, 3, 6, 11, 12, 35, 60, 130, 130, 260, 35, 12, 12, 35, 35)
LONG_ENOUGH = sum(GAPS)
MOST_KILLS = 4


class World:
    """Everything in one history, and the clock that it runs on."""

    def __init__(
        self, design, setup, repairs=None, *, restarts_seed=None, judges_every_cycle=False
    ):
        """With `restarts_seed`, the agent is also restarted, or killed, at random moments."""
        self.machine, self.disk, self.cluster = Machine(design), Disk(), Cluster(setup)
        self.records = Records()
        self.ideal, self.taint_oracle = Taints(), TaintOracle(self)
        self.oracle, self.judges_every_cycle = Oracle(self), judges_every_cycle
        self.trace, self.cycles_slept = [], 0  # Every event, and the decisions after each cycle.
        self.host_oracle, self.count_oracle = HostOracle(self), CountOracle(self)
        self.is_in_training_pool = self.is_in_maintenance = False
        self.has_rules = bool(design.rails)
        self._restarts = None if restarts_seed is None else random.Random(restarts_seed)
        self.elapsed = self.last_looked = 0.0
        self.machines, self.kills = 1, []
        self.site, self.repair_oracle = repairs and Site(self, repairs), RepairOracle(self)
        self.load_oracle = LoadOracle(self)
        self.start_agent()

    def start_agent(self):
        if self.disk.saved is None and not self.cluster.node["metadata"]["annotations"]:
            self.records.drop_lies()  # Nothing is left to show that its cards are not new.
        self.host_oracle.agent_started()
        if self.site:
            self.repair_oracle.agent_started(has_booted=self.site.follow_boot())
        self.agent = Agent(self)
        self.oracle.agent_started()

    def silence(self, card, seconds):
        self.oracle.note_silence(card, seconds)
        self.agent.silence(card.slot, seconds)

    def set_maintenance(self, is_on):
        self.is_in_maintenance = is_on
        self.oracle.note_maintenance()
        self.agent.set_maintenance(is_on)

    def register(self):
        self.cluster.register()
        if self.site:
            self.site.register()
        self.ideal = Taints()
        self.load_oracle.excuse()
        self.taint_oracle.node_registered()

    def skip(self, seconds):
        """Time in which the agent does not look."""
        self.machine.uptime += seconds
        self.machine.wall += seconds
        self.elapsed += seconds

    def run(self, seconds):
        if self._restarts and self._restarts.random() < 0.4:
            restart_at = self._restarts.randrange(6)
        else:
            restart_at = None
        for number, gap in enumerate(GAPS):
            if seconds <= 0:
                break
            if number == restart_at:
                self._restart_agent()
            self.skip(gap)
            seconds -= gap
            self.cluster.follow(self.machine)
            if self.site:
                self.site.follow()
            self.agent.cycle()
            self.trace.append((self.elapsed, self.agent.decisions, self.cluster.taints))
            self.oracle.check()
            self.host_oracle.check()
            self.taint_oracle.check()
            if self.site:
                self._repair()
            self.last_looked = self.elapsed

    def _restart_agent(self):
        was_paused = self.agent.sources.is_paused
        self.start_agent()
        self.agent.sources.is_paused = was_paused

    def _repair(self):
        self.repair_oracle.note_causes()
        self.load_oracle.check()
        self.survive(self.agent.load_tester.cycle)
        self.survive(self.agent.executor.cycle)
        self.repair_oracle.check()
        if self.site.is_rebooting_now():
            was_paused = self.agent.sources.is_paused
            self.reboot()
            self.agent.sources.is_paused = was_paused

    def survive(self, work, *given):
        """Does some of the executor's work, in which the agent may be killed."""
        try:
            work(*given)
        except KilledError:
            self._restart_agent()

    def may_kill(self, where):
        if self._restarts and len(self.kills) < MOST_KILLS and self._restarts.random() < 0.03:
            self.kills.append(where)
            raise KilledError

    def reboot(self, *, while_off=lambda: None, driver_takes=0):
        cards = {card for card in self.machine.cards if card.is_listed}
        # A shared UUID that only one card has given is believed, and another may give it first.
        if self.machine.design.identity == "shared":
            named = {one.slot for one in self.agent.state.memory.inventory.values() if one.uuid}
            for cause in self.oracle.unmended:
                cause.may_be_split |= bool(cause.card) and cause.card.slot in named
        while_off()
        self.skip(300)
        self.machine.boot()
        self.oracle.mended("reboot")
        self.host_oracle.rebooted(with_other_cards=cards.isdisjoint(self.machine.cards))
        self.start_agent()
        if driver_takes:
            self.machine.driver = "unloaded"
            self.run(driver_takes)
            self.machine.load_driver()
