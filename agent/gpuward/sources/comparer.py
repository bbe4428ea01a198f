"""Tells health whether the readings are still as it last judged them."""

from gpuward._fast.lookout import Tripwires
from gpuward.health.state import Calm, Scene
from gpuward.model.tripwires import Wires


class Comparer:
    """The keeper of the tripwires. Call `compare` before a scene's step, and `arm` after it."""

    def __init__(self) -> None:
        self._wires: Wires | None = None
        self.keys: list[str] = []  # Of the devices that the tripwires are set on, in their order.
        self.tripwires: Tripwires | None = None

    def compare(self, scene: Scene) -> Scene:
        if self.tripwires is None:
            return scene
        energies = dict(zip(self.keys, self.tripwires.energies(), strict=True))
        values = [scene.samples[key].values for key in self.keys if key in scene.samples]
        is_steady = len(values) == len(self.keys) and not self.tripwires.are_tripped(values)
        return scene._replace(is_steady=is_steady, energies=energies)

    def arm(self, calm: Calm | None, scene: Scene) -> None:
        """Set the wires at the scene's readings, if its step was a full pass and made new ones."""
        wires = calm.wires if calm else None
        if wires is self._wires:
            return
        self._wires, self.keys, self.tripwires = wires, [], None
        if wires:
            self.keys = [device.key for device in wires.devices]
            self.tripwires = Tripwires(wires, [scene.samples[key].values for key in self.keys])
