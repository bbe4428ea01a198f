"""Simulated nodes, for tests and the demo: C libraries with the vendors' ABIs, and their state.

`node.SimulatedNode` builds a node in a folder, from the models in `profiles`. `state.Fault` makes a
device misbehave, `load` does so in a load test only, and `story` is what the demo plays. The
libraries' sources are in ext/sim/.
`rdma`, `pcie` and `host` are the node around the devices, which is only files. `kubelet` and
`cluster` give the demo its pods and its taint. `repairs` has a harmless reset and reboot.
"""
