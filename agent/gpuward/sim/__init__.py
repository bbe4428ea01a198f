"""Simulated nodes, for tests and the demo: C libraries with the vendors' ABIs, and their state.

Start at `node.SimulatedNode`, which builds a node in a folder. The libraries' sources are in
ext/sim/, and docs/testing.md has examples.

- The devices: `driver` installs the libraries, for a model in `profiles`, and edits their `state`.
  `load` spoils a load test, `meters` charges and counts calls, and `lock` makes them queue.
- The node around them, which is only files: `pcie`, `rdma` and `host`. `repairs` has a harmless
  reset and reboot.
- The demo: `story` is what it plays, and `kubelet` and `cluster` give it its pods and its taint.
"""
