"""The outputs that the agent runs beside its HTTP server."""

from pkgutil import resolve_name

from gpuward.config import Settings
from gpuward.outputs.http.output import HttpOutput
from gpuward.outputs.output import Output

# Each names a function from `Settings` to an `Output`, or to None where it is turned off. It
# imports its libraries only where it is on.
OUTPUTS = [
    "gpuward.outputs.otlp.settings:create",
    "gpuward.outputs.mqtt.settings:create",
]


def create_outputs(settings: Settings) -> list[Output]:
    return [output for name in OUTPUTS if (output := resolve_name(name)(settings))]


def check_outputs(settings: Settings) -> None:
    """Raises what the start would, for a bad file. It takes no port and opens no connection."""
    HttpOutput(settings)
    create_outputs(settings)
