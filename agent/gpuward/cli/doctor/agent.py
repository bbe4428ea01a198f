"""What the agent has found, and whether it can hear the kernel."""

import os
from collections.abc import Iterator

from gpuward.cli.doctor.facts import Scene
from gpuward.cli.doctor.findings import CannotRunError, Finding, ok, problem, warning
from gpuward.model.faults import Severity
from gpuward.model.problems import ProblemCode
from gpuward.model.validation import Stage


def kernel_log(scene: Scene) -> Iterator[Finding]:
    path, status = scene.settings.host.kernel_log, scene.agent()
    if path is None:
        return
    cause = None
    if status:  # It may have rights that the caller has not.
        causes = {one.code: one.cause for one in status.problem_details}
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


def faults(scene: Scene) -> Iterator[Finding]:
    status = scene.agent()
    if status is None:
        raise CannotRunError(
            "No agent answers. `dmesg | gpuward replay -` judges the kernel's log."
        )
    for incident in status.every_incident:
        drill = " (a drill)" if incident.drill else ""
        detail = f"{incident.reason}{drill} on {incident.subject}: {incident.summary}."
        fix = "It ends by itself." if incident.drill else incident.way_out
        yield (problem if incident.severity is Severity.FAILED else warning)(detail, fix)
    if not status.faults:
        yield ok("The agent knows of no fault.")


def validation(scene: Scene) -> Iterator[Finding]:
    """What needs no agent is told by the other checks."""
    if (status := scene.agent()) is None:
        return
    found = status.validation
    if found.state is Stage.PASSED:
        yield ok("The node has passed validation.")
    elif found.way_out:
        report = problem if found.state is Stage.FAILED else warning
        yield report(f"Validation waits on the check {found.check}: {found.detail}.", found.way_out)
    elif not status.faults:
        yield ok(f"Validation is under way: {found.detail}.")
