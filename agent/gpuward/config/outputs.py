"""The settings of the optional outputs."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Annotated

from msgspec import Struct

from gpuward.config import values
from gpuward.config.values import Address, Key, choice, duration, flag
from gpuward.model.secrets import Secret, Url

OptionalPath = Path | None
LONGEST_OTLP_TIMEOUT = "5m"


def url(*schemes: str) -> Callable[[str], Url]:
    """Make a reader of URLs with one of these schemes."""

    def read(value: str) -> Url:
        try:
            found = Url(values.text(value))
        except ValueError:  # Its message quotes the URL.
            found = None
        # One of these characters outside the login is most likely from an unencoded password.
        if (
            found
            and found.scheme in schemes
            and found.host
            and set("@?# ").isdisjoint(found.public)
        ):
            return found
        raise ValueError(
            f"write SCHEME://HOST:PORT, with one of {', '.join(schemes)}; percent-encode a password"
        )

    return read


def topic(value: str) -> str:
    if set("+#") & set(values.text(value)) or value.startswith("$") or not value.strip("/"):
        raise ValueError("write a topic with no + or #, that does not start with $")
    return value.rstrip("/")


def patterns(value: str) -> list[str]:
    found = [part.strip() for part in value.split(",") if part.strip()]
    try:
        return [re.compile(pattern).pattern for pattern in found]
    except re.error as error:
        raise ValueError(f"write regular expressions, with commas between: {error}") from None


def device_selection(value: str) -> str:
    """dcgm-exporter's syntax: `g` is GPUs, `i` is MIG instances, and `f` is whichever fits."""
    part = r"[gi](:\d{1,4}(-\d{1,4})?(,\d{1,4}(-\d{1,4})?)*)?"
    value = value.lower().replace(" ", "")
    if not re.fullmatch(rf"f|{part}(\+{part})?", value):
        raise ValueError("write f, or g or i with optional numbers, as in g:0,1 or i:2-4 or g+i")
    return value


class OtlpSettings(Struct, frozen=True):
    """The section `otlp`: pushing metrics and events to an OpenTelemetry collector."""

    endpoint: Annotated[
        Url | None,
        Key(
            None,
            url("http", "https"),
            "A collector's base URL. Setting it turns OTLP on.",
            secret=True,
        ),
    ]
    metrics_endpoint: Annotated[
        Url | None,
        Key(
            None,
            url("http", "https"),
            "The full URL for metrics, in place of `otlp.endpoint`.",
            secret=True,
        ),
    ]
    logs_endpoint: Annotated[
        Url | None,
        Key(
            None,
            url("http", "https"),
            "The full URL for events, in place of `otlp.endpoint`.",
            secret=True,
        ),
    ]
    protocol: Annotated[
        str,
        Key(
            "http/protobuf",
            choice("http/protobuf", "grpc"),
            "`http/protobuf`, or `grpc`, which is usually on port 4317.",
        ),
    ]
    interval: Annotated[
        float, Key("15s", duration("100ms"), "The time between exports of metrics.")
    ]
    timeout: Annotated[
        float, Key("10s", duration("100ms", LONGEST_OTLP_TIMEOUT), "How long each export may take.")
    ]
    temporality: Annotated[
        str,
        Key(
            "cumulative",
            choice("cumulative", "delta"),
            "How counters are sent: `cumulative` or `delta`.",
        ),
    ]
    compression: Annotated[str, Key("none", choice("none", "gzip"), "`none` or `gzip`.")]
    headers: Annotated[
        Secret | None,
        Key(None, Secret, "Headers to send, each `NAME=VALUE`, with commas between.", secret=True),
    ]
    headers_file: Annotated[
        OptionalPath, Key(None, values.path, "A file of such headers, one on each line.")
    ]
    ca_file: Annotated[
        OptionalPath,
        Key(None, values.path, "The CA certificates to trust. If unset, the usual ones."),
    ]
    cert_file: Annotated[
        OptionalPath, Key(None, values.path, "A client certificate, for mutual TLS.")
    ]
    key_file: Annotated[OptionalPath, Key(None, values.path, "The client certificate's key.")]


class MqttSettings(Struct, frozen=True):
    """The section `mqtt`: publishing events and the node's state to a broker."""

    url: Annotated[
        Url | None,
        Key(
            None,
            url("mqtt", "mqtts", "tcp", "ssl"),
            "The broker: `mqtt://HOST:1883`, or `mqtts://HOST:8883` for TLS. Setting it turns "
            "MQTT on.",
            secret=True,
        ),
    ]
    topic_prefix: Annotated[str, Key("gpuward", topic, "Topics are `PREFIX/NODE/...`.")]
    version: Annotated[
        str, Key("3.1.1", choice("3.1.1", "5"), "The protocol's version: `3.1.1` or `5`.")
    ]
    username: Annotated[
        str | None,
        Key(None, values.text, "The user name. It can also be in the URL, or in a file."),
    ]
    username_file: Annotated[
        OptionalPath, Key(None, values.path, "A file with the user name, read at each connection.")
    ]
    password_file: Annotated[
        OptionalPath, Key(None, values.path, "A file with the password, read at each connection.")
    ]
    ca_file: Annotated[
        OptionalPath,
        Key(None, values.path, "The CA certificates to trust. If unset, the system's."),
    ]
    cert_file: Annotated[
        OptionalPath, Key(None, values.path, "A client certificate, for mutual TLS.")
    ]
    key_file: Annotated[OptionalPath, Key(None, values.path, "The client certificate's key.")]
    outbox_size: Annotated[
        int, Key("2000", values.count, "The most events that are queued for the broker.")
    ]


class DcgmCompat(Struct, frozen=True):
    """The section `compat.dcgm`: the series of NVIDIA's dcgm-exporter."""

    enabled: Annotated[bool, Key("false", flag, "Add dcgm-exporter's series to /metrics.")]
    counters: Annotated[
        OptionalPath,
        Key(
            None,
            values.path,
            "A counters CSV, which lists the series. If unset, dcgm-exporter's default list.",
        ),
    ]
    devices: Annotated[
        str,
        Key(
            "f",
            device_selection,
            "Which GPUs and MIG instances to export, as in dcgm-exporter's `--devices`.",
        ),
    ]
    hostname_label: Annotated[
        str,
        Key(
            "both",
            choice("both", "old", "new", "none"),
            "The label for the host name: `old` for `Hostname`, `new` for `hostname`, `both` or"
            " `none`.",
        ),
    ]
    replace_blanks: Annotated[
        bool, Key("false", flag, "Replace the spaces in `modelName` with hyphens.")
    ]
    old_namespace: Annotated[bool, Key("false", flag, "Use the label names of dcgm-exporter 1.x.")]
    pod_uid: Annotated[bool, Key("false", flag, "Add the label `pod_uid`.")]
    pod_labels: Annotated[bool, Key("false", flag, "Add each pod's own labels.")]
    pod_label_allowlist: Annotated[
        list[str] | None,
        Key(None, patterns, "Add only the pod labels that match one of these regular expressions."),
    ]
    virtual_gpus: Annotated[
        bool, Key("false", flag, "Export a series for each pod that shares a GPU.")
    ]
    hpc_job_mapping_dir: Annotated[
        OptionalPath,
        Key(
            None,
            values.path,
            "A folder with a file for each GPU that lists its jobs, for the label `hpc_job`.",
        ),
    ]
    xid_window: Annotated[
        float, Key("5m", duration("1ms"), "How far back `DCGM_EXP_XID_ERRORS_COUNT` counts.")
    ]
    clock_events_window: Annotated[
        float, Key("5m", duration("1ms"), "How far back `DCGM_EXP_CLOCK_EVENTS_COUNT` counts.")
    ]


class DcuCompat(Struct, frozen=True):
    """The section `compat.dcu`: the series of Hygon's dcu-exporter."""

    enabled: Annotated[bool, Key("false", flag, "Serve dcu-exporter's series.")]
    listen: Annotated[
        Address, Key(":16080", values.address, "The address that serves dcu-exporter's series.")
    ]
    names: Annotated[
        str,
        Key(
            "dcu",
            choice("dcu", "hcu", "both"),
            "How the series' names start: `dcu`, `hcu` or `both`.",
        ),
    ]


class CompatSettings(Struct, frozen=True):
    """The section `compat`: other exporters' series, under their names."""

    dcgm: DcgmCompat
    dcu: DcuCompat
