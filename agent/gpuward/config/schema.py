"""Every setting: its key, its default as a user would write it, its reader and its meaning."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, TypeVar

from msgspec import Struct
from msgspec.structs import replace

from gpuward.config import values
from gpuward.config.outputs import CompatSettings, MqttSettings, OtlpSettings
from gpuward.config.overrides import read_overrides
from gpuward.config.pools import Pool, read_pools
from gpuward.config.repair import LoadTestSettings, RepairSettings
from gpuward.config.rules import read_rules
from gpuward.config.service_account import has_service_account
from gpuward.config.values import Address, Key, choice, duration
from gpuward.health.catalogue import Catalogue
from gpuward.health.state import Policy
from gpuward.model.quarantine import DEFAULT_KEYS, MAINTENANCE_KEY, Role
from gpuward.model.rules import Rule
from gpuward.model.validation import SKIPPABLE_CHECKS
from gpuward.util.errors import InputError

Section = TypeVar("Section", bound=Struct)


class HttpSettings(Struct, frozen=True):
    """The section `http`: the server of metrics, probes and the JSON API."""

    listen: Annotated[
        Address,
        Key(
            ":9400",
            values.address,
            "The address that serves /metrics, the probes and the JSON API.",
        ),
    ]
    web_config_file: Annotated[
        Path | None,
        Key(
            None,
            values.path,
            "A file that sets TLS and basic auth, in Prometheus's web configuration format.",
        ),
    ]


class LogSettings(Struct, frozen=True):
    """The section `log`: the agent's own log."""

    level: Annotated[
        str,
        Key(
            "info",
            choice("debug", "info", "warning", "error"),
            "The lowest level that is logged: `debug`, `info`, `warning` or `error`.",
        ),
    ]
    format: Annotated[
        str,
        Key("text", choice("text", "json"), "The format of the log on stderr: `text` or `json`."),
    ]


class SamplingSettings(Struct, frozen=True):
    """The section `sampling`: how devices are read."""

    interval: Annotated[
        float, Key("1s", duration("2ms", "1h"), "The time between readings, from 2ms to 1h.")
    ]
    pace: Annotated[
        str,
        Key(
            "adaptive",
            values.choice("adaptive", "fixed"),
            "`adaptive` takes a costly reading that health does not need only as often as it is "
            "collected, and a constant once. `fixed` takes each at its own period.",
        ),
    ]
    processes: Annotated[
        bool, Key("true", values.flag, "Export a series for each process on a device.")
    ]


class NvidiaSettings(Struct, frozen=True):
    """The section `nvidia`: where NVIDIA's library is."""

    library: Annotated[
        str, Key("auto", values.library, "NVML's path, `auto` to search for it, or `none`.")
    ]


class DcuSettings(Struct, frozen=True):
    """The section `dcu`: where Hygon's libraries are."""

    library: Annotated[
        str, Key("auto", values.library, "ROCm SMI's path, `auto` to search for it, or `none`.")
    ]
    dmi_library: Annotated[
        str,
        Key(
            "auto",
            values.library,
            "The path of libhydmi, which reads vDCUs, `auto` to search for it, or `none`.",
        ),
    ]


class HostSettings(Struct, frozen=True):
    """The section `host`: where the agent finds the host's files."""

    root: Annotated[
        Path,
        Key(
            "/",
            values.path,
            "Where the host's root is mounted. A library set to `auto` is looked for there.",
        ),
    ]
    kernel_log: Annotated[
        Path | None,
        Key(
            "/dev/kmsg",
            values.path_or_none,
            "The kernel log's device, a file of kernel log lines to follow, or `none`.",
        ),
    ]
    sysfs: Annotated[
        Path, Key("/sys", values.path, "Where the host's sysfs is. The PCI bus is read there.")
    ]
    procfs: Annotated[
        Path, Key("/proc", values.path, "Where the host's procfs is. The boot id is read there.")
    ]
    interval: Annotated[
        float,
        Key(
            "5s",
            duration("50ms", "20s"),
            "The time between readings of [RDMA ports' state](host.md). Counters, PCIe and the "
            "host's memory are read every fourth time.",
        ),
    ]
    validations: Annotated[
        Path,
        Key(
            "/run/nvidia/validations",
            values.path,
            "The folder of the GPU Operator's readiness files.",
        ),
    ]


class HealthSettings(Struct, frozen=True):
    """The section `health`: when a device counts as faulty."""

    startup_grace: Annotated[
        float, Key("10m", duration(), "How long links, the fabric and devices may take to come up.")
    ]
    hang_timeout: Annotated[
        float,
        Key(
            "2m",
            duration(),
            "How long a device, or the whole driver, may hang before that is a fault.",
        ),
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
    rules: Annotated[
        list[Rule] | None,
        Key(None, read_rules, "The site's own [rules](rules.md).", nested=True),
    ]
    overrides: Annotated[
        dict[str, dict[str, Any]] | None,
        Key(None, read_overrides, "Changes to the [fault catalogue](faults.md).", nested=True),
    ]

    def policy(self, node: str = "") -> Policy:
        return Policy(
            Catalogue(self.overrides, self.rules),
            self.startup_grace,
            self.hang_timeout,
            self.expected_devices,
            self.fabric,
            node,
        )


class RdmaSettings(Struct, frozen=True):
    """The section `rdma`: InfiniBand, RoCE and EFA ports."""

    enabled: Annotated[bool, Key("true", values.flag, "Read and judge [RDMA ports](host.md).")]
    ports: Annotated[
        list[str] | None,
        Key(
            None,
            values.port_names,
            "The ports that must be up, as `mlx5_0`, `mlx5_0/1` or a PCI address. If unset, the "
            "rails that have been up in this boot.",
            nested=True,
        ),
    ]


class ValidationSettings(Struct, frozen=True):
    """The section `validation`: what a node must pass before its taints are lifted."""

    settle: Annotated[
        float, Key("30s", duration(), "How long a device must stay healthy to pass validation.")
    ]
    commands: Annotated[
        list[list[str]] | None,
        Key(
            None,
            values.commands,
            "Commands that must succeed for validation to pass. They run with no shell.",
            nested=True,
        ),
    ]
    command_timeout: Annotated[
        float, Key("10m", duration("1s"), "How long each of `validation.commands` may run.")
    ]
    skip: Annotated[
        list[str] | None,
        Key(
            None,
            values.some_of(*SKIPPABLE_CHECKS),
            f"A list of checks to leave out: any of `{'`, `'.join(SKIPPABLE_CHECKS)}`.",
            nested=True,
        ),
    ]
    load_test: Annotated[
        str,
        Key(
            "none",
            choice("none", "auto", "required"),
            "`auto` runs the load test on new and returning devices where it can. `required` "
            "also holds the node where it cannot.",
        ),
    ]


class KubernetesSettings(Struct, frozen=True):
    """The section `kubernetes`: how to reach the API server and the kubelet."""

    kubeconfig: Annotated[
        Path | None,
        Key(
            None,
            values.path,
            "A kubeconfig file. If unset, the agent uses its pod's service account, and outside"
            " a pod uses no cluster.",
        ),
    ]
    namespace: Annotated[
        str,
        Key(
            "gpuward",
            values.dns_label,
            "The namespace of the ConfigMap `gpuward-fleet`, which sets the whole fleet's mode,"
            " and of the budget's Leases.",
        ),
    ]
    pod_resources_socket: Annotated[
        Path | None,
        Key(
            "/var/lib/kubelet/pod-resources/kubelet.sock",
            values.path_or_none,
            "The kubelet's socket that tells which pod holds each device, or `none`.",
        ),
    ]

    @property
    def is_in_cluster(self) -> bool:
        return self.kubeconfig is not None or has_service_account()


def _taint_key(role: Role, meaning: str) -> Key:
    return Key(role.default_key, values.taint_key, f"The key of the taint {meaning}.")


class TaintKeys(Struct, frozen=True):
    """The section `quarantine.keys`: the key of each taint."""

    unhealthy: Annotated[str, _taint_key(Role.UNHEALTHY, "for a failed node or device")]
    degraded: Annotated[str, _taint_key(Role.DEGRADED, "for a degraded node")]
    unvalidated: Annotated[str, _taint_key(Role.UNVALIDATED, "that you put on new nodes")]

    def __post_init__(self) -> None:
        taken: dict[str, str] = {key: role for role, key in DEFAULT_KEYS.items()}
        taken[MAINTENANCE_KEY] = "maintenance"
        for role, key in self.by_role.items():
            other = taken.setdefault(key, role)
            if other is not role:
                raise InputError(
                    f"quarantine.keys.{role} is {key}, which is the {other} taint's: "
                    "give each taint a key of its own"
                )

    @property
    def by_role(self) -> dict[Role, str]:
        return {role: getattr(self, role) for role in Role}


class QuarantineSettings(Struct, frozen=True):
    """The section `quarantine`: how failed nodes are tainted, and how many may be."""

    mode: Annotated[
        str,
        Key(
            "enforce",
            choice("enforce", "observe"),
            "`enforce` taints failed nodes. `observe` only reports what it would taint.",
        ),
    ]
    effect: Annotated[
        str,
        Key(
            "NoSchedule",
            choice("NoSchedule", "PreferNoSchedule", "NoExecute"),
            "The effect of the `unhealthy` taint. `NoExecute` evicts pods, and ignores their "
            "disruption budgets.",
        ),
    ]
    max_nodes: Annotated[
        int, Key("10", values.count, "The most nodes that may be tainted as failed at once.")
    ]
    max_percent: Annotated[
        float,
        Key(
            "10",
            values.percent,
            "A second such limit, as a percentage of the nodes in the agent's DaemonSet. It "
            "allows at least one node.",
        ),
    ]
    network_percent: Annotated[
        float,
        Key(
            "50",
            values.percent,
            "A node that has failed only by its network links is tainted only if the budget in use "
            "then stays within this percentage. The rest is kept for broken hardware.",
        ),
    ]
    pool_label: Annotated[
        str | None,
        Key(None, values.text, "A node label. Each of its values gets a budget of its own."),
    ]
    keys: TaintKeys


class Settings(Struct, frozen=True):
    """All settings. A field is either a section, or one setting annotated with its `Key`."""

    node: Annotated[
        str,
        Key(None, values.text, "The Node's name. If unset, `$NODE_NAME`, or else the host name."),
    ]
    state_dir: Annotated[
        Path,
        Key(
            None,
            values.path,
            "The folder of the saved state and the admin socket. If unset, `/var/lib/gpuward` "
            "for root, or else `~/.local/state/gpuward`.",
        ),
    ]
    http: HttpSettings
    log: LogSettings
    sampling: SamplingSettings
    nvidia: NvidiaSettings
    dcu: DcuSettings
    host: HostSettings
    health: HealthSettings
    rdma: RdmaSettings
    validation: ValidationSettings
    load_test: LoadTestSettings
    kubernetes: KubernetesSettings
    quarantine: QuarantineSettings
    repair: RepairSettings
    otlp: OtlpSettings
    mqtt: MqttSettings
    compat: CompatSettings
    pools: Annotated[
        list[Pool] | None,
        Key(None, read_pools, "Settings for [pools](pools.md) of Nodes, by label.", nested=True),
    ]

    def changed(self, changes: Mapping[str, object]) -> "Settings":
        """A copy with these values, which are by dotted key."""
        settings = self
        for key, value in changes.items():
            settings = _with_value(settings, key, value)
        return settings


def _with_value(section: Section, key: str, value: object) -> Section:
    name, _, rest = key.partition(".")
    return replace(
        section, **{name: _with_value(getattr(section, name), rest, value) if rest else value}
    )


class InForce(Struct, frozen=True):
    """The settings as they hold on one node: the fleet's, and its pool's over them."""

    fleet: Settings
    pool: Pool | None = None
    is_settled: bool = True  # False until the Node's labels have shown which pool it is in.

    @property
    def pool_name(self) -> str:
        return self.pool.name if self.pool else ""

    @property
    def settings(self) -> Settings:
        return self.fleet.changed(self.pool.changes) if self.pool else self.fleet

    def policy(self) -> Policy:
        settings = self.settings
        policy, ports = settings.health.policy(settings.node), settings.rdma.ports
        if not self.is_settled:  # These fail a node for lacking what another pool's nodes have.
            policy, ports = replace(policy, expected_devices=None), ports if self.pool else None
        return replace(
            policy,
            rdma_enabled=settings.rdma.enabled,
            rdma_ports=None if ports is None else tuple(ports),
            pool=self.pool_name,
            is_settled=self.is_settled,
        )


def keys_of(section: type = Settings, prefix: str = "") -> dict[str, Key]:
    """Every setting in a section, by its dotted key."""
    found: dict[str, Key] = {}
    for name, hint in section.__annotations__.items():
        if isinstance(hint, type):
            found |= keys_of(hint, f"{prefix}{name}.")
        else:
            found[prefix + name] = hint.__metadata__[0]
    return found


KEYS = keys_of()
