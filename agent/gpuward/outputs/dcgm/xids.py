"""Counts of each Xid code for every GPU and MIG instance, from the health state's counts."""

from collections import Counter

from gpuward.health.state import HealthState, split_count_key
from gpuward.model.readings import Sample
from gpuward.model.signals import Kind
from gpuward.outputs.dcgm.fields import EntityKey


def xid_counts(gpus: list[Sample], health: HealthState) -> dict[EntityKey, Counter[str]]:
    """The counts of this boot, with the latest code last.

    An instance has all the Xids of its GPU, except those that named another instance.
    """
    tallies = {
        (gpu.device.key, instance): Counter[str]()
        for gpu in gpus
        for instance in (None, *gpu.device.gpu_instances)
    }
    by_instance: dict[str, dict[str, int]] = {}
    for key, count in health.memory.instance_counts.items():
        count_key, _, instance_id = key.rpartition("/")
        by_instance.setdefault(count_key, {})[instance_id] = count
    for key, count in health.memory.counts.items():
        subject, kind, code = split_count_key(key)
        if kind is not Kind.XID:
            continue
        named = by_instance.get(key, {})
        for (device, instance), tally in tallies.items():
            if device != subject:
                continue
            own = count
            if instance is not None:
                own -= sum(n for name, n in named.items() if name != str(instance))
            if own > 0:
                tally[str(code)] = own
    return tallies
