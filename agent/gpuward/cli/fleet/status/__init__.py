"""`gpuward fleet status`: the health of every node, and the use of the budgets.

`overview` reads the cluster, and `rendering` prints the result. The parts of an overview:

- `rows`: each node's health and quarantine;
- `agents` and `agents_settings`: each node's agent, and the policy that it runs with;
- `budgets`, `dead_slots` and `repairs`: who holds the Leases, and who cannot give one back.
"""
