"""The verdicts on the node around its accelerators.

- `ports` judges RDMA ports, from what `port_history` has learnt of each.
- `pcie_paths` judges the bridges and NICs on the way to the root port, and `memory` the host's.
- `occurrences` turns what happens at one moment into a fault: a counter's rise, or a kernel line.
  `lines` finds out what such a line is about.
- `wiring` tells which of these faults share a cause, with each other or with a card's.
"""
