"""Runs the polled checks over the devices that answer."""

from gpuward.health import baselines, presence, stragglers
from gpuward.health.checks.check import Look, Neighbours
from gpuward.health.checks.memory import CHECKS
from gpuward.health.debounce import Timing, observe
from gpuward.health.state import Scene
from gpuward.health.transition import Transition
from gpuward.model.readings import Sample
from gpuward.model.vendors import Vendor


def check_readings(transition: Transition, scene: Scene, answering: dict[str, Sample]) -> None:
    memory = transition.memory
    baselines.note_unlinked(transition, scene)
    for key, sample in answering.items():
        baselines.learn(transition, key, sample)
    behind = stragglers.find(answering.values(), memory.baselines)
    troubled = {fault.subject for fault in transition.faults.values()} | {key for key, _ in behind}
    neighbours = {vendor: _neighbours(transition, scene, vendor) for vendor in scene.drivers}
    for key, sample in answering.items():
        vendor, watch = sample.device.vendor, transition.state.watches[key]
        look = Look(
            sample,
            sample.values,
            memory.baselines[key],
            watch,
            memory.cards.get(memory.inventory[key].id),
            neighbours[vendor],
            transition.now,
        )
        findings = {reason: check(look) for reason, check in CHECKS[vendor].items()}
        if key not in troubled and not any(findings.values()):
            continue
        findings |= {reason: behind.get((key, reason), False) for reason in stragglers.REASONS}
        findings |= {"device-lost": False, presence.UNRESPONSIVE[vendor]: False}
        for reason, finding in findings.items():
            observe(transition, key, reason, finding, Timing(watch.cycles, grace_from=watch.since))


def _neighbours(transition: Transition, scene: Scene, vendor: Vendor) -> Neighbours:
    memory, fabric = transition.memory, transition.policy.fabric
    everyone = {key for key, card in memory.inventory.items() if card.vendor is vendor}
    everyone |= {
        key for key, its_vendor in transition.state.vendors.items() if its_vendor is vendor
    }
    unlinked = everyone & memory.unlinked
    unlinked |= {key for key, one in (scene.bus or {}).items() if one.is_handed_over}
    answering = [one for one in scene.samples.values() if one.up and one.device.vendor is vendor]
    is_detected = fabric == "auto" and scene.drivers[vendor].partitioned_fabric
    return Neighbours(
        answering,
        away=[key for key in everyone - unlinked if not transition.state.answering.get(key)],
        unlinked=list(unlinked),
        baselines=memory.baselines,
        partitioned=vendor is Vendor.NVIDIA and (fabric == "partitioned" or is_detected),
        relinking=transition.now.uptime < transition.state.relinking_until,
    )
