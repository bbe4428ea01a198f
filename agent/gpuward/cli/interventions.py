"""Silences, maintenance and a pause in words, for every command that shows them."""

from gpuward.cli.node_option import runnable
from gpuward.cli.phrases import age, time_and_age, to_the_second
from gpuward.daemon.admin.protocol import Reply
from gpuward.model.interventions import Intervention, Silence


def describe_silence(silence: Silence, now: float) -> str:
    card = f", card {silence.uuid}" if silence.uuid else ""
    left = age(silence.until - now)
    end = f"until {to_the_second(silence.until)}, {left} from now"
    return f"{silence.what}{card}, {end}{silence.signature}"


def describe_since(intervention: Intervention, now: float) -> str:
    return f"since {time_and_age(intervention.since, now)}{intervention.signature}"


def closing_lines(reply: Reply, about_faults: str = "") -> list[str]:
    """What a command has done to the active faults, and the agent's warning."""
    lines = [f"{about_faults}: {fault.reason} on {fault.where}." for fault in reply.faults]
    return [*lines, f"Warning: {runnable(reply.warning)}"] if reply.warning else lines
