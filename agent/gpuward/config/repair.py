"""The settings of the load test and of the repair ladder."""

import re
from pathlib import Path
from typing import Annotated

from msgspec import Struct

from gpuward.config import values
from gpuward.config.values import Key, choice, duration
from gpuward.model.repair import Rung

PLACEHOLDERS = ("{uuid}", "{pci}")
# Not a shell's ${NAME}, nor curl's %{name}.
UNKNOWN_PLACEHOLDER = r"(?<![$%])\{\w+\}"
BOTH_REBOOTS = "repair.reboot_command and repair.reboot_file are both set: keep one"


def reset_command(given: object) -> list[str]:
    """A misspelt placeholder would reach the command as it is, and only when a card has failed."""
    words = values.command(given)
    for found in re.findall(UNKNOWN_PLACEHOLDER, " ".join(words)):
        if found not in PLACEHOLDERS:
            raise ValueError(f"there is no placeholder {found}, but only {{uuid}} and {{pci}}")
    return words


class LoadTestSettings(Struct, frozen=True):
    """The section `load_test`: how a card is proved under load."""

    duration: Annotated[
        float, Key("60s", duration("100ms", "24h"), "How long the load test of one device runs.")
    ]
    hang_timeout: Annotated[
        float,
        Key(
            "60s",
            duration("1s", "1h"),
            "How long a load test may make no progress. It is also ended once it has outlasted "
            "its duration by ten times this.",
        ),
    ]
    library: Annotated[
        str,
        Key("auto", values.library, "NVIDIA's `libcuda`: a path, `auto` or `none`."),
    ]
    hip_library: Annotated[
        str,
        Key("auto", values.library, "The HIP runtime, for DCUs: a path, `auto` or `none`."),
    ]

    @property
    def libraries(self) -> dict[str, str]:
        return {"load_test.library": self.library, "load_test.hip_library": self.hip_library}


class RepairSettings(Struct, frozen=True):
    """The section `repair`: what the agent may do to mend a failed node."""

    up_to: Annotated[
        str,
        Key(
            "none",
            choice(*Rung),
            "How far a repair goes unasked: `none`, `reset`, `reboot` or `replace`.",
        ),
    ]
    max_nodes: Annotated[
        int, Key("1", values.count, "The most nodes of the fleet that may be in repair at once.")
    ]
    max_per_day: Annotated[
        int, Key("4", values.count, "The most resets and reboots of one node in 24 hours.")
    ]
    evict_after: Annotated[
        float | None,
        Key(
            None,
            duration(),
            "How long work may go on before its pods are evicted. If unset, none ever is.",
        ),
    ]
    wait_timeout: Annotated[
        float,
        Key(
            "24h", duration("1s"), "How long a repair may wait, as for work to end or for its turn."
        ),
    ]
    evict_timeout: Annotated[
        float, Key("30m", duration("1s"), "How long the eviction of a node's pods may take.")
    ]
    reset_command: Annotated[
        list[str] | None,
        Key(
            None,
            reset_command,
            "The command that resets one card, for which `{uuid}` and `{pci}` stand. If unset, "
            "the driver's own nvidia-smi, and DCUs are not reset.",
            nested=True,
        ),
    ]
    reset_timeout: Annotated[float, Key("5m", duration("1s"), "How long a reset may take.")]
    reboot_command: Annotated[
        list[str] | None,
        Key(
            None,
            values.command,
            "The command that reboots the node. The agent has none of its own.",
            nested=True,
        ),
    ]
    reboot_file: Annotated[
        Path | None,
        Key(None, values.path, "A file to create so that kured reboots the node, instead."),
    ]
    reboot_timeout: Annotated[
        float, Key("25m", duration("1s"), "How long a reboot may take to begin, once asked for.")
    ]
    karpenter: Annotated[
        str,
        Key(
            "none",
            choice("none", "aws", "azure"),
            "At a hand-over, also set the condition on which Karpenter replaces a node in this "
            "cloud: `none`, `aws` or `azure`.",
        ),
    ]
    prove_timeout: Annotated[
        float,
        Key("30m", duration("1s"), "How long validation may take after a reset or a reboot."),
    ]
