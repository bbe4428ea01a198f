"""What a repair needs of Kubernetes. The daemon uses only `interface`, through `Cluster.repairs`.

The repair's record on the Node says what else the Node needs, so a restart loses nothing: while it
asks for a `Hold` the reconciler keeps the taint on, and while it says that the node is handed over
the reconciler keeps the condition `GPUReplacementNeeded` true.

Whatever a repair leaves in the cluster comes after the record and goes before it. So a Node with
no record has no Lease and no paused operand, and an agent that finds none has nothing to look for.
"""
