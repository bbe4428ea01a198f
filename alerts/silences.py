"""Records and pieces of PromQL that keep an alert quiet under `gpuward silence`.

A silenced fault has no `fault_active` series, so the alerts about faults need none of this. It is
for those that would tell the same news from a reading, or from what the fault leads to.
"""

from alerts.fragments import DEVICE
from alerts.rule import Record, Rule


def _silenced_failure(*matchers: str) -> str:
    return "gpuward_fault_silenced{" + ", ".join(['severity="failed"', *matchers]) + "}"


HUNG_DRIVER = _silenced_failure('reason="driver-unresponsive"')
WRITTEN_OFF = "gpuward:device:written_off"
LACKS_A_CARD = "gpuward:node:lacks_a_silenced_card"
VALIDATION_EXPLAINED = "gpuward:node:validation_explained"

RULES: list[Rule] = [
    # The cards that do not answer, for a reason that is silenced. The node goes on without them.
    Record(
        WRITTEN_OFF,
        f"""
        group by ({DEVICE}) (gpuward_device_up == 0)
        and on ({DEVICE}) {_silenced_failure()}
        """,
    ),
    # A card that has left the bus has no readings at all, and its fault has its `pci` instead.
    Record(
        LACKS_A_CARD,
        f"""
        group by (node) (
          {WRITTEN_OFF}
          or {_silenced_failure('pci!=""')}
          or {_silenced_failure('reason=~"device-missing|driver-unresponsive"')}
        )
        """,
    ),
    # The nodes whose validation waits for what a silenced fault has taken away.
    Record(
        VALIDATION_EXPLAINED,
        f"""
        group by (node) (
          gpuward_validation_awaited{{check=~"devices|capacity"}} and on (node) {LACKS_A_CARD}
          or gpuward_validation_awaited{{check="commands"}}
          and on (node) {_silenced_failure('reason="validation-command-failed"')}
        )
        """,
    ),
]


def unless_silenced(series: str, *reasons: str) -> str:
    """Leave out the devices that have a silence for one of these faults, or for every fault.

    `series` has the labels of `with_slot`.
    """
    return _unless(series, 'reason=~"' + "|".join(["", *reasons]) + '"', "node")


def unless_its_reason_is_silenced(series: str) -> str:
    """The same, for series that each name their fault in the label `reason`."""
    return _unless(unless_silenced(series), 'reason!=""', "node, reason")


def _unless(series: str, matcher: str, shared: str) -> str:
    """A silence names a card, or else a slot, or else covers every device."""
    of_card, of_slot, of_any = (
        f"gpuward_silence_active{{{matcher}, {whose}}}"
        for whose in ('uuid!=""', 'uuid="", subject!=""', 'subject=""')
    )
    return f"""({series})
        unless on ({shared}, uuid) {of_card}
        unless on ({shared}, device) label_replace({of_slot}, "device", "$1", "subject", "(.+)")
        unless on ({shared}) {of_any}"""
