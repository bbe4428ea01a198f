"""Checks IMEX, the daemon through which GPUs in different nodes share memory over NVLink."""

import contextlib
import re
import shutil
import subprocess
from collections.abc import Iterator
from pathlib import Path

from gpuward.cli.doctor.facts import Facts
from gpuward.cli.doctor.findings import CannotRunError, Finding, ok, warning
from gpuward.cli.doctor.nvidia_dra import COMPUTE_DOMAIN_DRIVER
from gpuward.cli.doctor.waiting import READ_TIMEOUT
from gpuward.model.vendors import Vendor
from gpuward.sources.host.processes import command_of
from gpuward.sources.libraries import resolve_under
from gpuward.sources.nvidia.driver_roots import driver_roots

DAEMON, CONTROL, SERVICE = "nvidia-imex", "nvidia-imex-ctl", "nvidia-imex.service"
PEERS = "etc/nvidia-imex/nodes_config.cfg"
CHANNELS = "dev/nvidia-caps-imex-channels"
MULTI_NODE_MODELS = re.compile(r"\bGB[23]00\b")


def imex(facts: Facts) -> Iterator[Finding]:
    if Vendor.NVIDIA not in facts.vendors():
        return
    procfs = facts.settings.host.procfs
    daemons = [process for process in procfs.glob("[0-9]*") if command_of(process) == DAEMON]
    models = (gpu.model for gpu in facts.listed_devices(Vendor.NVIDIA))
    if not (daemons or any(map(MULTI_NODE_MODELS.search, models))):
        return
    if not daemons:
        yield _without_daemon(facts)
    elif _has_compute_domains(facts):
        yield _under_dra(daemons)
    else:
        yield from [*_lacks_channels(facts), *_is_not_ready(daemons[0])] or [_runs(daemons[0])]


def _has_compute_domains(facts: Facts) -> bool:
    """Whether NVIDIA's DRA driver starts the daemons. Without a cluster, its folder shows that."""
    try:
        return any(offer.driver == COMPUTE_DOMAIN_DRIVER for offer in facts.offers())
    except CannotRunError:
        return (
            facts.settings.host.root / "var/lib/kubelet/plugins" / COMPUTE_DOMAIN_DRIVER
        ).is_dir()


def _under_dra(daemons: list[Path]) -> Finding:
    for daemon in daemons:
        with contextlib.suppress(OSError):
            if SERVICE in (daemon / "cgroup").read_text(errors="replace"):
                return warning(
                    f"The host's {SERVICE} runs, and the DRA driver starts a daemon of its own for "
                    "each ComputeDomain. A node can have only one.",
                    f"`systemctl mask --now {SERVICE}`, unless the DRA driver is set to use it.",
                )
    return ok("An IMEX daemon runs for a ComputeDomain.")


def _without_daemon(facts: Facts) -> Finding:
    if _has_compute_domains(facts):
        return ok("The DRA driver starts an IMEX daemon when a ComputeDomain needs one.")
    facts.require_host_processes()
    peers = resolve_under(facts.settings.host.root, PEERS)
    if peers and re.search(rb"(?m)^\s*[^#\s]", peers.read_bytes()):
        return warning(
            f"/{PEERS} lists an IMEX domain, but no daemon runs, so no job can span nodes "
            "over NVLink.",
            f"`systemctl start {SERVICE}`, and read /var/log/nvidia-imex.log. There is no need if "
            "the scheduler starts it for each job.",
        )
    return ok("IMEX is not set up. Only a job that spans nodes over NVLink needs it.")


def _lacks_channels(facts: Facts) -> Iterator[Finding]:
    host = facts.settings.host
    roots = driver_roots(host.root, host.validations)
    if not any(any((root / CHANNELS).glob("channel*")) for root in roots):
        yield warning(
            f"The IMEX daemon runs, but there is no channel in /{CHANNELS}, so CUDA refuses to "
            "share memory.",
            "Load the nvidia module with NVreg_CreateImexChannel0=1, or make one with mknod.",
        )


def _can_ask(daemon: Path) -> bool:
    """Whether its control tool is here, in the daemon's network namespace: it uses loopback."""
    try:
        is_beside_it = (daemon / "ns/net").readlink() == Path("/proc/self/ns/net").readlink()
    except OSError:
        return False
    return is_beside_it and shutil.which(CONTROL) is not None


def _is_not_ready(daemon: Path) -> Iterator[Finding]:
    if not _can_ask(daemon):
        return
    try:
        result = subprocess.run(
            [CONTROL, "-q"], stdin=subprocess.DEVNULL, capture_output=True, timeout=READ_TIMEOUT
        )
        answer = (result.stdout or result.stderr).decode(errors="replace").strip()[:200]
    except subprocess.TimeoutExpired:
        answer = ""
    if answer != "READY":
        yield warning(
            f"The IMEX daemon runs, but `{CONTROL} -q` gives {answer or 'no answer'}.",
            f"`{CONTROL} -N` shows which of the domain's nodes it lacks.",
        )


def _runs(daemon: Path) -> Finding:
    if _can_ask(daemon):
        return ok("The IMEX daemon is ready.")
    return ok(f"The IMEX daemon runs. On the host, `{CONTROL} -q` says whether it is ready.")
