"""Writes the chart's schema and rules, and the plain manifest. With --check, only compares."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Any

from setting_rules import health_rules, reader_arguments, rules

from gpuward.config import pools, values
from gpuward.config.rules import MOST_RULES
from gpuward.config.schema import KEYS

Schema = dict[str, Any]

ROOT = Path(__file__).resolve().parent.parent
CHART = ROOT / "deploy/helm/gpuward"
# Settings that a chart's user may not give: its mounts, permissions and policy depend on them, or
# they would expose a secret.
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


def object_of(**properties: Schema) -> Schema:
    """The schema of an object that may have these properties and no others."""
    return {"type": "object", "additionalProperties": False, "properties": properties}


def setting(name: str) -> Schema:
    """The schema of one of the agent's settings."""
    key = KEYS[name]
    shape: Schema = {"type": ["string", "number", "null"]}
    if name == "health.rules":
        # The templates check each key's value.
        rule = object_of(**{key: {} for key in health_rules()["keys"]}) | {"required": ["reason"]}
        shape = {"type": ["array", "null"], "maxItems": MOST_RULES, "items": rule}
    elif name == "pools":
        shape = {"type": ["array", "null"], "maxItems": pools.MOST_POOLS, "items": pool()}
    elif key.nested:
        shape = {"type": ["object", "array", "string", "null"]}
    elif key.read is values.flag:
        shape = {"type": ["boolean", "null"]}
    elif key.read is values.count:
        shape = {"type": ["integer", "null"], "minimum": 0}
    elif key.read is values.percent:
        shape |= {"minimum": 0, "maximum": 100, "pattern": "^(100|[0-9]{1,2}([.][0-9]+)?) ?%?$"}
    elif key.read is values.address:  # The kubelet's probes come from outside the pod.
        shape |= {"pattern": r"^((0\.0\.0\.0|\[::\])?:)?[1-9][0-9]{0,4}$"}
    elif options := reader_arguments(key.read).get("options"):
        shape = {
            "enum": [*options, *(float(option) for option in options if option.isdigit()), None]
        }
    elif values.is_duration(key):
        shape |= {"pattern": "^([0-9.]+ ?([smhd][a-z]*)? ?)*$"}
    elif key.secret:
        shape = {"type": ["string", "null"], "pattern": "^[^@]*$"}  # A password goes in a Secret.
    return {"description": key.help, **shape}


def pool() -> Schema:
    own = nested({name: setting(name) for name in SETTINGS if pools.is_allowed_in_a_pool(name)})
    match = {
        "type": "object",
        "propertyNames": {"pattern": f"^(?:{values.QUALIFIED_NAME})$"},
        "additionalProperties": {
            "type": ["string", "boolean", "integer"],
            "minimum": 0,
            "pattern": f"^{pools.LABEL_VALUE}$",
        },
    }
    name = TEXT | {"pattern": f"^{values.DNS_LABEL}$"}
    properties = object_of(name=name, match=match, settings=own | {"type": ["object", "null"]})
    return properties | {"required": ["name", "match"]}


def nested(leaves: dict[str, Schema]) -> Schema:
    """Turn schemas by dotted key into the schema of nested objects."""
    root = object_of()
    for name, leaf in leaves.items():
        *sections, last = name.split(".")
        parent = root
        for section in sections:
            parent = parent["properties"].setdefault(section, object_of())
        parent["properties"][last] = leaf
    return root


def subjects() -> Schema:
    """The schema of a list of RBAC subjects."""
    kind = {"enum": ["User", "Group", "ServiceAccount"]}
    subject = object_of(kind=kind, name=NAME, namespace=NAME, apiGroup=TEXT)
    subject["required"] = ["kind", "name"]
    subject["if"] = {"properties": {"kind": {"const": "ServiceAccount"}}}
    subject["then"] = {"required": ["namespace"]}
    return {"type": "array", "items": subject}


def schema() -> str:
    reference = object_of(name=NAME, key=NAME) | {"required": ["name", "key"]}
    files = [name for name in KEYS if name.startswith(("mqtt.", "otlp.")) and "_file" in name]
    pull_policy = {"enum": ["Always", "IfNotPresent", "Never"]}
    tag, digest = {"type": ["string", "integer"]}, TEXT | {"pattern": "^(sha256:[0-9a-f]{64})?$"}
    label_value = {"type": ["string", "boolean", "integer", "null"]}
    # The old pod holds the state folder until it has ended, so a surge would never become ready.
    rolling = object_of(maxUnavailable={"type": ["string", "integer"]})
    set_by_chart = ("port", "scheme", "interval", "honorLabels")
    everything = object_of(
        image=object_of(repository=NAME, tag=tag, digest=digest, pullPolicy=pull_policy),
        imagePullSecrets={"type": "array", "items": object_of(name=NAME)},
        settings=nested({name: setting(name) for name in SETTINGS}),
        repair=object_of(
            reboot={"enum": ["auto", "systemctl", "kured", "none"]},
            # Its folder is mounted writable, so that must not be the host's root.
            kuredSentinel=TEXT | {"pattern": r"^(/[-\w][-\w.]*){2,}$"},
        ),
        scripts={
            "type": "object",
            # A ConfigMap's key. The settings are in the same one.
            "propertyNames": {"pattern": r"^\w[-\w.]{0,252}$", "not": {"const": "settings.yaml"}},
            "additionalProperties": {"type": ["string", "null"]},
        },
        secretFiles=nested(dict.fromkeys(files, reference)),
        webConfig=object_of(
            secretNames={"type": "array", "items": NAME}, key=NAME, tls=FLAG, tcpProbes=FLAG
        ),
        dcgmCounters=object_of(csv=TEXT, configMap=object_of(name=TEXT, key=NAME)),
        nodes=object_of(
            all=FLAG,
            anyLabel={"type": "object", "additionalProperties": label_value},
            gpuOperatorClient=FLAG,
        ),
        nodeSelector=TEXTS,
        tolerations=OBJECTS,
        resources=object_of(requests={"type": "object"}, limits={"type": "object"}),
        host=object_of(stateDir=FOLDER, kubeletDir=FOLDER, pid=FLAG),
        priorityClassName=TEXT,
        updateStrategy=object_of(
            type={"enum": ["RollingUpdate", "OnDelete"]}, rollingUpdate=rolling
        ),
        podLabels=TEXTS,
        podAnnotations=TEXTS,
        extraEnv=OBJECTS,
        extraVolumes=OBJECTS,
        extraVolumeMounts=OBJECTS,
        admissionPolicy=object_of(enabled=FLAG),
        access=object_of(viewers=subjects(), operators=subjects(), everyPod=FLAG),
        service=object_of(enabled=FLAG),
        podMonitor=object_of(
            enabled=AUTO,
            labels=TEXTS,
            interval=TEXT | {"pattern": "^([0-9]+(ms|s|m|h))+$"},
            honorLabels=FLAG,
            endpoint={"type": "object", "properties": dict.fromkeys(set_by_chart, False)},
        ),
        prometheusRule=object_of(
            enabled=AUTO, labels=TEXTS, runbookUrl=TEXT | {"pattern": r"^(https?://[^\s#{}]+)?$"}
        ),
        dashboards=object_of(enabled=FLAG, namespace=TEXT, labels=TEXTS, annotations=TEXTS),
        networkPolicy=object_of(enabled=FLAG, egress=OBJECTS, **{"from": OBJECTS}),
        cleanup=object_of(enabled=FLAG, liftUnvalidated=FLAG, tolerations=OBJECTS),
        # Helm passes these two to a chart that is another's dependency.
        **{"global": {"type": "object"}, "enabled": FLAG},
    )
    return json.dumps(everything, indent=2) + "\n"


def setting_rules() -> str:
    return json.dumps(rules(SETTINGS), indent=2) + "\n"


def manifest() -> str:
    """The chart rendered with its defaults, for users who have no Helm."""
    helm = shutil.which("helm", path=f"{ROOT}/.tools/conda/bin:{os.environ.get('PATH', '')}")
    if helm is None:
        sys.exit("helm is not installed; `make docs` fetches it")
    command = [helm, "template", "gpuward", str(CHART), "--namespace=gpuward", "--no-hooks"]
    # Rendered for GKE, which needs a ResourceQuota. On other clusters that quota limits nothing.
    command += ["--kube-version=1.34.0-gke.0", "--set=dashboards.enabled=false"]
    rendered = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout
    helm_only_lines = ("# Source:", "app.kubernetes.io/managed-by:")
    kept = (line for line in rendered.splitlines() if line.strip())
    return MANIFEST_HEAD + "".join(
        f"{line}\n" for line in kept if not line.lstrip().startswith(helm_only_lines)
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
