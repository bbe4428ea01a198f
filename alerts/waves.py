"""A wave is a group of nodes that failed at about the same time.

Each incident is a notification of its own, unless very many come together. A large fleet always has
some failed nodes, so only those of one wave are counted together. A node that fails joins the wave
of the last few minutes, or starts one, and stays in it until it recovers. The wave's value is a
rounded time, so that two Prometheus replicas arrive at the same one.
"""

from alerts.fragments import IN_MAINTENANCE
from alerts.rule import Record

# For an alert whose value is its wave.
WAVE_LABEL = {"wave": "{{ $value | humanizeTimestamp }}"}


def wave(name: str, faults: str) -> Record:
    """Records the wave of each node that has one of these faults."""
    nodes = f"(group by (node) ({faults}) unless {IN_MAINTENANCE})"
    return Record(
        name,
        f"""
        (last_over_time({name}[1h]) and on (node) {nodes})
        or on (node) {nodes} * on () group_left () (
          max({name} > time() - 900) or floor(vector(time() / 600)) * 600
        )
        """,
    )
