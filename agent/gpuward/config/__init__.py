"""Typed settings, validated once."""

from gpuward.config.loader import load
from gpuward.config.schema import Settings

__all__ = ["Settings", "load"]
