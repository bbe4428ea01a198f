"""Harmless stand-ins for a reset, a reboot and nvidia-smi. They change only a simulated node.

`SimulatedRepairs` gives their commands, which run this module as a program.
"""

import json
import mmap
import shlex
import sys
import time
from collections.abc import Iterator, Sequence
from enum import StrEnum
from pathlib import Path
from typing import Any, NamedTuple

from gpuward.sim import files
from gpuward.sim.state import ABSENT, Fault, NodeState

# The readings that a reset or a reboot sets back to 0.
VOLATILE = (
    *("ecc_corrected", "ecc_uncorrected", "recovery_action", "remap_pending", "retired_pending"),
    *("channel_repair_pending", "tpc_repair_pending", "bank_repair_pending"),
)
NOT_FOUND, OTHER_ERROR = 6, 255  # nvidia-smi's exit statuses.


class Behaviour(StrEnum):
    """What a simulated reset or reboot command does."""

    WORKS = "works"
    FAILS = "fails"
    LIES = "lies"  # It exits with 0, and changes nothing.
    HANGS = "hangs"  # Until it is given another behaviour.


class Call(NamedTuple):
    """One run of a simulated command."""

    act: str  # `reset`, `reboot` or `persistence`.
    card: str  # As it was named.
    at: float  # Unix time.
    clients: int  # How many had opened the card's library, and not closed it.
    persistence: int  # The card's persistence mode at the time.


class SimulatedRepairs:
    """The repair commands of the simulated node in a folder, and what they have been asked."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._program = [sys.executable, "-m", __spec__.name, str(folder)]

    @property
    def reset_setting(self) -> str:
        """As for `--set`."""
        return f"repair.reset_command={shlex.join([*self._program, 'reset', '{uuid}'])}"

    @property
    def reboot_setting(self) -> str:
        """Its command only notes the call. Stop the agent then, and call `power_cycle`."""
        return f"repair.reboot_command={shlex.join([*self._program, 'reboot'])}"

    def install_nvidia_smi(self) -> None:
        """Beside the simulated NVML, where an agent with no `repair.reset_command` finds it."""
        command = shlex.join([*self._program, "nvidia-smi"])
        files.write(self._folder, {"bin/nvidia-smi": f'#!/bin/sh\nexec {command} "$@"'})
        (self._folder / "bin/nvidia-smi").chmod(0o755)

    def set_behaviour(self, act: str, behaviour: Behaviour | str) -> None:
        files.write(self._folder, {f"repairs/{act}": Behaviour(behaviour)})

    def calls(self, act: str | None = None) -> list[Call]:
        path = self._folder / "repairs.log"
        lines = path.read_text().split("\n")[:-1] if path.exists() else []
        found = [Call(*json.loads(line)) for line in lines]
        return [call for call in found if act in (None, call.act)]

    def mend_all(self) -> None:
        for _, device in self._devices():
            _mend(device)

    def run(self, words: Sequence[str]) -> int:
        """Returns the program's exit status."""
        match words:
            case ["reboot"]:
                self._note(Call("reboot", "", time.time(), 0, 0))
                return int(self._behaviour("reboot") is Behaviour.FAILS)
            case ["reset", card] | ["nvidia-smi", "--gpu-reset", "-i", card]:
                return self._on_card("reset", card)
            case ["nvidia-smi", "-i", card, "-pm", "0" | "1" as mode]:
                return self._on_card("persistence", card, int(mode))
            case ["nvidia-smi", "-i", card, "--query-gpu=persistence_mode", _]:
                return self._on_card("query", card)
        return _say(f"The simulator does not know: {shlex.join(words)}", 2)

    def _on_card(self, act: str, card: str, mode: int = 0) -> int:
        found = next((pair for pair in self._devices() if _is_named(pair[1], card)), None)
        if found is None:
            return _say("No devices were found", NOT_FOUND)
        driver, device = found
        if act == "query":
            return _say("Enabled" if device.persistence_mode == 1 else "Disabled", 0)
        clients = driver.inits - driver.shutdowns
        self._note(Call(act, card, time.time(), clients, device.persistence_mode))
        behaviour = self._behaviour(act)
        if behaviour is Behaviour.FAILS:
            return _say(f"The simulated {act} of {card} has failed.", OTHER_ERROR)
        if behaviour is Behaviour.WORKS and act == "reset":
            _mend(device)
        elif behaviour is Behaviour.WORKS:
            device.persistence_mode = mode
        return _say("All done.", 0)

    def _behaviour(self, act: str) -> Behaviour:
        path = self._folder / "repairs" / act
        while path.exists():
            if (found := Behaviour(path.read_text().strip())) is not Behaviour.HANGS:
                return found
            time.sleep(0.05)
        return Behaviour.WORKS

    def _note(self, call: Call) -> None:
        with (self._folder / "repairs.log").open("a") as log:
            log.write(f"{json.dumps(call)}\n")

    def _devices(self) -> Iterator[tuple[Any, Any]]:
        for path in sorted((self._folder / "lib").glob("*.state")):
            with path.open("r+b") as file:
                driver = NodeState.from_buffer(mmap.mmap(file.fileno(), 0))
            for device in driver.devices[: driver.device_count]:
                yield driver, device


def _is_named(device: Any, card: str) -> bool:
    """A DCU's UUID is made from its serial number."""
    is_its_address = f":{device.pci_bus:02x}:00." in card.lower()
    return is_its_address or card == device.uuid.decode() or card.endswith(device.serial.decode())


def _mend(device: Any) -> None:
    device.fault, device.process_count = Fault.NONE, 0
    for reading in VOLATILE:
        if getattr(device, reading) != ABSENT:
            setattr(device, reading, 0)


def _say(text: str, status: int) -> int:
    sys.stdout.write(f"{text}\n")
    return status


if __name__ == "__main__":
    sys.exit(SimulatedRepairs(Path(sys.argv[1])).run(sys.argv[2:]))
