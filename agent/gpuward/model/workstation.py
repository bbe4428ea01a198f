"""Rewrites the commands in a sentence, so that they run as printed on a workstation.

Health writes "run `gpuward clear`" and knows of no cluster. Whoever shows that sentence for an
agent in a cluster passes it through `for_node`, which makes it "run `gpuward clear --node gpu-02`".
"""

import re
import shlex
from collections.abc import Iterable
from typing import Any

from msgspec.structs import replace

from gpuward.model.faults import Fault
from gpuward.model.status import NodeStatus, NodeVerdict

# The commands that take `--node`.
NODE_COMMANDS = (
    *("status", "events", "doctor", "report", "validate"),
    *("clear", "inject", "pause", "resume", "silence", "maintenance", "loadtest", "repair"),
)
_OUR_COMMAND = re.compile(rf"`(gpuward (?:{'|'.join(NODE_COMMANDS)})(?: [^`]*)?)`")
# A vendor's own tool, which only the host has.
_HOST_TOOL = re.compile(r"`nvidia-smi [^`]*`(?! on the node)")


def for_node(text: str, node: str) -> str:
    """Only commands in backticks change. It is safe to do twice."""

    def with_node(found: re.Match[str]) -> str:
        if "--node" in found[1].split():
            return found[0]
        return f"`{found[1]} --node {shlex.quote(node)}`"

    return _HOST_TOOL.sub(r"\g<0> on the node", _OUR_COMMAND.sub(with_node, text))


def for_agent(text: str, status: NodeStatus) -> str:
    """With the options that take each command to the agent whose status this is."""
    if status.command_options:
        return _OUR_COMMAND.sub(lambda found: f"`{found[1]} {status.command_options}`", text)
    return for_node(text, status.node) if status.takes_requests else text


def all_for_node(faults: Iterable[Fault], node: str) -> tuple[Fault, ...]:
    return tuple(replace(fault, way_out=for_node(fault.way_out, node)) for fault in faults)


def verdict_for_node(verdict: NodeVerdict) -> NodeVerdict:
    """With each way out rewritten."""
    node, validation = verdict.node, verdict.validation
    incidents = tuple(
        replace(one, way_out=for_node(one.way_out, node), faults=all_for_node(one.faults, node))
        for one in verdict.incidents
    )
    repair = verdict.repair
    return replace(
        verdict,
        repair=repair and replace(repair, way_out=for_node(repair.way_out, node)),
        faults=all_for_node(verdict.faults, node),
        incidents=incidents,
        validation=replace(validation, way_out=for_node(validation.way_out, node)),
    )


def event_data_for_node(data: dict[str, Any], node: str) -> dict[str, Any]:
    """Only where there is a way out, so that an operator's own words stay as they are."""
    if "way_out" not in data:
        return data
    return data | {key: for_node(data[key], node) for key in ("message", "way_out")}
