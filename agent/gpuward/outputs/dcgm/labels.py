"""Which GPUs and instances dcgm-exporter would show, and under which labels."""

import re
from collections.abc import Iterator
from pathlib import Path

from gpuward.config.outputs import DcgmCompat
from gpuward.model.devices import Device
from gpuward.model.readings import Sample
from gpuward.model.workloads import Holding
from gpuward.outputs.dcgm.fields import bus_id

Labels = dict[str, str]

HOSTNAMES = {"both": ("Hostname", "hostname"), "old": ("Hostname",), "new": ("hostname",)}
# A pod's own label never takes one of these names, even on a series that lacks it.
RESERVED = re.compile(
    r"gpu|UUID|uuid|pci_bus_id|device|modelName|[Hh]ostname|GPU_I_.*|DCGM_.*|dcgm_.*|__.*|\d.*"
    r"|pod|namespace|container|pod_name|pod_namespace|container_name|pod_uid|vgpu|hpc_job|dra_.*"
    r"|err_code|err_msg|xid|clock_event|window_size_in_ms|peer_gpu|link_status"
    r"|health_watch|health_error_(code|severity|category)"
)
# In `--devices`, the instances of GPU g are numbered from g times this.
INSTANCES_PER_GPU = 7
LARGEST_JOB_FILE = 64 * 1024


def _selects(selection: str, kind: str, number: int) -> bool:
    """`selection` is as in `g:0,2-3+i`. The kind `g` means GPUs, and `i` instances."""
    for part in selection.split("+"):
        letter, _, numbers = part.partition(":")
        ranges = [[int(end) for end in span.split("-")] for span in numbers.split(",") if span]
        if letter == kind and (not ranges or any(ends[0] <= number <= ends[-1] for ends in ranges)):
            return True
    return False


def parts_shown(device: Device, selection: str) -> list[int | None]:
    """The positions of the instances that `--devices` selects, and None for the GPU itself."""
    positions = range(len(device.gpu_instances))
    if selection == "f":  # "Flexible": the instances, or the GPU if it has none.
        return [*positions] if positions else [None]
    shown: list[int | None] = []
    if _selects(selection, "g", device.index):
        shown.append(None)
    first = device.index * INSTANCES_PER_GPU
    shown.extend(position for position in positions if _selects(selection, "i", first + position))
    return shown


def of_host(node: str, options: DcgmCompat) -> Labels:
    return dict.fromkeys(HOSTNAMES.get(options.hostname_label, ()), node)


def of_entity(sample: Sample, instance: int | None, node: str, options: DcgmCompat) -> Labels:
    device = sample.device
    labels = {
        "gpu": str(device.index),
        "uuid" if options.old_namespace else "UUID": device.uuid,
        "pci_bus_id": bus_id(sample),
        "device": f"nvidia{device.index}",
        "modelName": "-".join(device.model.split()) if options.replace_blanks else device.model,
    }
    for mig in device.mig_devices:
        if mig.gpu_instance == instance:
            # A compute instance's name, as in 1c.3g.20gb, ends with its GPU instance's.
            labels |= {
                "GPU_I_PROFILE": re.sub(r"^\d+c\.", "", mig.profile),
                "GPU_I_ID": str(instance),
            }
    return labels | of_host(node, options)


def of_holder(holding: Holding, device: Device, options: DcgmCompat) -> Labels:
    workload = holding.workload
    names = (
        ("pod_name", "pod_namespace", "container_name")
        if options.old_namespace
        else ("pod", "namespace", "container")
    )
    labels = dict(zip(names, (workload.pod, workload.namespace, workload.container), strict=True))
    if options.pod_uid and holding.pod_uid:
        labels["pod_uid"] = holding.pod_uid
    if options.virtual_gpus and (replica := re.search(r"(?:::|/vgpu)(\d+)$", holding.id)):
        labels["vgpu"] = replica[1]
    if holding.claim:
        labels |= _of_claim(holding, device)
    if options.pod_labels:
        labels.update(_of_pod(holding.pod_labels, options))
    return labels


def _of_claim(holding: Holding, device: Device) -> Labels:
    labels = {
        "dra_claim_name": holding.claim,
        "dra_claim_namespace": holding.workload.namespace,
        "dra_driver_name": holding.driver,
        "dra_pool_name": holding.pool,
        "dra_device_name": holding.id,
    }
    for mig in device.mig_devices:
        if mig.gpu_instance == holding.part:
            labels |= {"dra_mig_profile": mig.profile, "dra_mig_device_uuid": mig.uuid}
    return labels


def _of_pod(labels: Labels, options: DcgmCompat) -> Iterator[tuple[str, str]]:
    """The pod's own labels, under names that are valid and clash with no other."""
    allowed = options.pod_label_allowlist
    taken = set()
    for key, value in sorted(labels.items()):
        if not allowed or any(re.search(pattern, key) for pattern in allowed):
            name = re.sub(r"[^A-Za-z0-9_]", "_", key)
            while name in taken or RESERVED.fullmatch(name):
                name = f"pod_label_{name}"
            taken.add(name)
            yield name, value


def read_jobs(folder: Path) -> dict[str, list[str]]:
    """The HPC jobs in each file, whose name is `GPU` or `GPU.INSTANCE`. This call blocks."""
    jobs = {}
    for file in folder.glob("[0-9]*"):
        try:
            if file.is_file():
                with file.open(encoding="utf-8-sig", errors="replace") as stream:
                    lines = stream.read(LARGEST_JOB_FILE).splitlines()
                jobs[file.name] = list(dict.fromkeys(filter(None, map(str.strip, lines))))
        except OSError:  # The job has just ended.
            continue
    return jobs
