"""Finds listed devices, and whole drivers, that do not answer.

Silence is a fault only where it is theirs. Where it is we who cannot get at them, it is `unknown`.
"""

from math import isnan

from msgspec.structs import replace

from gpuward.health.catalogue import LOST
from gpuward.health.debounce import Evidence, Finding, Timing, observe
from gpuward.health.state import Scene, Visibility
from gpuward.health.transition import Transition
from gpuward.model.drivers import DriverReport, DriverState
from gpuward.model.faults import NODE
from gpuward.model.metrics import slot
from gpuward.model.readings import Sample, SampleStatus
from gpuward.model.return_codes import Meaning, return_code
from gpuward.model.vendors import Vendor

DRIVER_UNRESPONSIVE = "driver-unresponsive"
# Longer than reopening a library takes, so a silence this long was a driver reload.
RELOAD_SECONDS = 3.0
# When a driver unloads, its cards vanish one after another, each before sysfs shows it unbound.
VANISHING_SECONDS = 5.0
MEMORY = slot("memory_total_bytes")
SIGNS_OF_LIFE = (
    slot("utilization_ratio"),
    slot("temperature_celsius", "gpu"),
    slot("power_watts"),
    slot("clock_hertz", "sm"),
)
_ERRORS = (Meaning.NO_ACCESS, Meaning.UNRECOGNISED, Meaning.ERROR, Meaning.BROKEN)
_HAS_THE_LIBRARY = (DriverState.OPEN, DriverState.OPENING)


def unresponsive_reason(vendor: Vendor) -> str:
    """No real DCU has been seen to hang, so that has a milder fault of its own."""
    return "dcu-unresponsive" if vendor is Vendor.HYGON else "device-unresponsive"


def with_true_status(sample: Sample) -> Sample:
    """A device is erroring if all it gives is its memory size, which the driver knows anyway."""
    values = sample.values
    if not (sample.up and sample.code and values[MEMORY] > 0):
        return sample
    is_an_error = return_code(sample.device.vendor, sample.code).meaning in _ERRORS
    if is_an_error and all(isnan(values[sign]) for sign in SIGNS_OF_LIFE):
        return replace(sample, status=SampleStatus.ERRORING)
    return sample


def update_visibility(transition: Transition, scene: Scene, vendor: Vendor) -> None:
    """Note since when the vendor's cards have answered, or have all been silent for no reason."""
    state, now, report = transition.state, transition.now.uptime, scene.drivers[vendor]
    ours = {key: sample for key, sample in scene.samples.items() if sample.device.vendor is vendor}
    answering = {key for key, sample in ours.items() if sample.up}
    visibility = state.visibility.get(vendor)
    if state.openings.setdefault(vendor, report.openings) != report.openings:
        state.openings[vendor] = report.openings
        for key in ours:  # The driver may have been reloaded, and links have to train again.
            state.watches.pop(key, None)
    if not answering:
        if visibility and (visibility.blind_since is None or report.state not in _HAS_THE_LIBRARY):
            since = now if report.state in _HAS_THE_LIBRARY else -RELOAD_SECONDS
            state.visibility[vendor] = replace(visibility, blind_since=since)
    elif visibility is None or (
        visibility.blind_since is not None and now - visibility.blind_since > RELOAD_SECONDS
    ):
        state.visibility[vendor] = Visibility(now, frozenset(answering))
    elif visibility.blind_since is not None or not answering <= visibility.answered:
        state.visibility[vendor] = Visibility(visibility.since, visibility.answered | answering)
    if answering or _is_out_of_reach(scene, vendor, list(ours.values())):
        state.stuck_since.pop(vendor, None)
    else:
        state.stuck_since.setdefault(vendor, now)


def _is_out_of_reach(scene: Scene, vendor: Vendor, samples: list[Sample]) -> bool:
    """The driver is not loaded, or it is we who cannot get at it."""
    report = scene.drivers[vendor]
    if report.state in (DriverState.PAUSED, DriverState.UNUSABLE):
        return True
    if scene.bus is not None and not bound_functions(scene, vendor):
        return True
    codes = [sample.code for sample in samples if sample.status is SampleStatus.ERRORING]
    if report.state is DriverState.REFUSING:
        codes.append(report.code)
    return any(return_code(vendor, code).meaning is Meaning.NO_ACCESS for code in codes)


def bound_functions(scene: Scene, vendor: Vendor) -> list[str]:
    functions = (scene.bus or {}).items()
    return [key for key, function in functions if function.vendor is vendor and function.is_bound]


def is_unbound(scene: Scene, key: str) -> bool:
    function = (scene.bus or {}).get(key)
    return function is not None and not function.driver


def check_silent(transition: Transition, scene: Scene, key: str, sample: Sample) -> None:
    vendor, status = sample.device.vendor, sample.status
    if not sample.device.pci and vendor in transition.state.starting:
        return  # Its address may be known in a moment.
    visibility = transition.state.visibility.get(vendor)
    has_siblings = visibility is not None and visibility.blind_since is None
    if status is SampleStatus.LOST:
        evidence = Evidence(f"{vendor.spec.library} says that the {vendor.spec.noun} is lost")
        observe(transition, key, LOST, evidence, Timing(sample.streak))
    elif is_unbound(scene, key):
        return  # Its driver is unloading, or has let it go.
    elif status is SampleStatus.ERRORING:
        _check_refusing(transition, key, sample, has_siblings=has_siblings)
    elif visibility and has_siblings and status is SampleStatus.VANISHED and vendor is Vendor.HYGON:
        text = "the card refuses every call while its siblings answer"
        timing = Timing(
            sample.streak,
            grace_from=visibility.since,
            raise_after=VANISHING_SECONDS,
            seen_at=scene.scanned_at,
        )
        evidence = Evidence(text, coming_up=key not in visibility.answered)
        observe(transition, key, LOST, evidence, timing)
    elif has_siblings and status is SampleStatus.STALLED:
        timeout = transition.policy.hang_timeout
        evidence = Evidence(f"no answer for {timeout:g} s, while its siblings answer")
        timing = Timing(transition.now.uptime, raise_after=timeout)
        observe(transition, key, unresponsive_reason(vendor), evidence, timing)


def _check_refusing(
    transition: Transition, key: str, sample: Sample, *, has_siblings: bool
) -> None:
    """Every call fails. What that shows depends on the code, and on who else fails."""
    vendor, now = sample.device.vendor, transition.now.uptime
    reason, timeout = unresponsive_reason(vendor), transition.policy.hang_timeout
    name, meaning = return_code(vendor, sample.code)
    text = f"every call fails with error {sample.code} ({name})"
    if meaning is Meaning.RESET_REQUIRED:
        observe(transition, key, "recovery-reset", Evidence(text), Timing(sample.streak))
        return
    if meaning in (Meaning.NO_ACCESS, Meaning.UNSUPPORTED):
        return
    is_direct = meaning in (Meaning.ERROR, Meaning.BROKEN)
    if has_siblings:
        evidence = Evidence(f"{text}, while its siblings answer", guess=not is_direct)
        observe(transition, key, reason, evidence, Timing(now, raise_after=timeout))
        return
    # From every card at once, a vague error is more likely ours or the driver's.
    has_a_line = any(signal.subject == key for signal in transition.memory.unconfirmed.values())
    since = transition.state.stuck_since.get(vendor)
    is_enough_alone = meaning in (Meaning.BROKEN, Meaning.UNRECOGNISED) or (
        is_direct and has_a_line
    )
    if is_enough_alone and since is not None:
        timing = Timing(now, raise_after=timeout, bad_since=since)
        observe(transition, key, reason, Evidence(text, guess=not is_direct), timing)


def check_drivers(transition: Transition, scene: Scene) -> None:
    stuck, policy = transition.state.stuck_since, transition.policy
    hung = [
        vendor
        for vendor, report in scene.drivers.items()
        if report.hung and vendor in stuck and bound_functions(scene, vendor)
    ]
    finding: Finding = None
    timing = Timing(transition.now.uptime)
    if hung:
        finding = Evidence(f"no {hung[0]} device answers, to the sampler or to a fresh process")
        timeout = max(policy.hang_timeout, policy.startup_grace)
        timing = timing._replace(raise_after=timeout, bad_since=stuck[hung[0]])
    elif _every_driver_answers(transition, scene):
        finding = False
    observe(transition, NODE, DRIVER_UNRESPONSIVE, finding, timing)


def _every_driver_answers(transition: Transition, scene: Scene) -> bool:
    vendors = {sample.device.vendor for sample in scene.samples.values() if sample.up}
    expected = {function.vendor for function in (scene.bus or {}).values() if function.is_bound}
    return (
        bool(vendors) and expected <= vendors and not transition.state.stuck_since.keys() & expected
    )


def will_not_start_cards(report: DriverReport, vendor: Vendor) -> bool:
    """The library is in order, and it is the driver that gives it no card."""
    meaning = return_code(vendor, report.code).meaning
    blames_a_card = meaning in (Meaning.BROKEN, Meaning.LOST, Meaning.RESET_REQUIRED)
    return report.state is DriverState.EMPTY or (
        report.state is DriverState.REFUSING and blames_a_card
    )
