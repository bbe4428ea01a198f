"""The list of checks. It runs them all at once, and gives up on any that takes too long."""

import contextlib
import os
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future

from msgspec.structs import replace

from gpuward.cli.doctor import (
    access,
    acs,
    agent,
    allocatable,
    container_runtime,
    devices,
    drivers,
    holders,
    imex,
    load_test,
    nvidia,
    nvidia_dra,
    operator,
    policy,
    rdma,
    repair,
    vdcu,
)
from gpuward.cli.doctor.facts import Facts
from gpuward.cli.doctor.findings import CannotRunError, Finding, Outcome, skipped
from gpuward.cluster.api_types import ApiError
from gpuward.util.tasks import in_background

Check = Callable[[Facts], Iterator[Finding]]

# Each depends on those before it, so the first problem is the likeliest cause of the rest.
CHECKS: dict[str, Check] = {
    "bus": drivers.bus,
    "driver": drivers.driver,
    "library": drivers.library,
    "device-files": devices.device_files,
    "devices": devices.answers,
    "mig": nvidia.mig,
    "fabric": nvidia.fabric,
    "imex": imex.imex,
    "rdma-ports": rdma.ports,
    "rdma-counters": rdma.counters,
    "uverbs": rdma.uverbs,
    "peermem": rdma.peermem,
    "acs": acs.acs,
    "rules": policy.rules,
    "kernel-log": agent.kernel_log,
    "faults": agent.faults,
    "holders": holders.holders,
    "node": access.node,
    "pool": policy.pool,
    "permissions": access.permissions,
    "repair": repair.repair,
    "load-test": load_test.load_test,
    "discovery-labels": operator.discovery_labels,
    "operator-components": operator.components,
    "tolerations": operator.tolerations,
    "runtime": container_runtime.runtime,
    "operator-files": operator.files,
    "vdcu-label": vdcu.label,
    "dra-driver": nvidia_dra.driver_version,
    "allocatable": allocatable.allocatable,
    "offered-twice": allocatable.offered_twice,
    "slices": nvidia_dra.slices,
    "validation": agent.validation,
}
# Seconds on top of the drivers' timeout: enough to give up on a stuck agent and to end a sampler.
GRACE = 20.0
STDERR = 2


def examine(facts: Facts) -> list[Finding]:
    """Run the checks. Returns at least one finding for each, the most urgent first."""
    seconds = facts.driver_timeout + GRACE
    deadline = time.monotonic() + seconds
    with _without_stderr():
        running = {name: in_background(_run, check, facts) for name, check in CHECKS.items()}
        findings = [
            replace(finding, check=name)
            for name, result in running.items()
            for finding in _awaited(result, deadline, seconds)
        ]
    return sorted(findings, key=lambda finding: list(Outcome).index(finding.outcome))


def _run(check: Check, facts: Facts) -> list[Finding]:
    found: list[Finding] = []
    try:
        for finding in check(facts):
            found.append(finding)  # One at a time, to keep those before an error.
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
    """Keep samplers from inheriting stderr.

    One that cannot be killed would hold it open, and so hang ssh or `kubectl exec`.
    """
    saved = os.dup(STDERR)
    try:
        with open(os.devnull, "wb") as nowhere:  # noqa: PTH123
            os.dup2(nowhere.fileno(), STDERR)
        yield
    finally:
        os.dup2(saved, STDERR)
        os.close(saved)
