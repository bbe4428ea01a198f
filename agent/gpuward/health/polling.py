"""Runs the polled checks over the devices that answer."""

from gpuward.health import baselines, presence, stragglers, thresholds
from gpuward.health.catalogue import LOST
from gpuward.health.checks.check import DeviceCycle, Neighbours
from gpuward.health.checks.registry import checks_for
from gpuward.health.debounce import Timing, observe
from gpuward.health.state import Scene
from gpuward.health.transition import Transition
from gpuward.model.readings import Sample
from gpuward.model.vendors import Vendor


def check_readings(transition: Transition, scene: Scene, answering: dict[str, Sample]) -> None:
    memory, rules = transition.memory, transition.policy.catalogue.thresholds
    baselines.note_unlinked(transition, scene)
    for key, sample in answering.items():
        baselines.learn(transition, key, sample, scene.energies.get(key))
    # Our own load is unlike any job's, so a device under it is compared with no other.
    ours = transition.state.under_load
    at_work = [sample for key, sample in answering.items() if key not in ours]
    straggling = stragglers.find(at_work, memory.baselines)
    troubled = {fault.subject for fault in transition.faults.values()} | {
        key for key, _ in straggling
    }
    neighbours = {vendor: _neighbours(transition, scene, vendor) for vendor in scene.drivers}
    for key, sample in answering.items():
        vendor, watch = sample.device.vendor, transition.state.watches[key]
        cycle = DeviceCycle(
            sample,
            sample.values,
            memory.baselines[key],
            watch,
            memory.cards.get(memory.inventory[key].id),
            neighbours[vendor],
            transition.now,
        )
        checks = checks_for(vendor)
        results = [check.evaluate(cycle) for check in checks]
        by_rules = thresholds.findings(rules, sample)
        if key not in troubled and not any(results) and not any(by_rules.values()):
            continue
        findings = {check.reason: result for check, result in zip(checks, results, strict=True)}
        findings |= {reason: straggling.get((key, reason), False) for reason in stragglers.REASONS}
        findings |= by_rules
        if key in ours:
            findings |= dict.fromkeys((*stragglers.REASONS, *thresholds.about_use(rules)))
        findings |= {LOST: False, presence.unresponsive_reason(vendor): False}  # It answers.
        timing = Timing(watch.cycles, grace_from=watch.since)
        of_rules = thresholds.timings(rules, sample, timing)
        for reason, finding in findings.items():
            observe(transition, key, reason, finding, of_rules.get(reason, timing))


def _neighbours(transition: Transition, scene: Scene, vendor: Vendor) -> Neighbours:
    memory, fabric = transition.memory, transition.policy.fabric
    everyone = {key for key, card in memory.inventory.items() if card.vendor is vendor}
    everyone |= {
        key for key, its_vendor in transition.state.vendors.items() if its_vendor is vendor
    }
    unlinked = everyone & memory.unlinked
    unlinked |= {key for key, function in (scene.bus or {}).items() if function.is_handed_over}
    answering = [
        sample for sample in scene.samples.values() if sample.up and sample.device.vendor is vendor
    ]
    is_detected = fabric == "auto" and scene.drivers[vendor].partitioned_fabric
    return Neighbours(
        answering,
        away=[key for key in everyone - unlinked if not transition.state.answering.get(key)],
        unlinked=list(unlinked),
        baselines=memory.baselines,
        partitioned=vendor is Vendor.NVIDIA and (fabric == "partitioned" or is_detected),
        relinking=transition.now.uptime < transition.state.relinking_until,
    )
