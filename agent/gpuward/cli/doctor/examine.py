"""Runs every check at once, and waits for none of them for ever."""

import contextlib
import os
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future

from msgspec.structs import replace

from gpuward.cli.doctor import (
    access,
    agent,
    allocatable,
    container_runtime,
    holders,
    host,
    operator,
)
from gpuward.cli.doctor.facts import Scene
from gpuward.cli.doctor.findings import CannotRunError, Finding, Outcome, skipped
from gpuward.cluster.api_types import ApiError
from gpuward.util.tasks import in_background

Check = Callable[[Scene], Iterator[Finding]]

# Each rests on those before it, so the first problem is the likeliest cause of the rest.
CHECKS: dict[str, Check] = {
    "bus": host.bus,
    "driver": host.driver,
    "library": host.library,
    "device-files": host.device_files,
    "devices": host.devices,
    "mig": host.mig,
    "fabric": host.fabric,
    "kernel-log": agent.kernel_log,
    "faults": agent.faults,
    "holders": holders.holders,
    "node": access.node,
    "permissions": access.permissions,
    "discovery-labels": operator.discovery_labels,
    "operator-components": operator.components,
    "tolerations": operator.tolerations,
    "runtime": container_runtime.runtime,
    "operator-files": operator.files,
    "vdcu-label": allocatable.vdcu_label,
    "dra-driver": allocatable.dra_driver,
    "allocatable": allocatable.allocatable,
    "offered-twice": allocatable.offered_twice,
    "slices": allocatable.slices,
    "validation": agent.validation,
}
# Beyond the drivers' own time: for a stuck agent to be given up on, and a sampler to be ended.
GRACE = 20.0
STDERR = 2


def examine(scene: Scene) -> list[Finding]:
    """At least one finding for each check, the most pressing first."""
    seconds = scene.patience + GRACE
    deadline = time.monotonic() + seconds
    with _without_stderr():
        running = {name: in_background(_run, check, scene) for name, check in CHECKS.items()}
        findings = [
            replace(finding, check=name)
            for name, result in running.items()
            for finding in _awaited(result, deadline, seconds)
        ]
    return sorted(findings, key=lambda finding: list(Outcome).index(finding.outcome))


def _run(check: Check, scene: Scene) -> list[Finding]:
    found: list[Finding] = []
    try:
        for finding in check(scene):
            found += [finding]
    except CannotRunError as error:
        found.append(skipped(str(error)))
    except ApiError as error:
        found.append(skipped(f"The cluster cannot be read: {error}."))
    except OSError as error:
        found.append(skipped(f"{error.filename} cannot be read: {error.strerror}."))
    except Exception as error:  # One odd object must not cost the other checks' findings.
        found.append(skipped(f"It failed, which is a bug in gpuward: {error!r}."))
    return found or [Finding(outcome=Outcome.NOT_NEEDED)]


def _awaited(result: "Future[list[Finding]]", deadline: float, seconds: float) -> list[Finding]:
    try:
        return result.result(max(deadline - time.monotonic(), 0))
    except TimeoutError:
        return [skipped(f"It had not finished after {seconds:g} s.")]


@contextlib.contextmanager
def _without_stderr() -> Iterator[None]:
    """A sampler that cannot be killed would keep it open, and so hang ssh or `kubectl exec`."""
    saved = os.dup(STDERR)
    try:
        with open(os.devnull, "wb") as nowhere:  # noqa: PTH123
            os.dup2(nowhere.fileno(), STDERR)
        yield
    finally:
        os.dup2(saved, STDERR)
        os.close(saved)
