"""Makes a history from a seed, plays it, and shrinks one that goes wrong."""

import random
from itertools import zip_longest
from typing import NamedTuple

from tests.histories import happenings
from tests.histories.card_happenings import CARD_HAPPENINGS
from tests.histories.cluster import OFFERINGS, OPERATORS, Setup
from tests.histories.cluster_happenings import CLUSTER_HAPPENINGS
from tests.histories.happenings import HAPPENINGS
from tests.histories.hardware import Design
from tests.histories.host_happenings import HOST_HAPPENINGS, host_is_mended
from tests.histories.oracle import SPARE_CYCLES, WrongVerdictError
from tests.histories.repairs import ending
from tests.histories.repairs.happenings import HARMLESS, REPAIR_HAPPENINGS
from tests.histories.repairs.site import Repairs
from tests.histories.world import LONG_ENOUGH, World

TOPOLOGIES = ("none", "switch", "fabric", "partitioned", "mesh", "pairs", "half-board")
WITH_TWO_NUMBERS = HAPPENINGS | HOST_HAPPENINGS | CARD_HAPPENINGS | REPAIR_HAPPENINGS
PAUSES = (0, 1, 5, 30, 30, 130, LONG_ENOUGH)


class Step(NamedTuple):
    name: str
    first: int
    second: int
    pause: int


class History(NamedTuple):
    seed: int
    design: Design
    setup: Setup
    steps: tuple[Step, ...]
    repairs: Repairs | None = None

    def __str__(self):
        steps = (f"  {name}({a}, {b}), then {pause} s" for name, a, b, pause in self.steps)
        parts = ", ".join(str(part) for part in (self.design, self.setup, self.repairs) if part)
        return "\n".join([f"seed {self.seed}: {parts}", *steps])


def generate(seed, *, with_records=True, with_repairs=True):
    chance = random.Random(seed)
    vendor = chance.choice(["nvidia"] * 4 + ["hygon"])
    design = Design(
        vendor,
        cards=chance.choice([1, 1, 2, 2, 3, 4, 4, 5, 6, 7, 8]),
        identity=chance.choice(["unique"] * 4 + ["shared", "blank"]),
        topology=chance.choice(TOPOLOGIES) if vendor == "nvidia" else "none",
        tells_link_ends=chance.random() < 0.5,
        new_driver=chance.random() < 0.6,
        has_reserve=chance.random() < 0.5,
    )
    if design.identity == "shared" and design.cards == 1:
        design = design._replace(identity="blank")  # One card cannot be seen to share.
    weights = {
        name: weight for name, (_, weight, its) in HAPPENINGS.items() if its in (None, vendor)
    }
    names = chance.choices(list(weights), list(weights.values()), k=chance.randint(2, 10))
    numbers = (chance.sample(range(24), 2) for _ in names)
    steps = [Step(name, *next(numbers), chance.choice(PAUSES)) for name in names]
    operator = chance.choice(OPERATORS) if vendor == "nvidia" else "none"
    setup = Setup(chance.choice(OFFERINGS), operator, cap=chance.randint(1, 2))
    weights = {name: weight for name, (_, weight) in CLUSTER_HAPPENINGS.items()}
    for name in chance.choices(list(weights), list(weights.values()), k=chance.randint(0, 5)):
        step = Step(name, chance.randrange(24), 0, chance.choice(PAUSES[:4]))
        steps.insert(chance.randint(0, len(steps)), step)
    if seed % 3 == 1:
        design = design._replace(rails=chance.choice([1, 2, 4]))
        weights = {name: weight for name, (_, weight) in HOST_HAPPENINGS.items()}
        for name in chance.choices(list(weights), list(weights.values()), k=chance.randint(1, 5)):
            step = Step(name, *chance.sample(range(24), 2), chance.choice(PAUSES))
            steps.insert(chance.randint(0, len(steps)), step)
    if seed % 3 == 2 and with_records:
        weights = {name: weight for name, (_, weight) in CARD_HAPPENINGS.items()}
        names = chance.choices(list(weights), list(weights.values()), k=chance.randint(1, 4))
        at = 0  # Mostly early and close together, since they need a node that is otherwise well.
        for name in [chance.choice(["condemned_card_arrives", "neighbour_lies"]), *names]:
            steps.insert(at, Step(name, *chance.sample(range(24), 2), chance.choice(PAUSES)))
            at += chance.choice([1, 1, 2, 3])
    history = History(seed, design, setup, tuple(steps))
    return _with_repairs(history, chance) if has_repairs(seed) and with_repairs else history


def has_repairs(seed):
    return seed % 5 >= 3


def _with_repairs(history, chance):
    """Half of them keep few other steps, since only then is it sure where a repair must lead."""
    repairs = Repairs(
        up_to=chance.choice(["none", "reset", "reset", "reboot", "reboot", "replace", "replace"]),
        evict_after=chance.choice([None, 0, 0, 300]),
        max_per_day=chance.choice([1, 2, 4, 4]),
        load_test=chance.choice(["none", "auto", "auto", "required"]),
        has_reset_command=chance.random() < 0.4,
        reboot_by=chance.choice(["command"] * 4 + ["kured"] * 2 + ["nothing"]),
        reset=chance.choice(["works"] * 3 + ["fails", "hangs", "lies"]),
        reboot=chance.choice(["happens"] * 4 + ["is late", "never comes", "fails"]),
        work=chance.choice(["none", "short jobs", "endless jobs"]),
        is_control_plane=chance.random() < 0.07,
    )
    steps = list(history.steps)
    if chance.random() < 0.5:
        steps = [step for step in steps if chance.random() < 0.15]
    at = chance.randint(0, len(steps) // 2)
    steps.insert(at, Step("card_breaks", *chance.sample(range(120), 2), chance.choice(PAUSES[:4])))
    weights = {name: weight for name, (_, weight) in REPAIR_HAPPENINGS.items()}
    for name in chance.choices(list(weights), list(weights.values()), k=chance.randint(0, 5)):
        step = Step(name, *chance.sample(range(24), 2), chance.choice(PAUSES))
        steps.insert(min(at + chance.randint(0, 3), len(steps)), step)
    return history._replace(steps=tuple(steps), repairs=repairs)


def play(history, **options):
    """Returns what had happened, the verdict on it before everything was mended, and the world."""
    world = World(history.design, history.setup, history.repairs, **options)
    world.run((0, 30, 0, LONG_ENOUGH)[history.seed % 4])
    for name, first, second, pause in history.steps:
        world.repair_oracle.was_hindered |= name not in HARMLESS
        if name in CLUSTER_HAPPENINGS:
            CLUSTER_HAPPENINGS[name][0](world, first)
        else:
            WITH_TWO_NUMBERS[name][0](world, first, second)
        world.run(pause)
    world.run(LONG_ENOUGH)
    if world.oracle.unmended:
        world.run(LONG_ENOUGH)
    truth = (
        world.elapsed,
        world.taint_oracle.needs_clear,
        [(cause.kind, repr(cause.card), cause.is_mended) for cause in world.oracle.causes],
    )
    outcome = _outcome(world)
    if history.repairs:
        ending.let_it_finish(world)
    _mend_the_host(world)
    _mend_everything(world)
    _let_ports_settle(world)  # A reboot with a full disk can bring back a fault that had cleared.
    _take_the_way_out(world)
    if history.repairs:
        ending.check_the_end(world)
    world.oracle.check_returned()
    world.taint_oracle.check_returned()
    world.oracle.check_incidents()
    world.count_oracle.check()
    if history.repairs and world.site.record:
        ending.check_a_day_later(world)
    return truth, outcome, world


def _outcome(world):
    """None where it rightly depends on when the agent was looking."""
    if world.host_oracle.has_lost_evidence or world.site:
        return None
    verdict = world.agent.verdict
    ours = [fault for fault in verdict.faults if fault.key not in verdict.doubted]
    failed = {fault.subject for fault in ours if fault.origin == "card"}
    failed &= {key for key, health in verdict.devices.items() if health == "failed"}
    # Of several causes, one can hide the evidence of another.
    return verdict.node, world.agent.is_tainted, len(world.oracle.unmended) < 2 and sorted(failed)


def _mend_the_host(world):
    host_is_mended(world)
    if world.host_oracle.unmended:
        world.reboot()
    if world.host_oracle.troubles:
        world.skip(3600)
        world.run(LONG_ENOUGH)
    _let_ports_settle(world)


def _let_ports_settle(world):
    is_flapping = any(fault.reason == "rdma-flapping" for fault in world.agent.verdict.faults)
    if is_flapping and not world.oracle.records_are_whole:
        world.disk.is_full = False
        world.skip(3600)  # With its outages lost, each restart has begun its quiet hour again.
        world.agent.cycle()
        world.run(LONG_ENOUGH)


def _mend_everything(world):
    oracle = world.oracle
    if not oracle.unmended and not oracle.may_be_condemned() and not oracle.needs_clear:
        return
    while any(cause.card and "reboot" not in cause.mended_by for cause in oracle.unmended):
        happenings.swap(world, 0, 0)
    if oracle.unmended:
        world.reboot()
    world.run(LONG_ENOUGH)
    if oracle.may_be_condemned() or oracle.needs_clear:
        world.agent.clear()
        world.run(LONG_ENOUGH)


def _take_the_way_out(world):
    """An operator does what `status` says, but runs `clear` only where nothing else can help."""
    cluster = world.cluster
    while world.kills and world.agent.cycles <= SPARE_CYCLES:  # `status` is yet to say anything.
        world.run(30)
    if world.agent.progress.record.check == "capacity":
        if world.taint_oracle.needs_clear:
            world.agent.clear()
        cluster.restart_plugin(world.machine)
        world.run(130)


def is_also_judged_in_full(seed):
    """Runs of seeds, so that they meet every kind of history. The others are played faster."""
    return seed // 60 % 3 == 0


def _compare(rested, judged):
    """Sleeping through cycles must change no event, verdict, stored state or taint."""
    for one, other in zip_longest(rested, judged):
        if one != other:
            raise WrongVerdictError("resting changed a decision", f"{one}\nin place of\n{other}")


def broken_rule(history):
    """None, or the first rule that the history breaks."""
    try:
        truth, outcome, world = play(history)
        if is_also_judged_in_full(history.seed):
            _compare(world.trace, play(history, judges_every_cycle=True)[2].trace)
        its_truth, restarted, _ = play(history, restarts_seed=history.seed)
        # Some things happen only to a node that has returned, so a restart can put them off.
        if its_truth == truth and outcome and restarted not in (None, outcome):
            raise WrongVerdictError("restarts changed the verdict", f"{outcome} to {restarted}")
    except WrongVerdictError as error:
        return error
    return None


def shrink(history, error):
    """The shortest history that we can find that breaks the same rule, and how it does."""
    while True:
        for simpler in _simpler(history):
            if (found := broken_rule(simpler)) and found.rule == error.rule:
                history, error = simpler, found
                break
        else:
            return history, error


def _simpler(history):
    design, steps = history.design, history.steps
    for at in range(len(steps)):
        yield history._replace(steps=steps[:at] + steps[at + 1 :])
    fewest = 2 if design.identity == "shared" else 1
    plain = {"cards": max(design.cards - 1, fewest), "identity": "unique", "topology": "none"}
    for name, value in plain.items():
        if getattr(design, name) != value:
            yield history._replace(design=design._replace(**{name: value}))
    for name in ("offering", "operator"):
        if getattr(history.setup, name) != "none":
            yield history._replace(setup=history.setup._replace(**{name: "none"}))
    for name, value in Repairs._field_defaults.items() if history.repairs else ():
        if getattr(history.repairs, name) != value:
            yield history._replace(repairs=history.repairs._replace(**{name: value}))


def failure_of(seed):
    """None, or the shrunk history and what is wrong with it, as text."""
    history = generate(seed)
    if error := broken_rule(history):
        return "{}\n{}".format(*shrink(history, error))
    return None
