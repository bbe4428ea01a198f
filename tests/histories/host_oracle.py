"""What must hold of the verdicts on the host, given what is really wrong with it."""

from gpuward.model.rdma import LinkState
from tests.histories.host import SCRATCH
from tests.histories.oracle import SPARE_CYCLES, WrongVerdictError

STARRED = ("rdma-port-down", "rdma-nic-lost", "rdma-flapping")
_ENDED_BY_A_REBOOT = ("rdma-nic-lost", "host-memory-uncorrected", "pcie-fatal")


class HostOracle:
    """Raises `WrongVerdictError` for a component's fault that is missing or has no cause."""

    def __init__(self, world):
        self._world, self.troubles = world, []

    @property
    def unmended(self):
        return [trouble for trouble in self.troubles if not trouble.is_mended]

    @property
    def may_fail(self):
        return any(trouble.reason in (*STARRED, SCRATCH.reason) for trouble in self.troubles)

    @property
    def has_lost_evidence(self):
        return not all(trouble.is_sure for trouble in self.troubles)

    def add(self, trouble):
        self.troubles.append(trouble)

    def mended_without_a_reboot(self):
        for trouble in self.troubles:
            trouble.is_mended |= trouble.reason not in _ENDED_BY_A_REBOOT

    def machine_replaced(self):
        for trouble in self.troubles:
            trouble.is_mended = True

    def agent_started(self):
        for trouble in self.troubles:
            trouble.visible_since = None
        if self._world.disk.is_behind or self._world.disk.saved is None:
            self.lose_evidence()

    def rebooted(self, *, with_other_cards):
        if with_other_cards:  # A machine is its set of cards, so this looks like another.
            self.lose_evidence()
        for trouble in self.troubles:
            trouble.is_mended |= trouble.reason in _ENDED_BY_A_REBOOT
            # A port that is down from the start of a boot is judged only by a fault that it has.
            trouble.is_sure &= trouble.was_caught or trouble.reason != "rdma-port-down"

    def lose_evidence(self):
        """As when the state is lost, or an operator says that all is as it should be."""
        for trouble in self.troubles:
            trouble.is_sure = False

    def check_raised(self, fault):
        world, rails = self._world, self._world.machine.host.rails
        asked_for = (SCRATCH.reason, *(STARRED if world.is_in_training_pool else ()))
        if fault.severity == "failed" and fault.reason not in asked_for:
            raise WrongVerdictError("a component was failed unasked", fault)
        in_sight = [nic for nic in rails if nic.is_listed]  # One that a pod has shows nothing.
        if fault.reason == "rdma-fabric-down" and not any(map(self._is_up, in_sight)):
            return
        # A lone rail's outages cannot all be told from its switch's.
        if fault.reason == "rdma-flapping" and len(rails) == 1 and rails[0].outages >= 3:
            return
        if not any(self._is_about(fault, trouble) for trouble in self.troubles):
            raise WrongVerdictError("a healthy component got a fault", fault)

    @staticmethod
    def _is_up(nic):
        return nic.state is LinkState.ACTIVE and nic.is_on_the_bus

    @staticmethod
    def _is_about(fault, trouble):
        is_its_own = trouble.nic is None or fault.subject == trouble.nic.port.id
        return is_its_own and fault.reason == trouble.reason

    def _is_reported(self, trouble):
        faults = self._world.agent.state.memory.faults.values()
        return any(self._is_about(one, trouble) and one.own_severity != "notice" for one in faults)

    def check_flapping(self, trouble):
        """Only beside a rail that stays up can it be told from the switch's doing."""
        others = [nic for nic in self._world.machine.host.rails if nic is not trouble.nic]
        can_be_told = any(map(self._is_up, others)) and not self._world.disk.is_full
        if can_be_told and not self._is_reported(trouble):
            raise WrongVerdictError("a host's fault was not raised in time", trouble)

    def check(self):
        world = self._world
        for trouble in self.unmended:
            if trouble.reason == SCRATCH.reason and not world.has_rules:
                trouble.was_caught, trouble.visible_since = False, None
                if self._is_reported(trouble):
                    raise WrongVerdictError("a fault outlived its rule", trouble)
            elif self._is_reported(trouble):
                trouble.was_caught = True
            elif trouble.was_caught and trouble.is_sure:
                raise WrongVerdictError("a host's fault cleared while it held", trouble)
            elif not (trouble.is_sure and self._can_be_seen(trouble)):
                trouble.visible_since = None
            elif trouble.visible_since is None:
                trouble.visible_since, trouble.cycles_late = world.elapsed, 0
            elif world.elapsed - trouble.visible_since > trouble.deadline:
                trouble.cycles_late += 1
                if trouble.cycles_late > SPARE_CYCLES:
                    raise WrongVerdictError("a host's fault was not raised in time", trouble)

    def _can_be_seen(self, trouble):
        host = self._world.machine.host
        readable = [nic for nic in host.rails if nic.is_listed and nic not in host.unreadable]
        if trouble.reason == SCRATCH.reason:
            return host.check_answers
        if trouble.reason == "fabric-manager-down":  # It is missed only beside a working driver.
            return any(self._world.agent.state.answering.values())
        if trouble.nic is None:
            return True
        return trouble.nic in readable and any(map(self._is_up, readable))
