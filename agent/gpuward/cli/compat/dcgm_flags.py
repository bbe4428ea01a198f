"""dcgm-exporter's flags and variables, and the settings that they stand for."""

from itertools import islice
from typing import Any, NamedTuple

import click

VARIABLE_PREFIX = "DCGM_EXPORTER_"
STOCK_LISTS = [
    f"/etc/dcgm-exporter/{name}.csv" for name in ("default-counters", "dcp-metrics-included")
]
TEXT, NUMBER, BOOLEAN = click.STRING, click.IntRange(min=1), click.BOOL


class Flag(NamedTuple):
    """One of dcgm-exporter's flags."""

    names: str  # The long name, then any short one.
    variable: str  # If it starts with `_`, DCGM_EXPORTER goes in front.
    kind: "click.ParamType[Any]" = TEXT  # A NUMBER is in milliseconds.
    setting: str = ""  # The setting of ours that takes its value, if there is one.
    help: str = ""

    @property
    def name(self) -> str:
        return self.names.split()[0]

    @property
    def argument(self) -> str:
        return f"dcgm_{self.name.replace('-', '_')}"


# fmt: off
HONOURED = (
    Flag("address a", "_LISTEN", TEXT, "http.listen",
         "Where to serve the metrics, such as :9400."),
    Flag("web-config-file", "_WEB_CONFIG_FILE", TEXT, "http.web_config_file",
         "A Prometheus web configuration file, for TLS and passwords."),
    Flag("collect-interval c", "_INTERVAL", NUMBER, "sampling.interval",
         "How often to read the GPUs."),
    Flag("collectors f", "_COLLECTORS", TEXT, "compat.dcgm.counters",
         "The CSV file that lists the fields to serve."),
    Flag("configmap-data m", "_CONFIGMAP_DATA",
         help="Read the counters from the key `metrics` of this ConfigMap, as NAMESPACE:NAME."),
    Flag("devices d", "_DEVICES_STR", TEXT, "compat.dcgm.devices",
         "Which GPUs and MIG instances to serve."),
    Flag("no-hostname n", "_NO_HOSTNAME", BOOLEAN, help="Leave out the host name labels."),
    Flag("use-old-namespace o", "_USE_OLD_NAMESPACE", BOOLEAN, "compat.dcgm.old_namespace",
         "Use the label names of dcgm-exporter 1.x."),
    Flag("replace-blanks-in-model-name rbmn", "_REPLACE_BLANKS_IN_MODEL_NAME", BOOLEAN,
         "compat.dcgm.replace_blanks",
         "Write a model's name with hyphens for its spaces."),
    Flag("xid-count-window-size x", "_XID_COUNT_WINDOW_SIZE", NUMBER, "compat.dcgm.xid_window",
         "How far back Xid errors are counted."),
    Flag("clock-events-count-window-size", "_CLOCK_EVENTS_COUNT_WINDOW_SIZE", NUMBER,
         "compat.dcgm.clock_events_window",
         "How far back clock events are counted."),
    Flag("hpc-job-mapping-dir", "DCGM_HPC_JOB_MAPPING_DIR", TEXT,
         "compat.dcgm.hpc_job_mapping_dir",
         "A folder of files that name each GPU's HPC jobs."),
    Flag("kubernetes k", "_KUBERNETES", BOOLEAN, help="Name the pods that use each GPU."),
    Flag("pod-resources-kubelet-socket", "DCGM_POD_RESOURCES_KUBELET_SOCKET",
         help="The kubelet's socket, which --kubernetes asks for the pods."),
    Flag("kubernetes-enable-pod-labels", "_KUBERNETES_ENABLE_POD_LABELS", BOOLEAN,
         "compat.dcgm.pod_labels",
         "Add each pod's labels to its series."),
    Flag("kubernetes-enable-pod-uid", "_KUBERNETES_ENABLE_POD_UID", BOOLEAN, "compat.dcgm.pod_uid",
         "Add each pod's UID to its series."),
    Flag("kubernetes-pod-label-allowlist-regex", "_KUBERNETES_POD_LABEL_ALLOWLIST_REGEX", TEXT,
         "compat.dcgm.pod_label_allowlist",
         "Add only the pod labels whose names match."),
    Flag("kubernetes-virtual-gpus", "KUBERNETES_VIRTUAL_GPUS", BOOLEAN, "compat.dcgm.virtual_gpus",
         "Serve a series for each pod that shares a GPU."),
    Flag("kubernetes-enable-dra", "KUBERNETES_ENABLE_DRA", BOOLEAN,
         help="Also name the pods that get their GPUs through DRA."),
    Flag("debug", "_DEBUG", BOOLEAN, help="Log debug messages too."),
    Flag("log-format", "_LOG_FORMAT", TEXT, "log.format",
         "Log as text or as json."),
)
# These are accepted silently, since gpuward does what they ask for anyway.
NEEDLESS = (
    Flag("kubernetes-gpu-id-type", "_KUBERNETES_GPU_ID_TYPE"),
    Flag("nvidia-resource-names", "NVIDIA_RESOURCE_NAMES"),
    Flag("disable-startup-validate", "DISABLE_STARTUP_VALIDATE", BOOLEAN),
    Flag("enable-gpu-bind-unbind-watch", "_ENABLE_GPU_BIND_UNBIND_WATCH", BOOLEAN),
    Flag("gpu-bind-unbind-poll-interval", "_GPU_BIND_UNBIND_POLL_INTERVAL"),
)
# These are about DCGM itself. They are accepted with a warning.
IGNORED = (
    Flag("remote-hostengine-info r", "DCGM_REMOTE_HOSTENGINE_INFO"),
    Flag("switch-devices s", "_OTHER_DEVICES_STR"),
    Flag("cpu-devices p", "_CPU_DEVICES_STR"),
    Flag("enable-dcgm-log", "_ENABLE_DCGM_LOG", BOOLEAN),
    Flag("dcgm-log-level", "_DCGM_LOG_LEVEL"),
    Flag("dump-enabled", "_DUMP_ENABLED", BOOLEAN),
    Flag("dump-directory", "_DUMP_DIRECTORY"),
    Flag("dump-retention", "_DUMP_RETENTION"),
    Flag("dump-compression", "_DUMP_COMPRESSION", BOOLEAN),
    Flag("enable-pprof", "_ENABLE_PPROF", BOOLEAN),
    Flag("fake-gpus", "_USE_FAKE_GPUS", BOOLEAN),
)
# Going on without these would serve other series, or on another port, than was asked for.
REFUSED = (
    Flag("config-file", "_CONFIG_FILE", help="give its contents as flags and a counters CSV"),
    Flag("web-systemd-socket", "_SYSTEMD_SOCKET", BOOLEAN, help="give --address"),
)
# fmt: on
FLAGS = (*HONOURED, *NEEDLESS, *IGNORED, *REFUSED)


def _option(flag: Flag) -> click.Option:
    is_list = flag.name.endswith(("-regex", "-names"))
    return click.Option(
        [f"{'-' if len(name) == 1 else '--'}{name}" for name in flag.names.split()]
        + [flag.argument],
        type=flag.kind,
        envvar=VARIABLE_PREFIX + flag.variable[1:] if flag.variable[0] == "_" else flag.variable,
        metavar={BOOLEAN: "[=BOOL]", NUMBER: "MS"}.get(flag.kind),
        multiple=is_list,
        help=f"{flag.help} Sets {flag.setting}." if flag.setting else flag.help,
        show_envvar=True,
        hidden=flag not in HONOURED,
    )


class GoCommand(click.Command):
    """A command that parses flags as Go programs do.

    Any name may follow one hyphen or two, and a boolean takes a value only after `=`.
    """

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.params[:0] = map(_option, FLAGS)

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        flags = {name: flag for flag in FLAGS for name in flag.names.split()}
        words = []
        rest = iter(args)
        for word in rest:
            name, equals, value = word.lstrip("-").partition("=")
            flag = flags.get(name) if word.startswith("-") else None
            if flag is None:
                words.append(word)
            elif equals or flag.kind is BOOLEAN:
                words.append(f"--{flag.name}={value if equals else 'true'}")
            else:
                words += [f"--{flag.name}", *islice(rest, 1)]
        return super().parse_args(ctx, words)


def given_flags(options: dict[str, Any]) -> dict[Flag, str]:
    """Each given flag's value, written as a setting is. A false boolean counts as not given."""
    found = {}
    for flag in FLAGS:
        if value := options[flag.argument]:
            text = ",".join(value) if isinstance(value, tuple) else str(value)
            found[flag] = f"{text}ms" if flag.kind is NUMBER else text
    return found
