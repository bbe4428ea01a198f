"""What a repair needs of Kubernetes. The daemon uses only `interface`, through `Cluster.repairs`.

`service` implements that: `look`, `pods` and `pool` read the cluster, `follower` says when to read
again, and `leases`, `eviction` and `node_writes` change it. `record`, `operands` and `replacement`
describe what is on the Node, for the tool too. `upkeep` is the reconciler's share.

The repair's record on the Node says what else the Node needs, so a restart loses nothing: while it
asks for a `Hold` the reconciler keeps the taint on, and while it says that the node is handed over
the reconciler keeps the condition `GPUReplacementNeeded` true.

The record is written before a Lease is taken or an operand paused, and removed after both are
undone. So an agent that finds no record on its Node has nothing to clean up.
"""
