"""Checks of the site's own policy: which pool holds, and whether the rules' commands can run."""

from collections.abc import Iterator

from gpuward.cli.doctor.facts import Facts
from gpuward.cli.doctor.findings import CannotRunError, Finding, listed, ok, skipped, warning
from gpuward.cli.doctor.programs import COMMAND_FIX, obstacle_to
from gpuward.cli.doctor.waiting import each_in_time
from gpuward.cluster.api_types import ApiError
from gpuward.config.pools import Pool
from gpuward.model.faults import Health
from gpuward.model.secrets import program_of


def pool(facts: Facts) -> Iterator[Finding]:
    pools, status = facts.settings.pools or [], facts.agent()
    if not pools:
        if status and status.pool:
            yield ok(f"The agent is in the pool {status.pool}, which these settings do not have.")
        return
    try:
        labels = facts.labels()
    except (CannotRunError, ApiError):
        if not (status and status.pool):
            raise
        yield ok(f"The agent is in the pool {status.pool}.")
        return
    matching = [one for one in pools if one.takes(labels)]
    due = matching[0].name if matching else None
    if status and status.pool != due:
        yield warning(
            f"The agent is in {_pool_text(status.pool)}, but by these settings the Node's labels "
            f"put it in {_pool_text(due)}.",
            "A change takes a moment to reach the agent. If it lasts, `gpuward status` says "
            "whether the agent has refused its settings or cannot read its Node.",
        )
    elif matching:
        text = f"The pool {due} holds, for {_labels_of(matching[0])}."
        text += f" It sets {listed(matching[0].changes) or 'nothing'}."
        if passed_over := listed(one.name for one in matching[1:]):
            text += f" The labels fit {passed_over} too, but the first pool counts."
        yield ok(text)
    else:
        wanted = listed(f"{one.name} needs {_labels_of(one)}" for one in pools)
        yield ok(f"No pool takes this Node, so the fleet's settings hold: {wanted}.")


def _pool_text(name: str | None) -> str:
    return f"the pool {name}" if name else "no pool"


def _labels_of(one: Pool) -> str:
    return " and ".join(f"{name}={value}" for name, value in one.match.items()) or "every Node"


def rules(facts: Facts) -> Iterator[Finding]:
    """Whether the rules' commands could run. None is run, since it may change something."""
    programs = {
        rule.reason: program_of(rule.command)
        for rule in facts.in_force().health.rules or ()
        if rule.command
    }
    obstacles = each_in_time(obstacle_to, programs.values())
    status = facts.agent()
    unknown = {
        rule.reason: rule.detail
        for rule in (status.rules if status else ())
        if rule.health is Health.UNKNOWN
    }
    fine = []
    for reason, program in programs.items():
        if program not in obstacles:
            yield skipped(f"The rule {reason}: {program} does not answer, as on a hung mount.")
        elif obstacle := obstacles[program]:
            unknown.pop(reason, None)
            yield warning(f"The rule {reason} cannot run: {obstacle}.", COMMAND_FIX)
        elif reason not in unknown:
            fine.append(reason)
    failing = {one.source for one in status.problem_details} if status else set()
    for reason, detail in unknown.items():
        text = f"The agent has no result of the rule {reason}: {detail}."
        fix = "Run its command by hand. It must exit with 0 or 1, within the rule's `timeout`."
        yield warning(text, fix) if reason in failing else skipped(text)
    if fine:
        yield ok(f"The command of {listed(fine)} can be run.")
