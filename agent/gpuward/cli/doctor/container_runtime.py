"""Whether the container runtime can give a pod its GPUs."""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from gpuward.cli.doctor.allocatable import is_offered
from gpuward.cli.doctor.facts import Scene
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


def runtime(scene: Scene) -> Iterator[Finding]:
    if Vendor.NVIDIA not in scene.vendors() or GKE_LABEL in scene.labels():
        return
    specs, module = _specs(scene), scene.module(Vendor.NVIDIA, "version")
    stale = [
        path
        for path, text in specs.items()
        if module and (found := DRIVER_LIBRARY.search(text)) and found[1] != module
    ]
    if stale:
        yield warning(
            f"{listed(stale)} names the libraries of another driver than {module}.",
            "Write it again with `nvidia-ctk cdi generate --output=FILE`, or delete it.",
        )
    elif files := runtime_files(scene):
        yield ok(f"NVIDIA's runtime or a CDI spec is in {listed(files)}.")
    elif any(offer.driver == dra.GPU_DRIVER for offer in scene.offers()):
        yield ok("The DRA driver writes a CDI spec for each claim.")
    elif not (scene.settings.host.root / PLUGINS_FOLDER).exists():
        raise CannotRunError(
            f"The node's files are not under {scene.settings.host.root}: check host.root."
        )
    else:
        # A device plugin that found the GPUs was given them somehow.
        yield (warning if is_offered(scene, Vendor.NVIDIA) else problem)(
            "No configuration of containerd, CRI-O or Docker names NVIDIA's runtime, and there is "
            "no CDI spec in /etc/cdi or /run/cdi, so pods may get no GPU.",
            "Install the NVIDIA Container Toolkit, run `nvidia-ctk runtime configure "
            "--runtime=containerd --set-as-default`, and restart the runtime. Under the GPU "
            "Operator, read the log of this node's nvidia-container-toolkit-daemonset pod.",
        )


def runtime_files(scene: Scene) -> list[Path]:
    configured = _matching(scene.settings.host.root, RUNTIME_FILES, NAMES_THE_RUNTIME)
    return [*configured, *_specs(scene)]


def _specs(scene: Scene) -> dict[Path, str]:
    return _matching(scene.settings.host.root, CDI_FILES, NVIDIA_KIND)


def _matching(root: Path, patterns: Iterable[str], shape: re.Pattern[str]) -> dict[Path, str]:
    found = (path.relative_to(root) for pattern in patterns for path in sorted(root.glob(pattern)))
    paths = filter(None, (resolve_under(root, str(path)) for path in found))
    texts = {path: path.read_text(errors="replace") for path in paths}
    return {path: text for path, text in texts.items() if shape.search(text)}
