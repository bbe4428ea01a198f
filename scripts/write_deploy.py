"""The chart's schema and settings' rules, and the plain manifest. With --check, only compare."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Any

from setting_rules import closed_over, rules

from gpuward.config import values
from gpuward.config.schema import KEYS

Schema = dict[str, Any]

ROOT = Path(__file__).resolve().parent.parent
CHART = ROOT / "deploy/helm/gpuward"
# The chart's mounts, permissions and policy depend on these, or they would expose a secret.
NOT_FOR_THE_CHART = (
    *("node", "state_dir", "host.root", "http.web_config_file", "otlp.headers"),
    *("kubernetes.kubeconfig", "kubernetes.namespace"),
)
SETTINGS = {name: key for name, key in KEYS.items() if name not in NOT_FOR_THE_CHART}
MANIFEST_HEAD = """\
# Written by scripts/write_deploy.py from the Helm chart. docs/install.md says how to use it.
apiVersion: v1
kind: Namespace
metadata:
  name: gpuward
  labels: {pod-security.kubernetes.io/enforce: privileged}
"""

TEXT: Schema = {"type": "string"}
NAME: Schema = {"type": "string", "minLength": 1}
FLAG: Schema = {"type": "boolean"}
FOLDER: Schema = {"type": "string", "pattern": "^/"}
AUTO: Schema = {"enum": [True, False, "auto"]}
OBJECTS: Schema = {"type": "array", "items": {"type": "object"}}
TEXTS: Schema = {"type": "object", "additionalProperties": TEXT}


def only(**properties: Schema) -> Schema:
    return {"type": "object", "additionalProperties": False, "properties": properties}


def setting(name: str) -> Schema:
    key = KEYS[name]
    shape: Schema = {"type": ["string", "number", "null"]}
    if key.nested:
        shape = {"type": ["object", "array", "string", "null"]}
    elif key.read is values.flag:
        shape = {"type": ["boolean", "null"]}
    elif key.read is values.count:
        shape = {"type": ["integer", "null"], "minimum": 0}
    elif key.read is values.percent:
        shape |= {"minimum": 0, "maximum": 100, "pattern": "^(100|[0-9]{1,2}([.][0-9]+)?) ?%?$"}
    elif key.read is values.address:  # The kubelet's probes come from outside the pod.
        shape |= {"pattern": r"^((0\.0\.0\.0|\[::\])?:)?[1-9][0-9]{0,4}$"}
    elif options := closed_over(key.read).get("options"):
        shape = {"enum": [*options, *(float(one) for one in options if one.isdigit()), None]}
    elif values.is_duration(key):
        shape |= {"pattern": "^([0-9.]+ ?([smhd][a-z]*)? ?)*$"}
    elif key.secret:
        shape = {"type": ["string", "null"], "pattern": "^[^@]*$"}  # A password goes in a Secret.
    return {"description": key.help, **shape}


def nested(leaves: dict[str, Schema]) -> Schema:
    root = only()
    for name, leaf in leaves.items():
        *sections, last = name.split(".")
        parent = root
        for section in sections:
            parent = parent["properties"].setdefault(section, only())
        parent["properties"][last] = leaf
    return root


def schema() -> str:
    reference = only(name=NAME, key=NAME) | {"required": ["name", "key"]}
    files = [name for name in KEYS if name.startswith(("mqtt.", "otlp.")) and "_file" in name]
    pull_policy = {"enum": ["Always", "IfNotPresent", "Never"]}
    tag, digest = {"type": ["string", "integer"]}, TEXT | {"pattern": "^(sha256:[0-9a-f]{64})?$"}
    label_value = {"type": ["string", "boolean", "integer", "null"]}
    # The old pod holds the state folder until it has ended, so a surge would never become ready.
    rolling = only(maxUnavailable={"type": ["string", "integer"]})
    ours = ("port", "scheme", "interval", "honorLabels")
    everything = only(
        image=only(repository=NAME, tag=tag, digest=digest, pullPolicy=pull_policy),
        imagePullSecrets={"type": "array", "items": only(name=NAME)},
        settings=nested({name: setting(name) for name in SETTINGS}),
        secretFiles=nested(dict.fromkeys(files, reference)),
        webConfig=only(
            secretNames={"type": "array", "items": NAME}, key=NAME, tls=FLAG, tcpProbes=FLAG
        ),
        dcgmCounters=only(csv=TEXT, configMap=only(name=TEXT, key=NAME)),
        nodes=only(
            all=FLAG,
            anyLabel={"type": "object", "additionalProperties": label_value},
            gpuOperatorClient=FLAG,
        ),
        nodeSelector=TEXTS,
        tolerations=OBJECTS,
        resources=only(requests={"type": "object"}, limits={"type": "object"}),
        host=only(stateDir=FOLDER, kubeletDir=FOLDER, pid=FLAG),
        priorityClassName=TEXT,
        updateStrategy=only(type={"enum": ["RollingUpdate", "OnDelete"]}, rollingUpdate=rolling),
        podLabels=TEXTS,
        podAnnotations=TEXTS,
        extraEnv=OBJECTS,
        extraVolumes=OBJECTS,
        extraVolumeMounts=OBJECTS,
        admissionPolicy=only(enabled=FLAG),
        service=only(enabled=FLAG),
        podMonitor=only(
            enabled=AUTO,
            labels=TEXTS,
            interval=TEXT | {"pattern": "^([0-9]+(ms|s|m|h))+$"},
            honorLabels=FLAG,
            endpoint={"type": "object", "properties": dict.fromkeys(ours, False)},
        ),
        prometheusRule=only(enabled=AUTO, labels=TEXTS),
        dashboards=only(enabled=FLAG, namespace=TEXT, labels=TEXTS, annotations=TEXTS),
        networkPolicy=only(enabled=FLAG, egress=OBJECTS, **{"from": OBJECTS}),
        cleanup=only(enabled=FLAG, liftUnvalidated=FLAG, tolerations=OBJECTS),
        # Helm passes these two to a chart that is another's dependency.
        **{"global": {"type": "object"}, "enabled": FLAG},
    )
    return json.dumps(everything, indent=2) + "\n"


def setting_rules() -> str:
    return json.dumps(rules(SETTINGS), indent=2) + "\n"


def manifest() -> str:
    helm = shutil.which("helm", path=f"{ROOT}/.tools/conda/bin:{os.environ.get('PATH', '')}")
    if helm is None:
        sys.exit("helm is not installed; `make docs` fetches it")
    command = [helm, "template", "gpuward", str(CHART), "--namespace=gpuward", "--no-hooks"]
    # As for GKE, which needs a quota that limits nothing elsewhere.
    command += ["--kube-version=1.34.0-gke.0", "--set=dashboards.enabled=false"]
    rendered = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout
    of_helm = ("# Source:", "app.kubernetes.io/managed-by:")
    kept = (line for line in rendered.splitlines() if line.strip())
    return MANIFEST_HEAD + "".join(
        f"{line}\n" for line in kept if not line.lstrip().startswith(of_helm)
    )


def main() -> None:
    for path, generate in (
        (CHART / "values.schema.json", schema),
        (CHART / "files/setting-rules.json", setting_rules),
        (ROOT / "deploy/gpuward.yaml", manifest),
    ):
        if "--check" not in sys.argv:
            path.write_text(generate())
        elif path.read_text() != generate():
            sys.exit(f"{path.relative_to(ROOT)} is out of date: run `make docs`")


if __name__ == "__main__":
    main()
