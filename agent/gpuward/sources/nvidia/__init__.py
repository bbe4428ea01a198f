"""NVIDIA GPUs through NVML. Only `library` is imported in the agent's process."""
