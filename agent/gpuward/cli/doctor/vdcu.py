"""Checks for the node label without which Hygon's vDCU device plugin does not run."""

from collections.abc import Iterator

from gpuward.cli.doctor.facts import Facts
from gpuward.cli.doctor.findings import Finding, ok, problem
from gpuward.cluster import capacity
from gpuward.model.vendors import Vendor

VDCU_LABELS = ("dcu", "hcu")  # Hygon's newer releases say HCU.
HAMI_RESOURCES = {f"hygon.com/{name}num" for name in VDCU_LABELS}


def label(facts: Facts) -> Iterator[Finding]:
    if Vendor.HYGON not in facts.vendors():
        return
    resources = capacity.resources_of(facts.node(), Vendor.HYGON)
    selected = list(_labels_that_daemon_sets_select(facts))
    if any("-share" in name for name in resources):  # Fixed vDCUs, which need no such label.
        return
    is_vdcu_mode = (
        any(device.vdcus for device in facts.listed_devices(Vendor.HYGON))
        or HAMI_RESOURCES & resources.keys()
        or (selected and not resources)
    )
    if not is_vdcu_mode:
        return
    accepted = selected or VDCU_LABELS
    if present := [name for name in accepted if facts.labels().get(name) == "on"]:
        yield ok(f"The node has the label {present[0]}=on.")
    else:
        wanted = f"{accepted[0]}=on"
        yield problem(
            f"vDCU mode needs the node label {wanted}, or its device plugin does not run here.",
            f"`kubectl label node {facts.settings.node} {wanted}`",
        )


def _labels_that_daemon_sets_select(facts: Facts) -> Iterator[str]:
    for daemon_set in facts.daemon_sets():
        selector = daemon_set["spec"]["template"]["spec"].get("nodeSelector") or {}
        yield from (name for name in VDCU_LABELS if selector.get(name) == "on")
