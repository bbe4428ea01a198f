"""The arithmetic test: every block of a launch does the same work, and the results are a vote."""

import random
from collections import Counter
from collections.abc import Sequence

from gpuward.sources.load_test import reference
from gpuward.sources.load_test.cuda import CudaDevice
from gpuward.sources.load_test.errors import (
    UNSUPPORTED_PTX_VERSION,
    CallError,
    InapplicableError,
    UntestableError,
)
from gpuward.sources.load_test.findings import LEAST_TRIES, Findings
from gpuward.sources.load_test.formats import THREADS, Format
from gpuward.sources.load_test.reference import Ballot

# How long a launch is made to last. In a shorter one, the cost of launching would lower the speed.
SHORTEST_LAUNCH, LONGEST_LAUNCH = 0.005, 0.1
FIRST_STEPS, MOST_STEPS, MOST_GROWTH = 4, 2**24, 16
MOST_STEPS_FOR_THE_CPU = 64
MOST_ROUNDS_TO_SETTLE = 16


def run(device: CudaDevice, kind: Format, findings: Findings) -> None:
    if device.capability < kind.module:
        raise InapplicableError(f"its kernel needs compute capability {kind.module / 10}")
    try:
        _run_rounds(device, kind, findings)
    except CallError as error:
        if error.code == UNSUPPORTED_PTX_VERSION and kind.needs_new_driver:
            raise InapplicableError("the driver is too old to compile this format") from None
        raise


def _run_rounds(device: CudaDevice, kind: Format, findings: Findings) -> None:
    """Each round has new data, and its launch is sized by how long the last one took."""
    aim = min(max(findings.seconds / 8, SHORTEST_LAUNCH), LONGEST_LAUNCH)
    steps = FIRST_STEPS

    def one_round() -> None:
        nonlocal steps
        if kind.is_exact and steps > MOST_STEPS_FOR_THE_CPU:
            _launch(device, kind, MOST_STEPS_FOR_THE_CPU, findings)
        blocks, seconds = _launch(device, kind, steps, findings)
        if seconds >= aim / 2:
            findings.add_speed(blocks * steps * kind.operations, seconds)
        growth = aim / max(seconds, aim / MOST_GROWTH)
        steps = min(max(round(steps * growth), 1), MOST_STEPS)

    for _ in findings.rounds(least=LEAST_TRIES):
        one_round()
    for _ in range(MOST_ROUNDS_TO_SETTLE):  # The time may have run out while launches were short.
        if findings.speed is None:
            one_round()
            findings.heartbeat()


def _launch(device: CudaDevice, kind: Format, steps: int, findings: Findings) -> tuple[int, float]:
    """Returns how many blocks ran, and for how long."""
    seed = random.getrandbits(64)
    ballots, seconds = device.compute(kind, seed, steps)
    expected = None
    if kind.is_exact and steps <= MOST_STEPS_FOR_THE_CPU:
        expected = reference.expected_hash(kind.kernel, seed, steps, THREADS)
    wrong, bad_sms = count_votes(ballots, expected)
    findings.sms.update(ballot.sm for ballot in ballots if ballot.threads)
    if wrong:
        findings.bad_sms |= bad_sms
        where = f" on SM {', '.join(map(str, sorted(bad_sms)[:8]))}" if bad_sms else ""
        told = f"{wrong} of {len(ballots)} blocks got another result{where}"
        findings.add_wrong(wrong, f"{told} (seed {seed:#x}, {steps} steps)")
    return len(ballots), seconds


def count_votes(ballots: Sequence[Ballot], expected: int | None) -> tuple[int, set[int]]:
    """How many blocks were wrong, and on which SMs. `expected` is the CPU's hash, if it has one.

    Blocks that differ from each other prove a fault. If they all agree and only the CPU differs,
    the cause is far likelier the driver's compiler, our kernel or the CPU than the same fault in
    every SM. That would strike a whole fleet, so it is not held against the card.
    """
    votes = Counter((ballot.hash, ballot.threads) for ballot in ballots)
    ((winner, count),) = votes.most_common(1)
    if all(threads != THREADS for _, threads in votes):  # What was read may not be ballots at all.
        raise UntestableError(f"no block has reported the results of its {THREADS} threads")
    if expected is not None and (expected, THREADS) in votes:
        winner = expected, THREADS
    elif len(votes) == 1 and expected is not None:
        raise UntestableError("all SMs agree with each other, but not with the CPU")
    elif 2 * count <= len(ballots):
        return len(ballots) - count, set()  # With no majority, nothing says which SMs are right.
    losers = [ballot for ballot in ballots if (ballot.hash, ballot.threads) != winner]
    return len(losers), {ballot.sm for ballot in losers if ballot.threads}
