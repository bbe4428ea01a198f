"""`gpuward events`: the node's health history."""
