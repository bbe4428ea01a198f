"""The agent's settings: read from a file, variables and `--set`, checked once, and then typed.

Other packages import:
- `load`, `load_to_reach_agent` and `Settings`, from here
- `loader`, for the settings with their origins and warnings, and for questions about a file
- `schema.KEYS`, which describes every setting, and the sections in `schema` and `outputs`
- `schema.InForce` and `pools`, for the settings of one node's pool
- `values`, the readers of single values such as durations and addresses
- `shown`, for `config show`
- `otel_variables`, for the OTEL_ variables that apply to one OTLP signal
- `yaml_text`, for other YAML files
- `service_account.has_service_account`
"""

from gpuward.config.loader import load, load_to_reach_agent
from gpuward.config.schema import Settings

__all__ = ["Settings", "load", "load_to_reach_agent"]
