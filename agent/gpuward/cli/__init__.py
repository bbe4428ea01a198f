"""The `gpuward` command."""

from gpuward.cli.tool import main

__all__ = ["main"]
