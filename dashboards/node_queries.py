"""Queries about the devices that the Node dashboard has selected."""

NODE = 'node="$node"'
LEGEND = "{{vendor}} {{gpu}}"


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
