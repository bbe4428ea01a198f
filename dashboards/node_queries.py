"""Queries about the devices that the Node dashboard has selected."""

from dashboards.panels import COLOURS

NODE = 'node="$node"'
LEGEND = "{{vendor}} {{gpu}}"

# From best to worst, so that the highest rank is the node's health.
RANKED_HEALTH = dict(enumerate(COLOURS.items()))
_RANKS = {state: rank for rank, (state, _) in RANKED_HEALTH.items()}


def ranked(series: str, label: str, *states: str) -> str:
    """A query whose value is the rank of the current state. `series` has `%s` for a matcher."""
    return " or ".join(
        f"""({series % f'{label}="{state}"'} == 1) * {_RANKS[state]}""" for state in states
    )


def selected(name: str, *matchers: str) -> str:
    """A selector of the series for the chosen node and device indexes."""
    return f"""{name}{{{", ".join([NODE, 'gpu=~"$gpu"', *matchers])}}}"""


def per_device(series: str, *labels: str, operator: str = "max") -> str:
    """One series for each device and value of `labels`, even across a restart of the agent."""
    return f"{operator} by ({', '.join(['vendor', 'gpu', *labels])}) ({series})"


def gauge(name: str, *labels: str, where: str | None = None) -> str:
    return per_device(selected(f"gpuward_{name}", *([where] if where else [])), *labels)


def rate(name: str, *labels: str) -> str:
    return per_device(f"rate({selected(f'gpuward_{name}')}[$__rate_interval])", *labels)


def per_minute(name: str, *labels: str) -> str:
    return f"{rate(name, *labels)} * 60"
