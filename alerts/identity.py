"""Records which agents, devices and faults there are, under labels that survive restarts."""

from alerts.fragments import DEVICE, UP, while_the_agent_is_away
from alerts.job import JOB
from alerts.rule import Record

# `device` is what the agent files faults under: the PCI slot, or failing that vendor and index.
_SLOTS = rf"""topk by ({DEVICE}) (1, group by ({DEVICE}, device) (label_replace(
              label_join(gpuward_device_info, "device", "-", "vendor", "gpu"),
              "device", "$1", "pci", "(.+)\\..*"
            )))"""

AGENTS = [
    # Each target's node. It is kept while the target is down, since `up` may have no `node` label.
    Record(
        "gpuward:target:info",
        f"""
        topk by (instance) (1, group by (instance, node) (gpuward_build_info))
        or on (instance) (gpuward:target:info and on (instance) {UP})
        """,
    ),
    Record(
        "gpuward:agent:up",
        f"""
        max by (node) (
          up{{{JOB}, node!=""}}
          or on (instance) {UP} * on (instance) group_left (node) gpuward:target:info
          or on (instance) label_replace({UP}, "node", "$1", "instance", "(.*)")
        )
        """,
    ),
]

FAULTS = [
    Record("gpuward:device:info", _SLOTS),
    # The slots are not read from the rule above, because a scrape that landed between the two
    # rules would drop the fault for a moment.
    Record(
        "gpuward:fault",
        f"""
        group by ({DEVICE}, device, component, component_kind, reason, severity, action, drill) (
          gpuward_fault_active * on ({DEVICE}) group_left (device)
            {_SLOTS}
          or ignoring (device) label_replace(gpuward_fault_active, "device", "$1", "pci", "(.+)")
        )
        or {while_the_agent_is_away('gpuward:fault{drill=""}')}
        """,
    ),
]
