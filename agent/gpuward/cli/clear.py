"""clear, inject, pause and resume: each is one message to the running agent."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from gpuward.cli.completion import complete_reason
from gpuward.cli.options import echo, read_duration, with_json, with_settings

if TYPE_CHECKING:
    from gpuward.daemon.admin.protocol import AnyCommand, Reply

with_device = click.option(
    "--device", "--gpu", metavar="DEVICE", help="Its index, UUID, serial or PCI address."
)


def _send(command: "AnyCommand", config_file: Path | None, assignments: tuple[str, ...]) -> "Reply":
    from gpuward import config
    from gpuward.daemon.admin.protocol import send

    return send(config.load(config_file, assignments).state_dir, command)


@click.command()
@click.argument("reason", required=False, shell_complete=complete_reason)
@with_device
@with_json
@with_settings
def clear(
    reason: str | None,
    device: str | None,
    as_json: bool,
    config_file: Path | None,
    assignments: tuple[str, ...],
) -> None:
    """Clear faults after a repair: all of them, or those of one REASON or device.

    A fault whose reading is still bad comes back. Clearing a card that is missing says that it was
    taken out on purpose. With no fault left, it tells validation to stop waiting for what the node
    had before.
    """
    from gpuward.daemon.admin.protocol import Clear

    reply = _send(Clear(reason, device), config_file, assignments)
    lines = [f"Cleared {fault.reason} on {fault.subject}." for fault in reply.faults]
    lines = lines or ["No such fault stands."]
    result: dict[str, object] = {"cleared": reply.faults}
    if reply.given_up:
        lines.append(f"No longer waiting for {reply.given_up}.")
        result["no_longer_awaited"] = reply.given_up
    echo(as_json, result, "\n".join(lines))


@click.command()
@click.argument("reason", shell_complete=complete_reason)
@with_device
@click.option("--duration", "--for", default="5m", show_default=True, help="How long it lasts.")
@with_json
@with_settings
def inject(
    reason: str,
    device: str | None,
    duration: str,
    as_json: bool,
    config_file: Path | None,
    assignments: tuple[str, ...],
) -> None:
    """Raise a drill: a fault that takes the real path, taint included, and ends by itself."""
    from gpuward.daemon.admin.protocol import Inject

    seconds = read_duration("--duration", duration, "1s")
    (fault,) = _send(Inject(reason, seconds, device), config_file, assignments).faults
    text = f"Drill {fault.reason} ({fault.severity}) on {fault.subject}. It ends in {seconds:g} s."
    echo(as_json, {"raised": [fault]}, text)


@click.command()
@with_json
@with_settings
def pause(as_json: bool, config_file: Path | None, assignments: tuple[str, ...]) -> None:
    """Let go of the drivers, so that a device can be reset or a driver unloaded."""
    from gpuward.daemon.admin.protocol import Pause

    _send(Pause(), config_file, assignments)
    text = "Paused: the agent has no device open, and reports unknown until `gpuward resume`."
    echo(as_json, {"paused": True}, text)


@click.command()
@with_json
@with_settings
def resume(as_json: bool, config_file: Path | None, assignments: tuple[str, ...]) -> None:
    """Open the drivers again after a pause."""
    from gpuward.daemon.admin.protocol import Resume

    _send(Resume(), config_file, assignments)
    echo(as_json, {"paused": False}, "Resumed.")
