"""Hygon DCUs through ROCm SMI and libhydmi. Only `library` is imported in the agent's process."""
