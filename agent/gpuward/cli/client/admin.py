"""Sends the agent a command that changes something. Only the admin socket accepts those."""

import os
from pathlib import Path

from gpuward import config
from gpuward.daemon.admin.protocol import AnyCommand, Reply, send


def operator_name() -> str:
    """Who is typing, as far as the shell says. It is shown to people, and proves nothing."""
    return os.environ.get("SUDO_USER") or os.environ.get("USER", "")


def send_command(
    command: AnyCommand, config_file: Path | None, assignments: tuple[str, ...]
) -> Reply:
    return send(config.load_to_reach_agent(config_file, assignments).state_dir, command)
