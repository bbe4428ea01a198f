"""Whether a node with NVSwitches needs Fabric Manager, and whether that runs."""

import re
from collections.abc import Iterable
from pathlib import Path

from gpuward.model.cards import KnownCard
from gpuward.model.devices import PciFunction
from gpuward.model.vendors import Vendor
from gpuward.sources.host import processes
from gpuward.sources.host.files import Reads, names_in, text_or_empty

PROGRAM = "nv-fabricmanager"
NAME = PROGRAM[:15]  # The kernel cuts a process's name short.
# Grace systems have their fabric managed on the switch trays, and PCIe cards have none.
_NEEDS_NONE = re.compile(r"\bG[BH]\d{3}|PCIe", re.IGNORECASE)


def is_needed(functions: Iterable[PciFunction], cards: Iterable[KnownCard]) -> bool:
    """A virtual machine with one GPU may be shown the switches, and has no use for them."""
    gpus = sum(one.vendor is Vendor.NVIDIA and not one.is_handed_over for one in functions)
    models = [card.model for card in cards if card.vendor is Vendor.NVIDIA]
    return gpus > 1 and not (models and all(map(_NEEDS_NONE.search, models)))


class FabricManager:
    """Its process, which may be in the driver's container, where systemd does not see it."""

    def __init__(self, procfs: Path, reads: Reads) -> None:
        self._procfs, self._reads = str(procfs), reads
        self._pid = ""  # Where it was last found, which saves searching every process.
        self._has_been_seen = False  # If so, this procfs can show it, whatever else it hides.

    async def runs(self) -> bool | None:
        """None where the host's processes cannot be seen."""
        found = await self._reads.run(self._search, {PROGRAM: [self._procfs]})
        answer = found.get(self._procfs)
        return answer if isinstance(answer, bool) else None

    def _search(self, procfs: str) -> bool | None:
        if not (self._pid and self._is_it(self._pid)):
            self._pid = next(filter(self._is_it, filter(str.isdecimal, names_in(procfs))), "")
        if self._pid:
            self._has_been_seen = True
            return True
        return False if self._has_been_seen or processes.shows_the_kernel(Path(procfs)) else None

    def _is_it(self, pid: str) -> bool:
        folder = f"{self._procfs}/{pid}"
        if not text_or_empty(f"{folder}/comm").startswith(NAME):
            return False
        if program := processes.executable_of(folder):  # Any process can give itself that name.
            return program == PROGRAM
        # Only root may ask for the program, and a process that has ended has none.
        return processes.is_running(folder)
