"""Creates the OTLP sink from the `otlp` settings and the OTEL_ variables of each OTLP signal."""

import logging
import os
from collections.abc import Iterator

from msgspec.structs import replace

from gpuward.config import Settings
from gpuward.config.otel_variables import (
    ENDPOINT,
    METRICS_TIMEOUT,
    OPTIONS,
    OtelVariables,
    variable_for,
)
from gpuward.config.outputs import OtlpSettings
from gpuward.config.schema import KEYS
from gpuward.model.problems import Problem, ProblemCode
from gpuward.model.secrets import Url
from gpuward.outputs.otlp.collector import SIGNALS, Collector, OtlpSignal
from gpuward.outputs.output import Output
from gpuward.util.tls import TlsFiles

log = logging.getLogger(__name__)


def create(settings: Settings) -> Output | None:
    """None if OTLP is off, and no ignored variable has to be shown in the status."""
    otlp = settings.otlp
    variables = OtelVariables(os.environ, otlp.protocol)
    collectors = list(collectors_of(otlp, variables))
    ignored = []
    for name, warning in variables.ignored.items():
        log.warning("%s", warning)
        # Where nobody asks for OTLP, a variable that was meant for other programs is no problem.
        if collectors or name.endswith("ENDPOINT"):
            ignored.append(Problem("otlp", ProblemCode.VARIABLE_IGNORED, warning))
    if not (collectors or ignored):
        return None
    from gpuward.outputs.otlp.sink import OtlpSink

    for collector in collectors:
        collector.check()
    return OtlpSink(
        collectors,
        settings.node,
        interval=otlp.interval,
        as_deltas=otlp.temporality == "delta",
        in_cluster=settings.kubernetes.is_in_cluster,
        ignored=ignored,
    )


def collectors_of(otlp: OtlpSettings, variables: OtelVariables) -> Iterator[Collector]:
    for signal in SIGNALS:
        whole_url = otlp.metrics_endpoint if signal == "metrics" else otlp.logs_endpoint
        url = whole_url or _common_url(otlp, variables, signal)
        if url and variables.wants(signal):
            own = _for_signal(otlp, variables, signal)
            yield Collector(
                signal,
                url,
                is_whole_url=whole_url is not None,
                protocol=own.protocol,
                timeout=own.timeout,
                compression=own.compression,
                headers=[text for text in dict.fromkeys((otlp.headers, own.headers)) if text],
                headers_file=own.headers_file,
                tls=TlsFiles(own.ca_file, own.cert_file, own.key_file),
            )


def _common_url(otlp: OtlpSettings, variables: OtelVariables, signal: OtlpSignal) -> Url | None:
    """The shared endpoint. Without a scheme, the OTLP signal's own `INSECURE` variable decides."""
    given = variables.usable.get(ENDPOINT)
    if otlp.endpoint and given == otlp.endpoint.public:
        return Url(variables.with_scheme(ENDPOINT, signal))
    return otlp.endpoint


def _for_signal(otlp: OtlpSettings, variables: OtelVariables, signal: OtlpSignal) -> OtlpSettings:
    """The settings, overridden by the variables that are for this OTLP signal alone."""

    def with_variable(before: OtlpSettings, name: str, key: str) -> OtlpSettings:
        text = variables.usable.get(name)
        return replace(before, **{key: KEYS[f"otlp.{key}"].read(text)}) if text else before

    for option, key in OPTIONS.items():
        otlp = with_variable(otlp, variable_for(signal, option), key)
    if signal == "metrics":
        limit = with_variable(otlp, METRICS_TIMEOUT, "timeout").timeout
        otlp = replace(otlp, timeout=min(otlp.timeout, limit))
    return otlp
