"""`gpuward status` and `gpuward events`."""
