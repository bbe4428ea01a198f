"""The outputs that the agent runs beside its HTTP server."""

from pkgutil import resolve_name

from gpuward.config import Settings
from gpuward.outputs.http.output import HttpOutput
from gpuward.outputs.output import Output

# Each names a function that takes the `Settings`, and returns an `Output`, or None if that output
# is off. The function imports the output's libraries only if it is on.
OUTPUTS = [
    "gpuward.outputs.otlp.settings:create",
    "gpuward.outputs.mqtt.settings:create",
]


def create_outputs(settings: Settings) -> list[Output]:
    outputs = [resolve_name(name)(settings) for name in OUTPUTS]
    return [output for output in outputs if output]


def check_outputs(settings: Settings) -> None:
    """Raises for a bad file as the agent's start would, but opens no port or connection."""
    HttpOutput(settings)
    create_outputs(settings)
