"""gpuward: a node agent for NVIDIA GPUs and Hygon DCUs. Its modules are internal."""

__version__ = "0.1.0"
