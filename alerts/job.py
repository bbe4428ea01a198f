"""Which of the series in a Prometheus the rules and dashboards read.

The stand-in for dcgm-exporter serves the same `gpuward_*` series as the node's agent, from a health
engine of its own that `gpuward clear` does not reach. So only the agents' job is read.
"""

import re

JOB = 'job="gpuward"'

# Recorded series start with `gpuward:`, and are made from this job's alone.
_SCRAPED_SERIES = re.compile(r"\b(gpuward_\w+)(\{)?")


def from_agents(text: str) -> str:
    """Adds the job to each selector of a scraped series, in a query or an alert's template."""

    def with_job(found: re.Match[str]) -> str:
        name, has_matchers = found.groups()
        return f"{name}{{{JOB}, " if has_matchers else f"{name}{{{JOB}}}"

    return _SCRAPED_SERIES.sub(with_job, text)
