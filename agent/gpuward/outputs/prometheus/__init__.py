"""GET /metrics.

prometheus-client picks the format, and encodes the few series of the agent and of the node. The
devices' series run to thousands, so the Cython encoder fills those into a template.
"""
