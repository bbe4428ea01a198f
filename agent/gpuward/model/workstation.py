"""Rewrites the commands in a sentence, so that they run as printed on a workstation.

Health writes "run `gpuward clear`" and knows of no cluster. Whoever shows that sentence for an
agent in a cluster passes it through `for_node`, which makes it "run `gpuward clear --node gpu-02`".
"""

import re
import shlex

# The commands that take `--node`.
NODE_COMMANDS = (
    *("status", "events", "doctor", "report", "validate"),
    *("clear", "inject", "pause", "resume", "silence", "maintenance"),
)
_OURS = re.compile(rf"`(gpuward (?:{'|'.join(NODE_COMMANDS)})(?: [^`]*)?)`")
# A vendor's own tool, which only the host has.
_THE_HOSTS = re.compile(r"`nvidia-smi [^`]*`(?! on the node)")


def for_node(text: str, node: str) -> str:
    """Only commands in backticks change. It is safe to do twice."""

    def with_node(found: re.Match[str]) -> str:
        if "--node" in found[1].split():
            return found[0]
        return f"`{found[1]} --node {shlex.quote(node)}`"

    return _THE_HOSTS.sub(r"\g<0> on the node", _OURS.sub(with_node, text))
