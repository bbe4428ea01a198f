"""Checks of two features that only NVIDIA's GPUs have: MIG, and the NVLink fabric."""

from collections.abc import Iterator

from gpuward.cli.doctor.facts import Facts
from gpuward.cli.doctor.findings import Finding, listed, ok, problem, warning
from gpuward.health.baselines import has_joined_fabric
from gpuward.model.status import DeviceStatus, Reading
from gpuward.model.vendors import Vendor
from gpuward.sources.vendors import has_partitioned_fabric

MIG_ENABLED = Reading.of("mig_enabled")
FABRIC_STATE = Reading.of("fabric_state")
FABRIC_STATUS = Reading.of("fabric_status")


def _gpus_with(facts: Facts, reading: Reading) -> list[DeviceStatus]:
    """The GPUs on which that reading is present and not zero."""
    if Vendor.NVIDIA not in facts.vendors():
        return []
    return [gpu for gpu in facts.answering_devices(Vendor.NVIDIA) if gpu.readings.get(reading.key)]


def mig(facts: Facts) -> Iterator[Finding]:
    gpus = _gpus_with(facts, MIG_ENABLED)
    if empty := [gpu for gpu in gpus if not gpu.mig_devices]:
        cards = ",".join(gpu.uuid or gpu.pci for gpu in empty)
        yield problem(
            f"MIG is on with no instances on {listed(gpu.full_name for gpu in empty)}, "
            "so nothing can run there. Instances do not survive a reboot.",
            f"Create some with `nvidia-smi mig -i {cards} -cgi PROFILE -C`, or turn MIG off with "
            f"`nvidia-smi -i {cards} -mig 0`. Under the GPU Operator, set the label "
            "nvidia.com/mig.config.",
        )
    elif gpus:
        yield ok("Each GPU with MIG on has instances.")


def fabric(facts: Facts) -> Iterator[Finding]:
    gpus = _gpus_with(facts, FABRIC_STATE)
    if not gpus:
        return
    setting = facts.in_force().health.fabric
    partitioned = setting == "partitioned" or (
        setting == "auto" and has_partitioned_fabric(Vendor.NVIDIA, facts.settings)
    )
    if outside := [gpu.full_name for gpu in gpus if _is_wrongly_outside(gpu, partitioned)]:
        yield warning(
            f"{listed(outside)} has not joined the NVLink fabric, so CUDA may fail with error 802.",
            "Start nvidia-fabricmanager, in the driver's own version, and read its log.",
        )
    elif partitioned:
        yield ok("The NVLink fabric is partitioned, so a GPU joins it when it is given work.")
    else:
        yield ok("The GPUs have joined the NVLink fabric.")


def _is_wrongly_outside(gpu: DeviceStatus, partitioned: bool) -> bool:
    """Whether the GPU is outside the fabric, and has no good reason to be."""
    error = gpu.readings.get(FABRIC_STATUS.key, 0)
    if has_joined_fabric(gpu.readings[FABRIC_STATE.key], error):
        return False
    need_not_join = partitioned or gpu.readings.get(MIG_ENABLED.key)
    return bool(error) or not need_not_join
