"""`gpuward fleet cleanup`: removes what the agents have written to a cluster.

`traces` finds and removes it. `ownership` tells which Nodes belong to other agents, and are spared.
"""
