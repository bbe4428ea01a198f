"""Every setting: its key, its default as a user would write it, its reader and its meaning."""

from pathlib import Path
from typing import Annotated, Any

from msgspec import Struct

from gpuward.config import values
from gpuward.config.outputs import Compat, Mqtt, Otlp
from gpuward.config.overrides import read_overrides
from gpuward.config.service_account import has_service_account
from gpuward.config.values import Address, Key, choice, duration
from gpuward.health.catalogue import Catalogue
from gpuward.health.state import Policy
from gpuward.model.quarantine import DEFAULT_KEYS, Role
from gpuward.model.validation import SKIPPABLE_CHECKS
from gpuward.util.errors import InputError


class Http(Struct, frozen=True):
    listen: Annotated[Address, Key(":9400", values.address, "Where /metrics is served.")]
    web_config_file: Annotated[
        Path | None,
        Key(None, values.path, "TLS and basic auth, in Prometheus's web configuration format."),
    ]


class Log(Struct, frozen=True):
    level: Annotated[
        str, Key("info", choice("debug", "info", "warning", "error"), "The least level logged.")
    ]
    format: Annotated[str, Key("text", choice("text", "json"), "`text` or `json`, on stderr.")]


class Sampling(Struct, frozen=True):
    interval: Annotated[
        float, Key("1s", duration("2ms", "1h"), "Time between readings, 2ms to 1h.")
    ]
    processes: Annotated[
        bool, Key("true", values.flag, "Export a series for each process on a device.")
    ]


class Nvidia(Struct, frozen=True):
    library: Annotated[str, Key("auto", values.library, "NVML: a path, `auto` or `none`.")]


class Dcu(Struct, frozen=True):
    library: Annotated[str, Key("auto", values.library, "ROCm SMI: a path, `auto` or `none`.")]
    dmi_library: Annotated[
        str, Key("auto", values.library, "libhydmi, for vDCUs: a path, `auto` or `none`.")
    ]


class Host(Struct, frozen=True):
    root: Annotated[
        Path, Key("/", values.path, "Where the host's files are mounted; `auto` searches it.")
    ]
    kernel_log: Annotated[
        Path | None,
        Key("/dev/kmsg", values.path_or_none, "Or a file of log lines, followed; or `none`."),
    ]
    sysfs: Annotated[Path, Key("/sys", values.path, "The PCI bus is read under it.")]
    procfs: Annotated[Path, Key("/proc", values.path, "The boot id is read under it.")]
    validations: Annotated[
        Path, Key("/run/nvidia/validations", values.path, "The GPU Operator's readiness files.")
    ]


class Health(Struct, frozen=True):
    startup_grace: Annotated[
        float, Key("10m", duration(), "How long links, the fabric and devices may take to come up.")
    ]
    hang_timeout: Annotated[
        float, Key("2m", duration(), "How long a device, or the whole driver, may hang.")
    ]
    expected_devices: Annotated[
        int | None,
        Key(None, values.count, "How many devices the node should have, of all vendors."),
    ]
    fabric: Annotated[
        str,
        Key(
            "auto",
            choice("auto", "partitioned", "full"),
            "`partitioned`: idle GPUs need not be in the NVLink fabric. `full`: they must. "
            "`auto` goes by Fabric Manager's `FABRIC_MODE`.",
        ),
    ]
    overrides: Annotated[
        dict[str, dict[str, Any]] | None,
        Key(None, read_overrides, "Changes to the [fault catalogue](faults.md).", nested=True),
    ]

    def policy(self, node: str = "") -> Policy:
        return Policy(
            Catalogue(self.overrides),
            self.startup_grace,
            self.hang_timeout,
            self.expected_devices,
            self.fabric,
            node,
        )


class Validation(Struct, frozen=True):
    settle: Annotated[float, Key("30s", duration(), "How long a device must stay well to pass.")]
    commands: Annotated[
        list[list[str]] | None,
        Key(
            None,
            values.commands,
            "A list of commands that must succeed, run with no shell.",
            nested=True,
        ),
    ]
    command_timeout: Annotated[float, Key("10m", duration("1s"), "For each of those commands.")]
    skip: Annotated[
        list[str] | None,
        Key(
            None,
            values.some_of(*SKIPPABLE_CHECKS),
            f"A list of checks to leave out: any of `{'`, `'.join(SKIPPABLE_CHECKS)}`.",
            nested=True,
        ),
    ]


class Kubernetes(Struct, frozen=True):
    kubeconfig: Annotated[
        Path | None,
        Key(None, values.path, "Unset: a pod's service account, and outside a pod no cluster."),
    ]
    namespace: Annotated[
        str, Key("gpuward", values.dns_label, "Holds the fleet's switch and the budget's Leases.")
    ]
    pod_resources_socket: Annotated[
        Path | None,
        Key(
            "/var/lib/kubelet/pod-resources/kubelet.sock",
            values.path_or_none,
            "Tells who holds each device; or `none`.",
        ),
    ]

    @property
    def is_in_cluster(self) -> bool:
        return self.kubeconfig is not None or has_service_account()


def _taint_key(role: Role, meaning: str) -> Key:
    return Key(role.default_key, values.taint_key, f"The key of the taint {meaning}.")


class TaintKeys(Struct, frozen=True):
    unhealthy: Annotated[str, _taint_key(Role.UNHEALTHY, "for a failed node or device")]
    degraded: Annotated[str, _taint_key(Role.DEGRADED, "for a degraded node")]
    unvalidated: Annotated[str, _taint_key(Role.UNVALIDATED, "that you put on new nodes")]

    def __post_init__(self) -> None:
        taken = {key: role for role, key in DEFAULT_KEYS.items()}
        for role, key in self.by_role.items():
            if (other := taken.setdefault(key, role)) is not role:
                raise InputError(
                    f"quarantine.keys.{role} is {key}, which is the {other} taint's: "
                    "give each taint a key of its own"
                )

    @property
    def by_role(self) -> dict[Role, str]:
        return {role: getattr(self, role) for role in Role}


class Quarantine(Struct, frozen=True):
    mode: Annotated[
        str, Key("enforce", choice("enforce", "observe"), "`observe` reports, but adds no taint.")
    ]
    effect: Annotated[
        str,
        Key(
            "NoSchedule",
            choice("NoSchedule", "PreferNoSchedule", "NoExecute"),
            "Of the `unhealthy` taint. `NoExecute` evicts, ignoring disruption budgets.",
        ),
    ]
    max_nodes: Annotated[int, Key("10", values.count, "The most nodes tainted as failed at once.")]
    max_percent: Annotated[
        float,
        Key(
            "10",
            values.percent,
            "The same, as a share of the agent's DaemonSet; at least one node.",
        ),
    ]
    pool_label: Annotated[
        str | None, Key(None, values.text, "A separate budget for each value of this node label.")
    ]
    keys: TaintKeys


class Settings(Struct, frozen=True):
    node: Annotated[
        str, Key(None, values.text, "The Node's name. Unset: `$NODE_NAME`, else the host name.")
    ]
    state_dir: Annotated[
        Path,
        Key(
            None, values.path, "Unset: `/var/lib/gpuward` for root, else `~/.local/state/gpuward`."
        ),
    ]
    http: Http
    log: Log
    sampling: Sampling
    nvidia: Nvidia
    dcu: Dcu
    host: Host
    health: Health
    validation: Validation
    kubernetes: Kubernetes
    quarantine: Quarantine
    otlp: Otlp
    mqtt: Mqtt
    compat: Compat


def keys_of(section: type = Settings, prefix: str = "") -> dict[str, Key]:
    found: dict[str, Key] = {}
    for name, hint in section.__annotations__.items():
        if isinstance(hint, type):
            found |= keys_of(hint, f"{prefix}{name}.")
        else:
            found[prefix + name] = hint.__metadata__[0]
    return found


KEYS = keys_of()
