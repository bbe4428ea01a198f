"""`gpuward compat`: for those who come from dcgm-exporter or node-problem-detector."""
