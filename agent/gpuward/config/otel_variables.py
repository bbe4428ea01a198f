"""Reads OpenTelemetry's standard OTEL_ variables. "Signal" here is an OTLP signal: metrics or logs.

Platforms inject these variables into every pod, so none of them is fatal. As the specification
asks, a value that cannot be used is treated as unset, with a warning.
"""

from collections.abc import Callable, Iterator, Mapping
from functools import partial

from gpuward.config import values
from gpuward.config.outputs import LONGEST_OTLP_TIMEOUT
from gpuward.config.schema import KEYS

PREFIX = "OTEL_EXPORTER_OTLP_"
SIGNALS = ("metrics", "logs")
# Endings of variables, each with its setting. They follow PREFIX, or PREFIX and an OTLP signal.
OPTIONS = {
    "PROTOCOL": "protocol",
    "TIMEOUT": "timeout",
    "COMPRESSION": "compression",
    "HEADERS": "headers",
    "CERTIFICATE": "ca_file",
    "CLIENT_CERTIFICATE": "cert_file",
    "CLIENT_KEY": "key_file",
}
ENDPOINT = f"{PREFIX}ENDPOINT"
METRICS_TIMEOUT = "OTEL_METRIC_EXPORT_TIMEOUT"
# The variables that give a setting in the section `otlp`.
SETTINGS = {
    ENDPOINT: "endpoint",
    f"{PREFIX}METRICS_ENDPOINT": "metrics_endpoint",
    f"{PREFIX}LOGS_ENDPOINT": "logs_endpoint",
    **{PREFIX + option: key for option, key in OPTIONS.items()},
    f"{PREFIX}METRICS_TEMPORALITY_PREFERENCE": "temporality",
    "OTEL_METRIC_EXPORT_INTERVAL": "interval",
}
_boolean = values.choice("true", "false")


def variable_for(signal: str, option: str) -> str:
    return f"{PREFIX}{signal.upper()}_{option}"


class OtelVariables:
    """The OTEL_ variables of one environment, sorted into the usable and the ignored."""

    def __init__(self, environment: Mapping[str, str], protocol: str) -> None:
        """`protocol` is the setting `otlp.protocol`, or empty. It overrides the common variable."""
        self._environment = environment
        self._protocol = protocol
        self.usable: dict[str, str] = {}  # By variable, as its setting would be written.
        self.ignored: dict[str, str] = {}  # By variable, the warning that says why.
        for name, read in self._readers():
            if text := environment.get(name, "").strip():
                try:
                    self.usable[name] = read(text)
                except ValueError as error:
                    is_secret = name.endswith(("ENDPOINT", "HEADERS"))
                    shown = name if is_secret else f"{name}={text[:60]!r}"
                    self.ignored[name] = f"The variable {shown} is ignored: {error}"

    def wants(self, signal: str) -> bool:
        """Whether the variables leave this OTLP signal switched on."""
        is_disabled = self.usable.get("OTEL_SDK_DISABLED") == "true"
        return not is_disabled and self.usable.get(f"OTEL_{signal.upper()}_EXPORTER") != "none"

    def with_scheme(self, name: str, signal: str | None) -> str:
        """The endpoint in variable `name`. A bare HOST:PORT means TLS, unless `INSECURE` is set."""
        endpoint = self._environment[name].strip().removeprefix("dns:///")
        if "/" in endpoint:
            return endpoint
        insecure = self.usable.get(f"{PREFIX}INSECURE")
        if signal:
            insecure = self.usable.get(variable_for(signal, "INSECURE"), insecure)
        return f"{'http' if insecure == 'true' else 'https'}://{endpoint}"

    def _readers(self) -> Iterator[tuple[str, Callable[[str], str]]]:
        """Each variable and its reader. Endpoints come last, as they depend on the others."""
        yield "OTEL_SDK_DISABLED", _boolean
        yield "OTEL_METRIC_EXPORT_INTERVAL", partial(_as_setting, "interval")
        yield METRICS_TIMEOUT, partial(_as_setting, "timeout")
        yield f"{PREFIX}METRICS_TEMPORALITY_PREFERENCE", partial(_as_setting, "temporality")
        for prefix in (PREFIX, *(variable_for(signal, "") for signal in SIGNALS)):
            yield f"{prefix}INSECURE", _boolean
            for option, key in OPTIONS.items():
                yield prefix + option, partial(_as_setting, key)
        for signal in SIGNALS:
            yield f"OTEL_{signal.upper()}_EXPORTER", _exporters
            name = variable_for(signal, "ENDPOINT")
            yield name, partial(self._endpoint, name, signal)
        yield ENDPOINT, partial(self._endpoint, ENDPOINT, None)

    def _endpoint(self, name: str, signal: str | None, text: str) -> str:
        url = self.with_scheme(name, signal)
        signals = [signal] if signal else self._signals_on_common_endpoint()
        if url != text and not all(map(self._uses_grpc, signals)):
            raise ValueError("start it with http:// or https://, or choose the protocol grpc")
        return _as_setting("endpoint", url)

    def _signals_on_common_endpoint(self) -> list[str]:
        """The OTLP signals that have no endpoint of their own."""
        return [
            signal
            for signal in SIGNALS
            if self.wants(signal) and variable_for(signal, "ENDPOINT") not in self.usable
        ]

    def _uses_grpc(self, signal: str) -> bool:
        common = self._protocol or self.usable.get(f"{PREFIX}PROTOCOL", "")
        return self.usable.get(variable_for(signal, "PROTOCOL"), common).strip().lower() == "grpc"


def _as_setting(key: str, text: str) -> str:
    """The variable's value as the setting `otlp.KEY` would be written, or a ValueError."""
    if key in ("interval", "timeout") and text.isdecimal():
        means_no_limit = key == "timeout" and not text.strip("0")
        text = LONGEST_OTLP_TIMEOUT if means_no_limit else f"{text}ms"
    elif key == "temporality" and text.lower() == "lowmemory":
        text = "cumulative"  # That is its meaning for counters that are observed, as all ours are.
    KEYS[f"otlp.{key}"].read(text)
    return text


def _exporters(text: str) -> str:
    names = [name.strip() for name in text.lower().split(",")]
    if "otlp" in names:
        return "otlp"
    if "none" in names:
        return "none"
    raise ValueError("write otlp or none")
