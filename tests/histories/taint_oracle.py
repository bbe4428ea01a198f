"""What must hold of the Node's taints, given what the cluster really is."""

from gpuward.model.quarantine import Mode
from tests.histories.oracle import WrongVerdictError

# For so many cycles a well node must have had something, before it is sure to be remembered.
SURE_CYCLES = 3


class TaintOracle:
    """Raises `WrongVerdictError` for a taint that comes or goes against the rules."""

    def __init__(self, world):
        self._world, self._before = world, world.cluster.taints
        self._had, self._cycles = None, 0
        self.needs_clear = self._was_told_to_go_on = False

    def forgive(self):
        """What the node had, it need not get back."""
        self._had, self._cycles = None, 0

    def note_clear(self, *, had_no_fault):
        self._was_told_to_go_on |= had_no_fault

    def node_registered(self):
        self._before, self._was_told_to_go_on = self._world.cluster.taints, False
        self.forgive()

    def check_change(self):
        """After each of the agent's writes."""
        world, cluster = self._world, self._world.cluster
        before, after = self._before, cluster.taints
        self._before = after
        is_new = after.unhealthy not in (None, before.unhealthy)
        is_new |= after.degraded not in (None, before.degraded)
        is_new |= bool(after.devices.keys() - before.devices.keys())
        if is_new and (cluster.switch is not Mode.ENFORCE or not cluster.answers):
            raise WrongVerdictError("a taint was added against the switch", after)
        has_a_slot = Mode.ENFORCE in cluster.slots and cluster.others < cluster.cap
        if after.quarantines and not has_a_slot:
            raise WrongVerdictError("the cap was broken", after)
        if before.is_unvalidated and not (after.is_unvalidated or cluster.offered.devices):
            self._lifted_early("a new node offers no device")
        if before.unhealthy and not after.unhealthy:
            self._check_return()
        failed = {fault.uuid for fault in world.agent.verdict.failed}
        still_tainted = {tainted.device.uuid for tainted in after.devices}
        if (failed - still_tainted) & {tainted.device.uuid for tainted in before.devices}:
            raise WrongVerdictError("a taint lifted early", "its device has failed")

    def _check_return(self):
        world, had, has = self._world, self._had, self._world.cluster.offered
        if world.agent.is_tainted:
            raise WrongVerdictError("a taint lifted early", "the node is not well")
        is_remembered = had and world.oracle.records_are_whole
        silenced = world.oracle.silences
        cards = sum(card.is_listed for card in world.machine.cards if card not in silenced)
        if is_remembered and had[1] == cards:
            files, devices = had[0]
            # The plugin may have been counting cards that virtual machines had taken.
            taken = sum(card.in_a_vm for card in world.machine.cards)
            least = max(min(devices, cards) - taken, min(devices, 1))
            if set(files) - set(has.files) or has.devices < least:
                self._lifted_early(f"the node had {had[0]}, and has {has}")

    def _lifted_early(self, why):
        if not self._was_told_to_go_on:
            raise WrongVerdictError("a taint lifted early", why)

    def check(self):
        """After each cycle."""
        world, cluster, verdict = self._world, self._world.cluster, self._world.agent.verdict
        if world.agent.progress.record.stage == "passed":
            has = cluster.offered, len(verdict.devices)
            is_the_same = has == self._had and verdict.node == "healthy"
            self._had, self._cycles = has, self._cycles + 1 if is_the_same else 0
        elif self._cycles < SURE_CYCLES:
            self.forgive()
        enforces = cluster.switch is cluster.watched_switch is Mode.ENFORCE and cluster.answers
        has_failed = any(fault.key not in verdict.doubted for fault in verdict.failed)
        if has_failed and enforces and cluster.has_room and not cluster.taints.quarantines:
            raise WrongVerdictError("a failed node was not tainted", verdict.faults)

    def check_returned(self):
        cluster = self._world.cluster
        if cluster.node["spec"].get("taints") or cluster.rules or cluster.slots:
            left = cluster.node["spec"], cluster.slots, self._world.agent.progress.record
            raise WrongVerdictError("a taint outlived its cause", left)
