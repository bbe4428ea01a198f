"""`gpuward status`: one node's devices and faults, as its agent sees them."""
