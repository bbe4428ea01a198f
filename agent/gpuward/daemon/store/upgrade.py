"""Health's memory as formats 1 and 2 kept it, in today's terms. It changes decoded JSON."""

from collections import Counter
from typing import Any

from gpuward.model.devices import address_of

Json = dict[str, Any]

# These formats entered a repair for each symptom, and for faults that were another card's doing.
ONE_REPAIR_SECONDS = 60
NOT_THE_CARDS_OWN = ("recovery-reboot", "xid-154")


def from_format_2(memory: Json) -> None:
    """These formats had no list of cards: only this boot's baselines, and a count of cards."""
    baselines, records = memory.get("baselines", {}), memory["cards"]
    uuids = Counter(baseline.get("uuid") for baseline in baselines.values())
    memory["shared_uuids"] = [uuid for uuid, count in uuids.items() if uuid and count > 1]
    memory["inventory"] = {}
    for subject, baseline in baselines.items():
        record = records.get(baseline.get("uuid"), {})
        memory["inventory"][subject] = {
            "vendor": baseline.get("vendor"),
            "pci": address_of(subject),
            "uuid": baseline.get("uuid", ""),
            "serial": record.get("serial", ""),
            "model": record.get("model", ""),
            "on_bus": baseline.get("on_bus", False),
            "boot_id": memory["boot_id"],
            "machine": memory["boot_id"],
        }
        baseline["links_this_boot"] = baseline.get("links", 0)
    former_cards = len(records.keys() - uuids.keys())
    if baselines and former_cards >= sum(memory.get("most_devices", {}).values()):
        memory["most_devices"] = {}  # That many cards were another machine's, before a resize.
    for record in records.values():
        record["repairs"] = _one_for_each_repair(record.get("repairs", []))


def _one_for_each_repair(repairs: list[Json]) -> list[Json]:
    kept: list[Json] = []
    for repair in repairs:
        is_another = not kept or abs(repair["at"] - kept[-1]["at"]) > ONE_REPAIR_SECONDS
        if is_another and repair["reason"] not in NOT_THE_CARDS_OWN:
            kept.append(repair)
    return kept
