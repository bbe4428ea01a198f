"""Sends the agent a command that changes something. Only the admin socket accepts those."""

from pathlib import Path

from gpuward import config
from gpuward.daemon.admin.protocol import AnyCommand, Reply, send


def send_command(
    command: AnyCommand, config_file: Path | None, assignments: tuple[str, ...]
) -> Reply:
    return send(config.load(config_file, assignments).state_dir, command)
