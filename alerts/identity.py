"""Records which agents, devices and faults there are, under labels that survive restarts."""

from alerts.fragments import DEVICE, UP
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
    # Losing an agent repairs nothing, so its faults stay active while it is still a target, and
    # for 15 minutes if its pod is being replaced. The slots are not read from the rule above,
    # because a scrape that landed between the two rules would drop the fault for a moment.
    Record(
        "gpuward:fault",
        f"""
        group by ({DEVICE}, device, component, component_kind, reason, severity, action, drill) (
          gpuward_fault_active * on ({DEVICE}) group_left (device)
            {_SLOTS}
          or ignoring (device) label_replace(gpuward_fault_active, "device", "$1", "pci", "(.+)")
        )
        or (
          (gpuward:fault{{drill=""}} unless on (node) gpuward_build_info)
          and on (node) (gpuward:agent:up or last_over_time(gpuward_build_info[15m]))
        )
        """,
    ),
]
