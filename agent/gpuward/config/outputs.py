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
    def read(value: str) -> Url:
        try:
            found = Url(values.text(value))
        except ValueError:  # Its message quotes the URL.
            found = None
        if not (found and found.scheme in schemes and found.host) or set("@?# ") & {*found.public}:
            raise ValueError(
                f"write SCHEME://HOST:PORT, with one of {', '.join(schemes)}; "
                "percent-encode a password"
            )
        return found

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
    part = r"[gi](:\d{1,4}(-\d{1,4})?(,\d{1,4}(-\d{1,4})?)*)?"
    if not re.fullmatch(rf"f|{part}(\+{part})?", value := value.lower().replace(" ", "")):
        raise ValueError("write f, or g or i with optional numbers, as in g:0,1 or i:2-4 or g+i")
    return value


class Otlp(Struct, frozen=True):
    endpoint: Annotated[
        Url | None,
        Key(None, url("http", "https"), "A collector's base URL. Turns OTLP on.", secret=True),
    ]
    metrics_endpoint: Annotated[
        Url | None, Key(None, url("http", "https"), "A whole URL, for metrics alone.", secret=True)
    ]
    logs_endpoint: Annotated[
        Url | None, Key(None, url("http", "https"), "A whole URL, for events alone.", secret=True)
    ]
    protocol: Annotated[
        str, Key("http/protobuf", choice("http/protobuf", "grpc"), "Or `grpc`, usually on 4317.")
    ]
    interval: Annotated[float, Key("15s", duration("100ms"), "Time between exports of metrics.")]
    timeout: Annotated[
        float, Key("10s", duration("100ms", LONGEST_OTLP_TIMEOUT), "For each export.")
    ]
    temporality: Annotated[
        str, Key("cumulative", choice("cumulative", "delta"), "Of counters. Or `delta`.")
    ]
    compression: Annotated[str, Key("none", choice("none", "gzip"), "Or `gzip`.")]
    headers: Annotated[
        Secret | None, Key(None, Secret, "`NAME=VALUE`, with commas between.", secret=True)
    ]
    headers_file: Annotated[OptionalPath, Key(None, values.path, "The same, one to a line.")]
    ca_file: Annotated[OptionalPath, Key(None, values.path, "Unset: the usual authorities.")]
    cert_file: Annotated[OptionalPath, Key(None, values.path, "For mutual TLS.")]
    key_file: Annotated[OptionalPath, Key(None, values.path, "That certificate's key.")]


class Mqtt(Struct, frozen=True):
    url: Annotated[
        Url | None,
        Key(
            None,
            url("mqtt", "mqtts", "tcp", "ssl"),
            "`mqtt://HOST:1883`, or `mqtts://HOST:8883` for TLS. Turns MQTT on.",
            secret=True,
        ),
    ]
    topic_prefix: Annotated[str, Key("gpuward", topic, "Topics are `PREFIX/NODE/...`.")]
    version: Annotated[str, Key("3.1.1", choice("3.1.1", "5"), "Or `5`.")]
    username: Annotated[str | None, Key(None, values.text, "Or in the URL, or in a file.")]
    username_file: Annotated[OptionalPath, Key(None, values.path, "Read at each connection.")]
    password_file: Annotated[OptionalPath, Key(None, values.path, "Read at each connection.")]
    ca_file: Annotated[OptionalPath, Key(None, values.path, "Unset: the system's authorities.")]
    cert_file: Annotated[OptionalPath, Key(None, values.path, "For mutual TLS.")]
    key_file: Annotated[OptionalPath, Key(None, values.path, "That certificate's key.")]
    outbox_size: Annotated[int, Key("2000", values.count, "The most events kept for the broker.")]


class DcgmCompat(Struct, frozen=True):
    enabled: Annotated[bool, Key("false", flag, "Add dcgm-exporter's series to /metrics.")]
    counters: Annotated[
        OptionalPath, Key(None, values.path, "A counters CSV. Unset: dcgm-exporter's default list.")
    ]
    devices: Annotated[str, Key("f", device_selection, "As its `--devices`.")]
    hostname_label: Annotated[
        str,
        Key("both", choice("both", "old", "new", "none"), "`old` is `Hostname`, `new` `hostname`."),
    ]
    replace_blanks: Annotated[bool, Key("false", flag, "Hyphens for spaces in `modelName`.")]
    old_namespace: Annotated[bool, Key("false", flag, "The label names of dcgm-exporter 1.x.")]
    pod_uid: Annotated[bool, Key("false", flag, "Add `pod_uid`.")]
    pod_labels: Annotated[bool, Key("false", flag, "Add each pod's own labels.")]
    pod_label_allowlist: Annotated[
        list[str] | None, Key(None, patterns, "Only those that match one of these expressions.")
    ]
    virtual_gpus: Annotated[bool, Key("false", flag, "A series for each pod that shares a GPU.")]
    hpc_job_mapping_dir: Annotated[
        OptionalPath, Key(None, values.path, "Files named by GPU, that list jobs, for `hpc_job`.")
    ]
    xid_window: Annotated[float, Key("5m", duration("1ms"), "Of `DCGM_EXP_XID_ERRORS_COUNT`.")]
    clock_events_window: Annotated[
        float, Key("5m", duration("1ms"), "Of `DCGM_EXP_CLOCK_EVENTS_COUNT`.")
    ]


class DcuCompat(Struct, frozen=True):
    enabled: Annotated[bool, Key("false", flag, "Serve dcu-exporter's series.")]
    listen: Annotated[Address, Key(":16080", values.address, "Where they are served.")]
    names: Annotated[str, Key("dcu", choice("dcu", "hcu", "both"), "Or `hcu`, or `both`.")]


class Compat(Struct, frozen=True):
    dcgm: DcgmCompat
    dcu: DcuCompat
