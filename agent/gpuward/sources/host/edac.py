"""Reads the errors that the kernel's EDAC drivers have counted in the host's memory."""

import re

from gpuward.model.host import MemoryErrors
from gpuward.sources.host.files import Reads, count_in, names_in, text_or_empty

_CONTROLLER, _MODULE = re.compile(r"mc\d+"), re.compile(r"(dimm|rank)\d+")


class Edac:
    """The memory controllers under one folder."""

    def __init__(self, folder: str, reads: Reads) -> None:
        self._folder, self._reads = folder, reads
        self._latest: dict[str, list[MemoryErrors]] = {}  # Each controller, and then its modules.

    async def read(self) -> tuple[MemoryErrors, ...]:
        names = list(filter(_CONTROLLER.fullmatch, names_in(self._folder)))
        found = await self._reads.run(self._read_controller, {name: [name] for name in names})
        self._latest = {name: one for name in names if isinstance(one := found.get(name), list)}
        return tuple(errors for controller in self._latest.values() for errors in controller)

    def _read_controller(self, name: str) -> list[MemoryErrors]:
        folder = f"{self._folder}/{name}"
        controller = MemoryErrors(name, "", *_counts(f"{folder}/"))
        # A module's errors count for its controller too, so its files are read only after a change.
        has_counts = None not in (controller.corrected, controller.uncorrected)
        if has_counts and (latest := self._latest.get(name)) and latest[0] == controller:
            return latest
        modules = (
            MemoryErrors(
                f"{name}/{module}",
                text_or_empty(f"{folder}/{module}/dimm_label"),
                *_counts(f"{folder}/{module}/dimm_"),
            )
            for module in filter(_MODULE.fullmatch, names_in(folder))
        )
        return [controller, *modules]


def _counts(prefix: str) -> tuple[int | None, int | None]:
    corrected, uncorrected = (text_or_empty(f"{prefix}{kind}_count") for kind in ("ce", "ue"))
    return count_in(corrected), count_in(uncorrected)
