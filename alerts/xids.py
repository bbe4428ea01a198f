"""Counts Xids by their code, which `increase()` cannot.

A code's series first appears at 1, and goes at the reboot. So each evaluation records what is new
since the one before, and `sum_over_time` adds that up.
"""

from alerts.fragments import DEVICE, previous
from alerts.rule import Record, Rule

# By node and not by device, since a device's labels change when it leaves the driver's list.
_COUNTS = "gpuward:node:xids"

RULES: list[Rule] = [
    Record(
        _COUNTS,
        f"""
        sum by (node, vendor, xid) (max by ({DEVICE}, pci, xid) (gpuward_xid_errors_total))
        or (0 * ({previous(_COUNTS)} > 0) and on (node) gpuward_build_info)
        """,
    ),
    # A count that has fallen has started again. What a node had before it was first seen is old.
    Record(
        f"{_COUNTS}:new",
        f"""
        {_COUNTS} - {previous(_COUNTS)} > 0
        or (
          {_COUNTS} > 0
          unless {_COUNTS} >= {previous(_COUNTS)}
          and on (node) {previous("gpuward:device:xids")}
        )
        """,
    ),
]
