"""Tells a fault on a component, such as a network port, from one on an accelerator."""

from collections.abc import Iterable

from gpuward.model.components import Component
from gpuward.model.faults import Fault


def component_of(subject: str, faults: Iterable[Fault]) -> Component | None:
    """The component that `subject` stands for, or None if it is an accelerator or the node."""
    return next((fault.component for fault in faults if fault.subject == subject), None)
