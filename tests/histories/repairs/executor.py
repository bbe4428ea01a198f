"""Drives the real ladder as the daemon does, with variables for a cluster and for the commands."""

import contextlib

import msgspec
from msgspec.structs import replace

from gpuward.health import machine as health
from gpuward.health import repair
from gpuward.health.repair import acts
from gpuward.health.repair.acts import Outcome, Result
from gpuward.model.quarantine import Mode
from gpuward.model.repair import Rung
from tests.histories.oracle import WrongVerdictError
from tests.histories.repairs.site import SERVICE

RESET_TAKES, RESET_TIMEOUT = 10, 300
MOST_ACTS_AT_ONCE = 40


class KilledError(Exception):
    """The agent is killed here."""


def policy_of(repairs):
    return repair.RepairPolicy(
        Rung(repairs.up_to),
        repairs.max_per_day,
        repairs.evict_after,
        wait_timeout=7200,
        reset_timeout=RESET_TIMEOUT,
        has_reset_command=repairs.has_reset_command,
        has_reboot_command=repairs.reboot_by == "command",
        reboot_file="/run/reboot-required" if repairs.reboot_by == "kured" else "",
    )


def _read(text):
    return text and msgspec.json.decode(text, type=repair.Ladder)


class Executor:
    """One run's. Unless the ladder asks for a look, it is told how things were a cycle ago."""

    def __init__(self, world, agent):
        self._world, self._agent, self._site = world, agent, world.site
        self._oracle, self._policy = world.repair_oracle, policy_of(world.site.repairs)
        self.ladder = self._seen = self._resetting = None

    @property
    def status(self):
        return self.ladder and repair.status(self.ladder, self._agent.now)

    def cycle(self):
        world, outcome = self._world, None
        if self.ladder is None:
            if not world.cluster.answers:
                return
            copies = _read(world.disk.ladder), _read(self._site.record)
            self.ladder = repair.merge(*copies, world.machine.node_name)
            self._look()
        if self._resetting and not (outcome := self._end_of_reset()):
            return
        self._go_on(outcome)
        self._look()

    def _go_on(self, outcome=None):
        for _ in range(MOST_ACTS_AT_ONCE):
            step = repair.advance(self.ladder, self._facts(outcome), self._policy, self._agent.now)
            self._adopt(step)
            if step.act is None:
                return
            self._world.may_kill("between a save and an act")
            outcome = getattr(self, _METHODS[type(step.act)])(step.act)
            self._world.may_kill("between an act and its outcome")
            if self._resetting:
                return
            outcome = outcome or Outcome(step.act)
        raise WrongVerdictError("the ladder spins", (outcome, self.ladder))

    def ask(self, up_to):
        """`gpuward repair`, with `--dry-run` first."""
        if self.ladder is None or self._resetting:
            return
        self._look()
        given = self.ladder, self._facts(), self._policy, self._agent.now, up_to and Rung(up_to)
        self._oracle.check_plan(repair.plan(*given))
        with contextlib.suppress(repair.RefusedError):
            step = repair.ask(*given)
            self._oracle.note_asked(up_to)
            self._adopt(step)

    def _adopt(self, step):
        if step.ladder.revision != self.ladder.revision:
            self._world.may_kill("before a save")
        self.ladder = step.ladder
        # The daemon lets nothing come between the last look and these, not even the Node's copy.
        self._save(is_for_the_node=not isinstance(step.act, acts.Reset | acts.Reboot))
        self._oracle.note_events(step.events)

    def _save(self, act=None, *, is_for_the_node=True):
        world, site, ladder = self._world, self._site, self.ladder
        kept = replace(ladder, tries={})
        if not world.disk.is_full and world.disk.ladder != (text := msgspec.json.encode(kept)):
            world.disk.ladder = text
            world.may_kill("between the two saves")
        if world.cluster.answers and is_for_the_node:
            record = repair.for_node(ladder)
            site.record, hold = record and msgspec.json.encode(record), site.hold
            site.hold = "keep" if record and self._is_in_a_reset() else "none"
            site.hold = "whole-node" if record and ladder.needs_whole_node else site.hold
            if site.hold != hold:
                self._agent.reconcile()
        if world.disk.is_full:
            return Outcome(act, Result.FAILED, "the disk is full")
        return self._unless_cut_off(act)

    def _is_in_a_reset(self):
        return self.ladder.repair and self.ladder.repair.phase == "resetting"

    def _unless_cut_off(self, act):
        if not self._world.cluster.answers:
            return Outcome(act, Result.FAILED, "the API server does not answer")
        return None

    def _facts(self, outcome=None):
        site, (cluster, holders) = self._site, self._seen
        if cluster:
            ours = {"has_lease": site.has_lease, "paused_operands": frozenset(site.paused)}
            cluster = replace(cluster, **ours)
        cards = self._world.machine.cards
        return repair.Facts(
            health=repair.health_facts(self._agent.node_state),
            cluster=cluster,
            holders=holders,
            why_unknown="" if cluster and holders is not None else "it does not answer",
            persistent=frozenset(card.slot for card in cards if card not in site.persistence_off),
            outcome=outcome,
        )

    def _look(self, act=None):
        can_list = self._site.can_list_holders
        self._seen = self._cluster_facts(), tuple(self._holders()) if can_list else None
        return self._unless_cut_off(act)

    def _cluster_facts(self):
        site, cluster = self._site, self._world.cluster
        if not cluster.answers:
            return None
        is_upgrading = site.is_upgrading or self._agent.sources.is_paused
        troubles = repair.health_facts(self._agent.node_state).troubles
        tainted = {one.device.uuid for one in cluster.taints.devices}
        failed = {card.uuid for trouble in troubles for card in trouble.cards}
        is_kept_idle = bool(cluster.taints.unhealthy or tainted & (failed or tainted))
        return repair.ClusterFacts(
            mode=cluster.switch,
            has_slot=is_kept_idle and Mode.ENFORCE in cluster.slots,
            is_node_tainted=bool(cluster.taints.unhealthy),
            is_lease_free=not site.others_hold_the_lease,
            is_control_plane=site.repairs.is_control_plane,
            upgrade="the driver is being upgraded" if is_upgrading else "",
            pool_size=site.pool[0],
            pool_failed=site.pool[1] + 1,
            pods=tuple(
                acts.Pod("a", one.name, one.name, one.is_daemon, one.is_terminating, one.opts_out)
                for one in site.pods
            ),
        )

    def _holders(self):
        site = self._site
        for pod in site.pods:
            if pod.card:
                yield repair.Holder(pod.card.slot, "python", pod.name)
        for name, card in site.processes:
            yield repair.Holder(card.slot, name, is_service=name == SERVICE)
        for operand in site.operands:
            for card in self._world.machine.cards:
                yield repair.Holder(card.slot, operand, f"gpu/{operand}", operand)

    def _take_lease(self, act):
        if self._world.cluster.answers and not self._site.has_lease:
            if self._site.others_hold_the_lease:
                return Outcome(act, Result.NOT_DONE, "another node has it")
            self._oracle.check_lease()
            self._site.has_lease = True
        return self._unless_cut_off(act)

    def _give_back_lease(self, act):
        self._site.has_lease &= not self._world.cluster.answers
        return self._unless_cut_off(act)

    def _evict(self, act):
        if not self._world.cluster.answers:
            return self._unless_cut_off(act)
        names = {pod.name for pod in act.pods}
        pods = [pod for pod in self._site.pods if pod.name in names]
        self._oracle.check_eviction(pods)
        if refused := [pod.name for pod in pods if not self._site.evict(pod)]:
            return Outcome(act, Result.FAILED, f"a disruption budget keeps {', '.join(refused)}")
        return None

    def _pause_operands(self, act):
        if self._world.cluster.answers:
            self._oracle.check_pause()
            self._site.paused = dict.fromkeys(act.operands, self._world.elapsed) | self._site.paused
        return self._unless_cut_off(act)

    def _restore_operands(self, act):
        if self._world.cluster.answers:
            self._site.paused = {}
        return self._unless_cut_off(act)

    def _note_reset(self, act):
        self._agent.take(health.note_reset, act.reset)
        self._agent.reconcile()

    def _cards(self, act):
        """As nvidia-smi finds them: the first with that UUID, or else the one at that address."""
        machine = self._world.machine
        by_name = {machine.uuid_of(card): card for card in reversed(machine.cards)}
        by_name |= {f"{card.slot}.0": card for card in machine.cards}
        return [by_name[name] for one in act.cards if (name := one.uuid or one.pci) in by_name]

    def _reset(self, act):
        site, cards = self._site, self._cards(act)
        self._oracle.check_reset(cards)
        were_on = set(cards) - site.persistence_off
        site.persistence_off |= were_on
        takes = RESET_TIMEOUT if site.reset == "hangs" else RESET_TAKES
        self._resetting = act, cards, were_on, self._world.elapsed + takes
        self._agent.sources.is_closed = True

    def _end_of_reset(self):
        act, cards, were_on, ends_at = self._resetting
        if self._world.elapsed < ends_at:
            return None
        has_succeeded = self._site.finish_reset(cards)
        self._world.may_kill("after a reset, with persistence mode off")
        self._site.persistence_off -= were_on
        self._resetting, self._agent.sources.is_closed = None, False
        return Outcome(act) if has_succeeded else Outcome(act, Result.FAILED, "it exited 255")

    def _restore_persistence(self, act):
        self._site.persistence_off -= set(self._cards(act))

    def _reboot(self, act):
        self._oracle.check_reboot()
        if act.file:
            self._site.has_reboot_file = True
        elif not self._site.ask_for_reboot():
            return Outcome(act, Result.FAILED, "it exited 1")
        return None

    def _remove_reboot_file(self, _):
        self._site.has_reboot_file = False


_METHODS = {
    acts.Save: "_save",
    acts.Look: "_look",
    acts.TakeLease: "_take_lease",
    acts.GiveBackLease: "_give_back_lease",
    acts.Evict: "_evict",
    acts.PauseOperands: "_pause_operands",
    acts.RestoreOperands: "_restore_operands",
    acts.NoteReset: "_note_reset",
    acts.Reset: "_reset",
    acts.RestorePersistence: "_restore_persistence",
    acts.Reboot: "_reboot",
    acts.RemoveRebootFile: "_remove_reboot_file",
}
