"""Reads the error totals and the link widths along the PCIe paths of accelerators and NICs."""

import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from gpuward.model.host import PcieHop, PciePath
from gpuward.sources.host.files import Reads, Texts, count_in, read_text, text_or_empty
from gpuward.sources.host.places import Place, model_of, place_of

AER_FILES = ("aer_dev_correctable", "aer_dev_nonfatal", "aer_dev_fatal")
# A link that is down reads as 0, and a function that no longer answers as 63.
WIDTHS = frozenset((1, 2, 4, 8, 12, 16, 32))


class _Hop(NamedTuple):
    """One function on a path, and those of its files that are read."""

    address: str
    model: str
    max_width: int | None
    width_file: str  # Empty where the width is not read.
    error_files: tuple[str, ...]  # As `AER_FILES`. A virtual machine mostly has none.

    def reading(self, texts: Texts) -> PcieHop:
        totals = [_total_in(texts.get(file)) for file in self.error_files]
        width = _width_in(texts.get(self.width_file))
        return PcieHop(self.address, self.model, width, self.max_width, *totals)


class _Layout(NamedTuple):
    """One path, from its end up to the root port."""

    inode: int  # Of the end's entry on the bus. It changes when the function is replaced.
    place: Place
    hops: tuple[_Hop, ...]


class PciePaths:
    """The paths, each laid out once for as long as its end stays on the bus."""

    def __init__(self, sysfs: Path, reads: Reads) -> None:
        self._bus, self._reads = f"{sysfs}/bus/pci/devices", reads
        self._layouts: dict[str, _Layout] = {}  # By the address of the end.

    async def locate(self, ends: Mapping[str, str]) -> dict[str, Place]:
        """`ends` has each address with its `Device.key`, or with "" for a NIC."""
        inodes = {address: inode for address in ends if (inode := self._inode_of(address))}
        self._layouts = {
            address: layout
            for address, layout in self._layouts.items()
            if layout.inode == inodes.get(address)
        }

        def lay_out(address: str) -> _Layout:
            place = place_of(f"{self._bus}/{address}")
            return _Layout(inodes[address], place, tuple(_hops(place, is_nic=not ends[address])))

        new = {("path", address): [address] for address in inodes.keys() - self._layouts.keys()}
        for address, layout in (await self._reads.run(lay_out, new)).items():
            if isinstance(layout, _Layout):
                self._layouts[address] = layout
        return {address: layout.place for address, layout in self._layouts.items()}

    async def read(self, ends: Mapping[str, str]) -> tuple[PciePath, ...]:
        await self.locate(ends)
        layouts = dict(sorted(self._layouts.items()))
        hops = {hop.address: hop for layout in layouts.values() for hop in layout.hops}
        texts = await self._reads.run(
            read_text,
            {key: filter(None, (*hop.error_files, hop.width_file)) for key, hop in hops.items()},
        )
        readings = {address: hop.reading(texts) for address, hop in hops.items()}
        return tuple(
            PciePath(tuple(readings[hop.address] for hop in layout.hops))
            for layout in layouts.values()
        )

    def _inode_of(self, address: str) -> int:
        try:
            return os.lstat(f"{self._bus}/{address}").st_ino
        except OSError:
            return 0


def _hops(place: Place, *, is_nic: bool) -> Iterator[_Hop]:
    folder = Path(place.folder)
    yield (end := _hop(folder, has_width=is_nic))
    # Below the root port, each switch is its upstream port and then a downstream one.
    for depth in reversed(range(len(place.bridges))):
        folder = folder.parent
        # Some accelerators have a switch on the card, whose link is the card's own.
        is_on_the_card = not is_nic and model_of(str(folder))[:4] == end.model[:4]
        yield _hop(folder, has_width=depth % 2 == 1 and not is_on_the_card)


def _hop(folder: Path, *, has_width: bool) -> _Hop:
    width_file = folder / "current_link_width"
    has_width = has_width and width_file.exists()
    has_errors = any((folder / name).exists() for name in AER_FILES)
    return _Hop(
        folder.name,
        model_of(str(folder)),
        _width_in(text_or_empty(f"{folder}/max_link_width")) if has_width else None,
        str(width_file) if has_width else "",
        tuple(f"{folder}/{name}" for name in AER_FILES) if has_errors else (),
    )


def _width_in(text: str | OSError | None) -> int | None:
    lanes = count_in(text)
    return lanes if lanes in WIDTHS else None


def _total_in(text: str | OSError | None) -> int | None:
    """The last line has the total. The other lines' names differ from kernel to kernel."""
    if not isinstance(text, str):
        return None
    name, _, total = text.rpartition("\n")[2].partition(" ")
    return count_in(total) if name.startswith("TOTAL_ERR_") else None
