"""The files of a well-installed host, around a simulated node."""

import shutil

from gpuward import config
from gpuward.cli.doctor.examine import CHECKS, examine
from gpuward.cli.doctor.facts import Facts
from gpuward.model.vendors import Vendor
from tests.support.commands import settings_of

CONTAINERD = "etc/containerd/conf.d/99-nvidia.toml"
RUNTIME = '[plugins.runtimes.nvidia.options]\n  BinaryName = "/usr/bin/nvidia-container-runtime"\n'
# The simulated libraries lack these calls: a sampler that waits in one takes a second to end.
EVENT_WAITS = ("nvmlEventSetCreate", "rsmi_event_notification_get")


class Host:
    """A made-up host for `doctor` to examine. The simulated node's folder is its root."""

    def __init__(self, node):
        self.node = node
        self.root = node.folder
        self.settings = [f"host.root={self.root}", "node=test-node"]
        self.process(2, "kthreadd")
        self.write("var/lib/kubelet/device-plugins/kubelet.sock")

    def write(self, name, text=""):
        (self.root / name).parent.mkdir(parents=True, exist_ok=True)
        (self.root / name).write_text(text)

    def remove(self, *names):
        for path in (self.root / name for name in names):
            if path.is_dir() and not path.is_symlink():
                shutil.rmtree(path)
            else:
                path.unlink()

    def install(self, profile, count):
        driver = self.node.add(profile, count, without=EVENT_WAITS)
        if driver.profile.vendor is Vendor.NVIDIA:
            self.load("nvidia", driver.profile.driver)
            named = driver.library.with_name(f"libnvidia-ml.so.{driver.profile.driver}")
            driver.library.rename(named)
            driver.library.symlink_to(named.name)
            files = ["nvidiactl", *(f"nvidia{minor}" for minor in range(count))]
            self.write(CONTAINERD, RUNTIME)
        else:
            self.load("hycu", driver.profile.driver)
            files = ["kfd", "mkfd"]
            for index in range(count):
                name = f"renderD{128 + index}"
                self.write(f"sys/bus/pci/devices/{driver.address(index)}/drm/{name}/dev")
                files.append(f"dri/{name}")
        for name in files:
            self.write(f"dev/{name}")
        return driver

    def load(self, module, version):
        self.write(f"sys/module/{module}/version", f"{version}\n")
        self.write(f"sys/module/{module}/initstate", "live\n")

    def process(self, pid, command, *open_files, cgroup="0::/"):
        self.write(f"proc/{pid}/comm", f"{command}\n")
        self.write(f"proc/{pid}/cgroup", f"{cgroup}\n")
        (self.root / f"proc/{pid}/fd").mkdir()
        for number, target in enumerate(open_files):
            (self.root / f"proc/{pid}/fd/{number}").symlink_to(target)

    def examine(self, *assignments, timeout=120):
        given = settings_of(self.node, *self.settings, *assignments)[1::2]
        findings = examine(Facts(config.load(None, given, {}), timeout))
        assert {finding.check for finding in findings} == set(CHECKS)
        assert "a bug in gpuward" not in str(findings)
        return Findings(findings)


class Findings(list):
    """What `doctor` has found, with assertions about it."""

    def of(self, *outcomes):
        return {finding.check for finding in self if finding.outcome in outcomes}

    def says(self, check, outcome, *words):
        texts = [
            f"{finding.detail} {finding.fix}"
            for finding in self
            if (finding.check, finding.outcome) == (check, outcome)
        ]
        assert any(all(word in text for word in words) for text in texts), self

    def has_only(self, check, outcome, *words):
        self.says(check, outcome, *words)
        assert self.of("problem", "warning") == {check}, self
