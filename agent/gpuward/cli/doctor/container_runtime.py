"""Checks that the container runtime can give a pod its GPUs."""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from gpuward.cli.doctor.allocatable import is_offered
from gpuward.cli.doctor.facts import Facts
from gpuward.cli.doctor.findings import CannotRunError, Finding, listed, ok, problem, warning
from gpuward.cluster import dra
from gpuward.model.vendors import Vendor
from gpuward.sources.libraries import resolve_under

RUNTIME_FILES = (
    *("etc/containerd/**/*.toml", "etc/cri/conf.d/*", "etc/k0s/containerd.d/*.toml"),
    *("var/lib/rancher/*/agent/etc/containerd/**/*.toml", "var/snap/microk8s/*/args/*.toml"),
    *("etc/crio/crio.conf", "etc/crio/crio.conf.d/*", "etc/docker/daemon.json"),
    *("run/containers/oci/hooks.d/*.json", "usr/share/containers/oci/hooks.d/*.json"),
)
CDI_FILES = tuple(
    f"{folder}/cdi/*.{kind}" for folder in ("etc", "run") for kind in ("json", "yaml")
)
NAMES_THE_RUNTIME = re.compile(r"^[^#\n]*nvidia-container-(?:runtime|toolkit)", re.MULTILINE)
NVIDIA_KIND = re.compile(r"""\bkind["']?:\s*["']?[\w.-]*nvidia\.com/""")
DRIVER_LIBRARY = re.compile(r"libcuda\.so\.(\d{3,}(?:\.\d+)+)")
PLUGINS_FOLDER = "var/lib/kubelet/device-plugins"
# GKE's device plugin mounts the driver into pods itself.
GKE_LABEL = "cloud.google.com/gke-accelerator"


def runtime(facts: Facts) -> Iterator[Finding]:
    if Vendor.NVIDIA not in facts.vendors() or GKE_LABEL in facts.labels():
        return
    version = facts.module(Vendor.NVIDIA, "version")
    stale = [path for path, text in _cdi_specs(facts).items() if _is_for_another(text, version)]
    if stale:
        yield warning(
            f"{listed(stale)} names the libraries of another driver than {version}.",
            "Write it again with `nvidia-ctk cdi generate --output=FILE`, or delete it.",
        )
    elif files := runtime_files(facts):
        yield ok(f"NVIDIA's runtime or a CDI spec is in {listed(files)}.")
    elif any(offer.driver == dra.GPU_DRIVER for offer in facts.offers()):
        yield ok("The DRA driver writes a CDI spec for each claim.")
    elif not (facts.settings.host.root / PLUGINS_FOLDER).exists():
        raise CannotRunError(
            f"The node's files are not under {facts.settings.host.root}: check host.root."
        )
    else:
        # If a device plugin has found the GPUs, the runtime must have some other way to give them.
        report = warning if is_offered(facts, Vendor.NVIDIA) else problem
        yield report(
            "No configuration of containerd, CRI-O or Docker names NVIDIA's runtime, and there is "
            "no CDI spec in /etc/cdi or /run/cdi, so pods may get no GPU.",
            "Install the NVIDIA Container Toolkit, run `nvidia-ctk runtime configure "
            "--runtime=containerd --set-as-default`, and restart the runtime. Under the GPU "
            "Operator, read the log of this node's nvidia-container-toolkit-daemonset pod.",
        )


def _is_for_another(spec: str, driver_version: str) -> bool:
    """Whether a CDI spec names the libraries of another version of the driver."""
    library = DRIVER_LIBRARY.search(spec)
    return bool(driver_version and library and library[1] != driver_version)


def runtime_files(facts: Facts) -> list[Path]:
    """The runtimes' configuration files that name NVIDIA's runtime, and NVIDIA's CDI specs."""
    configured = _matching(facts.settings.host.root, RUNTIME_FILES, NAMES_THE_RUNTIME)
    return [*configured, *_cdi_specs(facts)]


def _cdi_specs(facts: Facts) -> dict[Path, str]:
    return _matching(facts.settings.host.root, CDI_FILES, NVIDIA_KIND)


def _matching(root: Path, patterns: Iterable[str], content: re.Pattern[str]) -> dict[Path, str]:
    """The text of each file under `root` that has such a name and such content."""
    found = (path.relative_to(root) for pattern in patterns for path in sorted(root.glob(pattern)))
    paths = filter(None, (resolve_under(root, str(path)) for path in found))
    texts = {path: path.read_text(errors="replace") for path in paths}
    return {path: text for path, text in texts.items() if content.search(text)}
