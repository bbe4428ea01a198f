"""Checks that report what the running agent has found, and that the kernel log can be read."""

import os
from collections.abc import Iterator

from gpuward.cli.doctor.facts import Facts
from gpuward.cli.doctor.findings import CannotRunError, Finding, ok, problem, warning
from gpuward.model.faults import Severity
from gpuward.model.problems import ProblemCode
from gpuward.model.validation import Stage


def kernel_log(facts: Facts) -> Iterator[Finding]:
    path, status = facts.settings.host.kernel_log, facts.agent()
    if path is None:
        return
    cause = None
    if status:  # Believe the agent: it may have permissions that the caller lacks.
        causes = {found.code: found.cause for found in status.problem_details}
        cause = causes.get(ProblemCode.KERNEL_LOG_UNREADABLE)
    else:
        try:
            os.close(os.open(path, os.O_RDONLY | os.O_NONBLOCK))
        except OSError as error:
            cause = f"Cannot read the kernel log {path}: {error.strerror}"
    if cause:
        yield warning(
            f"{cause}. Faults that only the kernel reports go unseen.",
            "Run as root, and in a container with that device and CAP_SYSLOG. Or set "
            "host.kernel_log to a file of kernel lines, or to none.",
        )
    else:
        yield ok("The kernel's log can be read.")


def faults(facts: Facts) -> Iterator[Finding]:
    status = facts.agent()
    if status is None:
        raise CannotRunError(
            "No agent answers. `dmesg | gpuward replay -` looks for faults in the kernel's log."
        )
    for incident in status.every_incident:
        drill = " (a drill)" if incident.drill else ""
        detail = f"{incident.reason}{drill} on {incident.where}: {incident.summary}."
        fix = "It ends by itself." if incident.drill else incident.way_out
        report = problem if incident.severity is Severity.FAILED else warning
        yield report(detail, fix)
    if not status.faults:
        yield ok("The agent knows of no fault.")


def validation(facts: Facts) -> Iterator[Finding]:
    status = facts.agent()
    if status is None:  # The other checks cover all that can be known without an agent.
        return
    found = status.validation
    if found.state is Stage.PASSED:
        yield ok("The node has passed validation.")
    elif found.way_out:
        report = problem if found.state is Stage.FAILED else warning
        yield report(f"Validation waits on the check {found.check}: {found.detail}.", found.way_out)
    elif not status.faults:
        yield ok(f"Validation is under way: {found.detail}.")
