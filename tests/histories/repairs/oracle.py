"""What a repair may do, given what is really wrong and who is really at work."""

from gpuward.model.quarantine import Mode
from tests.histories.host_oracle import STARRED
from tests.histories.oracle import WrongVerdictError
from tests.histories.repairs.site import RUNGS, SERVICE

DAY = 86400
HALTED = ("stopped", "handed-over")


def _require(is_so, rule, detail=""):
    if not is_so:
        raise WrongVerdictError(rule, detail)


class RepairOracle:
    """Raises `WrongVerdictError` for an act that the rules forbid, as it is about to be made."""

    def __init__(self, world):
        self._world = world
        self.asked = None  # The highest rung that a person has allowed, until the node is well.
        self.spent = {"reset": [], "reboot": []}  # The causes that have had that rung.
        self.acts = []  # When each reset and reboot was made.
        self.was_hindered = False  # Something has happened that may rightly stop a repair.
        self.was_cut_short = False  # An act may have been counted, and never made.
        self._has_told_of_a_stop = False
        self._failed_since = None

    @property
    def _site(self):
        return self._world.site

    def may_go_to(self, rung):
        return RUNGS.index(rung) <= max(
            map(RUNGS.index, (self._site.repairs.up_to, self.asked or "none"))
        )

    def note_asked(self, up_to):
        by_default = max(self._site.repairs.up_to, "reset", key=RUNGS.index)
        self.asked = max(self.asked or "none", up_to or by_default, key=RUNGS.index)

    def note_events(self, events):
        self._has_told_of_a_stop |= any(event.type.endswith("stopped") for event in events)

    def agent_started(self, *, has_booted):
        if self._site.has_lease and not has_booted:
            self.was_hindered = self.was_cut_short = True

    def forget(self):
        """Neither the disk nor the Node has a count any more, or this is another machine."""
        self.spent, self.acts = {"reset": [], "reboot": []}, []

    def _causes(self):
        """What is really wrong, or was until a moment ago, and that nobody has silenced."""
        world = self._world
        is_told = world.machine.design.identity == "unique" and world.oracle.records_are_whole
        causes = [
            one
            for one in world.oracle.recent
            if not (is_told and world.oracle.is_surely_silenced(one))
        ]
        return causes + [one for one in world.host_oracle.troubles if one.reason in STARRED]

    def _check_act(self, rung):
        world, site, cluster = self._world, self._site, self._world.cluster
        _require(self._causes(), "a healthy node was acted on", world.agent.verdict.faults)
        _require(self.may_go_to(rung), "a repair went above up_to", rung)
        _require(cluster.answers, "an act was made without the API server")
        _require(cluster.switch is Mode.ENFORCE, "an act was made in observe mode")
        _require(not world.is_in_maintenance, "an act was made during maintenance")
        _require(not site.is_upgrading, "an act was made during an upgrade")
        has_a_slot = cluster.taints.quarantines and Mode.ENFORCE in cluster.slots
        _require(has_a_slot, "an act was made without a taint and its slot")
        _require(site.has_lease, "an act was made without a Lease")
        size, failed = site.pool[0], site.pool[1] + 1
        is_shared = failed >= 3 and 2 * failed > size
        _require(self.asked or not is_shared, "an act was made while most of the pool has failed")

    def check_lease(self):
        _require(self._causes(), "a healthy node took a Lease")
        _require(self.may_go_to("reset"), "a repair went above up_to", "it took a Lease")

    def check_pause(self):
        self._check_act("reset")

    def check_eviction(self, pods):
        self._check_act("reset")
        delay = self._site.repairs.evict_after
        _require(delay is not None, "a pod was evicted without leave", pods)
        has_waited = self._world.elapsed - self._failed_since >= delay
        _require(self.asked or has_waited, "a pod was evicted too soon", pods)
        for pod in pods:
            _require(not (pod.is_daemon or pod.opts_out), "a pod that must stay was evicted", pod)
            is_in_the_way = self.may_go_to("reboot") or (pod.card and self._causes_on(pod.card))
            _require(is_in_the_way, "a healthy card's pod was evicted", pod)

    def _causes_on(self, card):
        """A link has two ends, and the fault of a switch or a driver may show on any card."""
        causes = [one for one in self._causes() if one in self._world.oracle.causes]
        own = [one for one in causes if one.card is card]
        return own or [one for one in causes if not one.charged]

    def check_reset(self, cards):
        world, site = self._world, self._site
        self._check_act("reset")
        is_nvidia = world.machine.design.vendor == "nvidia"
        _require(is_nvidia or site.repairs.has_reset_command, "a DCU had a built-in reset")
        for card in cards:
            _require(self._causes_on(card), "a healthy card was reset", card)
            holders = site.holders_of(card)
            _require(not holders, "a card was reset under a holder", holders)
            _require(not site.is_open_to_work(card), "a card that takes work was reset", card)
        self._count("reset", [cause for card in cards for cause in self._causes_on(card)])

    def check_reboot(self):
        site = self._site
        self._check_act("reboot")
        _require(not site.repairs.is_control_plane, "a control-plane node was rebooted")
        _require(site.repairs.reboot_by != "nothing", "a reboot was made with no way to")
        _require(self._world.cluster.taints.unhealthy, "a node that takes work was rebooted")
        work = [pod.name for pod in site.pods if not pod.is_daemon]
        work += [name for name, _ in site.processes if name != SERVICE]
        _require(not work, "a node was rebooted under work", work)
        self._count("reboot", self._causes())

    def _count(self, rung, causes):
        world = self._world
        _require(self._site.can_list_holders, "an act was made without a look at the holders")
        _require(not world.disk.is_full, "an act was made without a confirmed save")
        unspent = [cause for cause in causes if cause not in self.spent[rung]]
        _require(unspent, f"one cause had a second {rung}", causes)
        self.spent[rung].append(unspent[0])
        self.acts.append(world.elapsed)
        # Two repairs in vain condemn a card, and nothing shows that its successor is another.
        is_in_vain = any(one.kind == "link" for one in world.oracle.unmended) or len(self.acts) > 1
        world.oracle.needs_clear |= is_in_vain and world.machine.design.identity != "unique"
        today = sum(world.elapsed - at < DAY for at in self.acts)
        _require(today <= self._site.repairs.max_per_day, "the daily cap was passed", self.acts)

    def check_kured(self):
        """It is about to reboot the node for our file."""
        _require(self._site.has_lease, "kured's file outlived its repair")

    def check_plan(self, plan):
        _require(plan.summary, "a dry run says nothing", plan)
        _require(self._causes() or not plan.steps, "a healthy node would be acted on", plan)

    def note_causes(self):
        if not self._causes():
            self._failed_since = None
        elif self._failed_since is None:
            self._failed_since = self._world.last_looked

    def check(self):
        """After each cycle."""
        world, executor = self._world, self._world.agent.executor
        if executor.ladder is None or not world.agent.node_state.is_ready:
            return
        if executor.ladder.replacement_needed:
            _require(self.may_go_to("replace"), "a repair went above up_to", "it handed over")
        if (status := executor.status) is None:
            is_recorded = world.cluster.answers and not world.disk.is_full
            self.asked = None if is_recorded else self.asked
            self._has_told_of_a_stop = False
        elif status.phase in HALTED:
            _require(status.detail and status.way_out, "a stop does not say why", status)
            if status.phase == "stopped" and not status.dry_run:
                _require(status.cause, "a stop does not say why", status)
                is_told = self._has_told_of_a_stop or world.kills
                _require(is_told, "a stop had no event", status)
        elif not status.dry_run:
            _require(status.deadline is not None, "a step has no deadline", status)

    def check_nothing_is_left(self):
        """On a node that is well."""
        site, ladder = self._site, self._world.agent.executor.ladder
        left = {
            "a Lease": site.has_lease,
            "a paused operand": site.paused,
            "persistence mode off": site.persistence_off,
            "kured's file": site.has_reboot_file,
            "a repair": self._world.agent.executor.status,
            "GPUReplacementNeeded": ladder.replacement_needed,
        }
        for what, is_left in left.items():
            _require(not is_left, f"{what} was left behind", ladder)
