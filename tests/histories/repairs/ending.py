"""Lets a repair run its course, and says where it must have led."""

from math import inf

from gpuward.model.quarantine import Mode
from tests.histories.oracle import SPARE_CYCLES, WrongVerdictError
from tests.histories.repairs.oracle import DAY, HALTED
from tests.histories.world import LONG_ENOUGH, MOST_KILLS

MOST_ROUNDS = 16  # Longer than all the deadlines of one repair together, but for `wait_timeout`.
# By the kind of a cause, the rung that is sure to be tried first.
FIRST_RUNGS = {"ecc": "reset", "gsp": "reset", "remap": "replace", "bits": "replace"}
FIRST_RUNGS |= dict.fromkeys(("fell", "hang", "driver", "switch"), "reboot")


def let_it_finish(world):
    """With nothing in its way, a repair mends what it can, and else halts and says so."""
    oracle, site = world.repair_oracle, world.site
    _clear_the_way(world)
    _settle(world)
    if not oracle.was_hindered:
        _check_return(world)
        _check_outcome(world)
    elif _only_cause(world) and not oracle.was_cut_short:
        site.end_all_work()
        agent = world.agent
        world.survive(agent.executor.ask, "reboot")
        oracle.was_cut_short |= world.agent is not agent  # The command has failed.
        _settle(world)
        if not oracle.was_cut_short:
            _check_outcome(world, asked="reboot")
    site.end_all_work()
    site.can_load_test = True
    known = {cause.card for cause in world.oracle.unmended if cause.kind == "bits"}
    for card in set(world.machine.cards) - known:
        card.flaw = ""


def check_the_end(world):
    """Once a person has mended whatever was left."""
    _settle(world)
    _take_the_way_out(world)
    world.repair_oracle.check_nothing_is_left()


def check_a_day_later(world):
    world.skip(DAY)
    world.run(130)
    if world.site.record:
        raise WrongVerdictError("the Node's record was left behind", world.site.record)


def _take_the_way_out(world):
    """`clear` is for a card that was slow, and for a required test that may never run."""
    site, cards = world.site, world.machine.cards
    if any(fault.reason == "load-test-slow" for fault in world.agent.verdict.faults):
        world.agent.clear()
        world.run(LONG_ENOUGH)
    for _ in range(MOST_KILLS):  # A kill can undo each try.
        while world.agent.progress.record.check in ("devices", "settle") and world.agent.cycles < 8:
            world.run(130)  # It has just been restarted.
        if world.agent.progress.record.check != "load-test":
            break
        world.agent.validate()
        world.run(LONG_ENOUGH)
        cannot_run = any(card.mig or site.is_open_to_work(card) for card in cards)
        if cannot_run and world.agent.progress.record.check == "load-test":
            world.agent.clear()
            world.run(LONG_ENOUGH)
    if world.agent.executor.status or world.agent.cycles <= SPARE_CYCLES:
        _settle(world)


def _clear_the_way(world):
    cluster = world.cluster
    cluster.answers, cluster.others, world.disk.is_full = True, 0, False
    cluster.switch = cluster.watched_switch = Mode.ENFORCE
    world.site.clear_the_way()
    if world.site.repairs.evict_after is None:
        world.site.end_all_work()


def _settle(world):
    world.run(130)
    for _ in range(MOST_ROUNDS):
        status = world.agent.executor.status
        is_over = status is None or (status.phase in HALTED and not world.site.has_lease)
        is_over &= world.agent.cycles > SPARE_CYCLES  # It may just have been killed.
        if is_over and world.site.reboots_at == inf:
            return
        world.run(LONG_ENOUGH)
    if status and status.phase not in HALTED:
        raise WrongVerdictError("a repair never ended", status)


def _only_cause(world):
    """Of several, one may hide another, or use up the cap."""
    causes, host = world.oracle.causes, world.host_oracle
    is_plain = len(causes) == 1 and not (host.troubles or world.oracle.silences)
    return causes[0] if is_plain and causes[0].was_caught and not causes[0].is_mended else None


def _check_return(world):
    """A device plugin that counted its cards while one was away needs a restart."""
    causes, record = world.oracle.causes, world.agent.progress.record
    if len(causes) == 1 and causes[0].is_mended and not world.oracle.needs_clear:
        is_held = record.check == "capacity" or world.site.repairs.load_test == "required"
        if world.cluster.taints.quarantines and not is_held:
            raise WrongVerdictError("a repaired node did not return", world.agent.executor.status)


def _check_outcome(world, asked=None):
    repairs, oracle, cause = world.site.repairs, world.repair_oracle, _only_cause(world)
    up_to, first = asked or repairs.up_to, cause and FIRST_RUNGS.get(cause.kind)
    if up_to == "none" or not first or (oracle.asked and not asked):
        return
    status = world.agent.executor.status
    if status is None:
        raise WrongVerdictError("a failed node had no repair", cause)
    has_room = len(oracle.acts) < repairs.max_per_day
    is_nvidia = world.machine.design.vendor == "nvidia"
    can_reset = first == "reset" and is_nvidia and world.site.reset == "works"
    can_reboot = first != "replace" and up_to in ("reboot", "replace")
    can_reboot &= world.site.reboot == "happens" and repairs.reboot_by != "nothing"
    can_reboot &= not repairs.is_control_plane
    can_reset &= not (oracle.spent["reset"] or oracle.spent["reboot"])
    if has_room and (can_reset or (can_reboot and not oracle.spent["reboot"])):
        raise WrongVerdictError("a node that a repair can mend was not mended", (cause, status))
    if first == up_to == "replace" and status.phase != "handed-over":
        raise WrongVerdictError("a node that nothing can mend was not handed over", status)
