"""How many load tests fit into the agent's memory limit. Passing it can kill the whole pod."""

import contextlib
from pathlib import Path, PurePosixPath

OWN_CGROUPS, CGROUP_ROOT = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
# An allowance for the agent, and for each test's CUDA context, compiler and pinned buffer.
AGENT_BYTES, BYTES_PER_TEST = 256 * 2**20, 384 * 2**20


def read() -> int | None:
    """The lowest limit of this process's cgroup and those above it, in version 2 or 1. Blocks.

    A privileged container sees the host's whole tree, and others see only their own cgroup.
    """
    if not OWN_CGROUPS.exists():
        return None
    limits = []
    for line in OWN_CGROUPS.read_text().splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers:
            root, name = CGROUP_ROOT, "memory.max"
        elif "memory" in controllers.split(","):
            root, name = CGROUP_ROOT / "memory", "memory.limit_in_bytes"
        else:
            continue
        own = PurePosixPath(path.lstrip("/"))
        for folder in (own, *own.parents):
            with contextlib.suppress(OSError, ValueError):  # With no limit, it says "max".
                limits.append(int((root / folder / name).read_text()))
    return min(limits, default=None)


def tests_within(limit: int | None, wanted: int) -> int:
    """How many of them may run at once."""
    if limit is None:
        return wanted
    return max(0, min(wanted, (limit - AGENT_BYTES) // BYTES_PER_TEST))


def way_out(tests: int) -> str:
    needed = (AGENT_BYTES + tests * BYTES_PER_TEST) >> 20
    return f"Raise the chart's resources.limits.memory, or the unit's MemoryMax, to {needed} MiB"


def obstacle() -> str:
    """Why not even one test fits, or "". Blocks."""
    limit = read()
    if limit is None or tests_within(limit, 1):
        return ""
    return f"the agent's memory limit of {limit >> 20} MiB leaves no room for a test. {way_out(1)}"
