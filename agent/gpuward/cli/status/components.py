"""The RDMA ports and the site's rules in `gpuward status`."""

from collections.abc import Iterator

from rich.text import Text

from gpuward.cli import layout
from gpuward.cli.layout import cell
from gpuward.model.descriptions import device_names, standing_of
from gpuward.model.faults import Health
from gpuward.model.rdma import rate_text
from gpuward.model.status import NodeStatus, PortStatus


def port_lines(status: NodeStatus) -> list[Text]:
    titles = ("PORT", "HEALTH", "STATE", "RATE", "LINK", "SAME SWITCH")
    rows = [list(_cells(port, status)) for port in status.ports]
    return layout.table(titles, rows, right_aligned=["RATE"])


def _cells(port: PortStatus, status: NodeStatus) -> Iterator[Text]:
    yield cell(port.name)
    health = layout.state(port.health) if port.health else cell("not judged", "dim")
    yield health.append(" (silenced)") if port.subject in status.silenced_subjects else health
    yield cell(port.state or "-")
    rate = port.rate_bytes_per_second
    yield cell("-" if rate is None else rate_text(rate))
    yield cell(port.link_layer or "-")
    yield cell(device_names(port.accelerators, status.devices) or "-")


def rule_rows(status: NodeStatus) -> Iterator[tuple[str, str]]:
    """One row for the rules that fare alike, the worst first. Only the first has a label."""
    alike: dict[tuple[str, str], list[str]] = {}
    for rule in sorted(status.rules, key=lambda rule: -list(Health).index(rule.health)):
        alike.setdefault((standing_of(rule, status), rule.detail), []).append(rule.reason)
    for position, ((word, detail), reasons) in enumerate(alike.items()):
        why = f" ({detail})" if detail else ""
        yield "" if position else "Rules", f"{word}: {', '.join(reasons)}{why}"
