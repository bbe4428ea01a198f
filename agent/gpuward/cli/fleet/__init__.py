"""`gpuward fleet`: the whole cluster, from a workstation."""
