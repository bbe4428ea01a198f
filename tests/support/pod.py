"""Does a kubelet's part for one pod: its variables, token and mounts, under a root of its own.

The host is a folder, and the image is this checkout with the image's entrypoint. There are no
cgroups, capabilities or network of its own.
"""

import base64
import re
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

import yaml

from gpuward.config import load
from tests.support import tools

ENTRYPOINT = tools.ROOT / "deploy/image/entrypoint"
ACCOUNT = "/var/run/secrets/kubernetes.io/serviceaccount"
SYSTEM = ("/usr", "/bin", "/lib", "/lib64", "/proc")
PATH = f"{Path(sys.executable).parent}:/usr/sbin:/usr/bin:/sbin:/bin"


def variables_of(spec):
    """The container's variables as the kubelet expands them: $$ is $, $(NAME) an earlier one."""
    found = {}
    for entry in spec["containers"][0]["env"]:
        if "valueFrom" in entry:
            assert entry["valueFrom"]["fieldRef"]["fieldPath"] == "spec.nodeName"
            found[entry["name"]] = spec.get("nodeName", "")
        else:
            found[entry["name"]] = re.sub(
                r"\$\$|\$\((\w+)\)",
                lambda match: found.get(match[1], match[0]) if match[1] else "$",
                entry.get("value", ""),
            )
    return found


def settings_in(rendered, folder):
    """What an agent of the chart would load. `rendered` is the output of `helm template`."""
    things = {
        (thing["kind"], thing["metadata"]["name"]): thing
        for thing in yaml.safe_load_all(rendered)
        if thing
    }
    variables = variables_of(things["DaemonSet", "gpuward"]["spec"]["template"]["spec"])
    file = folder / Path(variables["GPUWARD_CONFIG"]).name
    file.write_text(things["ConfigMap", "gpuward-policy"]["data"][file.name])
    return load(file, environment=variables)


def project(folder, files, mode=0o644):
    """Write a volume's files as the kubelet does: each is a link through one that is swapped."""
    folder.mkdir(exist_ok=True)
    version = Path(tempfile.mkdtemp(prefix="..", dir=folder))
    for path, content in files.items():
        (version / path).parent.mkdir(exist_ok=True)
        (version / path).write_bytes(content)
        (version / path).chmod(mode)
    (folder / "..new").symlink_to(version.name)
    (folder / "..new").replace(folder / "..data")
    for entry in version.iterdir():
        if not (folder / entry.name).is_symlink():
            (folder / entry.name).symlink_to(f"..data/{entry.name}")


class Pod:
    """One pod's files and variables, ready to run its container's command."""

    def __init__(self, cluster, pod, host, folder):
        self._cluster, self._host, self._folder = cluster, host, folder
        self._spec, self._namespace = pod["spec"], pod["metadata"]["namespace"]
        self.container, self.root = self._spec["containers"][0], folder / "root"
        self._unshare = (tools.require("unshare"), "-Urm")
        if subprocess.run([*self._unshare, "true"]).returncode:
            tools.missing("a user namespace with its own mounts")
        (self.root / "dev/dri").mkdir(parents=True)  # A BMC's display, there from the start.
        token = cluster.token_for(
            self._namespace, self._spec["serviceAccountName"], pod["metadata"]["name"]
        )
        self._account = self._fill(
            "account", {"token": token.encode(), "ca.crt": cluster.ca_file.read_bytes()}
        )
        self.env = variables_of(self._spec) | {
            "KUBERNETES_SERVICE_HOST": "127.0.0.1",
            "KUBERNETES_SERVICE_PORT": str(cluster.port),
            "PATH": PATH,
            "TMPDIR": "/tmp",
        }
        self._script = self._write_script()

    def command(self, *words):
        """The command line that runs the container, or other words in it as `kubectl exec` does."""
        words = words or (str(ENTRYPOINT), *self.container["args"])
        return (*self._unshare, "sh", "-ec", self._script, "sh", *words)

    def sync_volumes(self):
        """Bring its ConfigMaps' files up to date."""
        for volume in self._spec["volumes"]:
            if "configMap" in volume:
                self._source_of(volume)

    def mount_on_host(self, pid, source, target):
        """Mount a folder while the pod runs, as the GPU Operator's driver container does."""
        (self._host / target).mkdir(parents=True)
        enter = [
            tools.require("nsenter"),
            f"--target={pid}",
            "--user",
            "--mount",
            "--preserve-credentials",
        ]
        subprocess.run([*enter, "mount", "--bind", source, self._host / target], check=True)

    def _write_script(self):
        host, root = self._host, self.root
        steps = [("mount", "--bind", folder, folder) for folder in (host, root)]
        steps.append(("mount", "--make-rshared", host))

        def bind(source, target, *, read_only=False, follows=False):
            inside = root / str(target).lstrip("/")
            steps.append(("mkdir", "-p", inside) if Path(source).is_dir() else ("touch", inside))
            steps.append(("mount", "--rbind", source, inside))
            steps.append(("mount", "--make-rslave" if follows else "--make-rprivate", inside))
            if read_only:
                steps.append(("mount", "-o", "remount,bind,ro", inside))

        bind(root / "dev", "/dev")
        for path in ("/dev/null", "/dev/urandom"):
            bind(path, path)
        bind(self._account, ACCOUNT, read_only=True)
        volumes = {volume["name"]: volume for volume in self._spec.get("volumes", [])}
        for mount in self.container.get("volumeMounts", []):
            bind(
                self._source_of(volumes[mount["name"]]),
                mount["mountPath"],
                read_only=mount.get("readOnly", False),
                follows=mount.get("mountPropagation") == "HostToContainer",
            )
        libraries = Path(yaml.__file__).parents[1]  # A .pth file may put them outside the prefix.
        for path in (*SYSTEM, sys.base_prefix, sys.prefix, libraries, tools.ROOT):
            if Path(path).exists():
                bind(path, path)
        if self.container["securityContext"].get("readOnlyRootFilesystem"):
            steps.append(("mount", "-o", "remount,bind,ro", root))
        lines = [shlex.join(map(str, step)) for step in steps]
        return "\n".join([*lines, f'exec chroot {shlex.quote(str(root))} "$@"'])

    def _source_of(self, volume):
        if found := volume.get("hostPath"):
            path = self._host / found["path"].lstrip("/")
            if found["type"] == "DirectoryOrCreate":
                path.mkdir(parents=True, exist_ok=True)
            return path
        files = {}
        sources = volume["projected"]["sources"] if "projected" in volume else [volume]
        for source in sources:
            for kind in source.keys() & {"secret", "configMap"}:
                files |= self._files_of(kind, source[kind])
        return self._fill(volume["name"], files, volume.get("configMap", {}).get("defaultMode"))

    def _files_of(self, kind, source):
        path = f"/api/v1/namespaces/{self._namespace}/{kind.lower()}s/{source['name']}"
        status, thing = self._cluster.request("GET", path)
        assert status == 200, thing
        encoded = thing["data"] if kind == "secret" else thing.get("binaryData", {})
        content = {key: text.encode() for key, text in thing.get("data", {}).items()}
        content |= {key: base64.b64decode(text) for key, text in encoded.items()}
        return {item["path"]: content[item["key"]] for item in source.get("items", [])} or content

    def _fill(self, name, files, mode=None):
        project(self._folder / name, files, mode or 0o644)
        return self._folder / name
