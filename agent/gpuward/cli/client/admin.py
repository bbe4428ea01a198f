"""Sends an agent a command, through its admin socket or the API server. HTTP takes none."""

import os
from pathlib import Path

from gpuward import config
from gpuward.cli import node_option
from gpuward.config import Settings
from gpuward.daemon.admin.protocol import Reply, Signed, Unsigned, send


def operator_name() -> str:
    """Who is typing, as far as the shell says. It is shown to people, and proves nothing."""
    return os.environ.get("SUDO_USER") or os.environ.get("USER", "")


def send_command(
    command: Unsigned, config_file: Path | None, assignments: tuple[str, ...], why: str = ""
) -> Reply:
    return send_to_agent(command, config.load_to_reach_agent(config_file, assignments), why)


def send_to_agent(command: Unsigned, settings: Settings, why: str = "") -> Reply:
    """To the agent that `--node` names, or else to this machine's."""
    why = why or node_option.why()
    if remote := node_option.remote_agent(settings):
        return remote.send(command, why or getattr(command, "why", ""))
    is_signed = why and not command.only_reads
    sent = Signed(command, operator_name(), why) if is_signed else command
    return send(settings.state_dir, sent, command.longest)
