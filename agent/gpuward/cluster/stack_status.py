"""The state of the node's GPU stack, as problems and as metrics. No I/O."""

from collections.abc import Iterator, Mapping

from gpuward.cluster import capacity, gpu_operator, names, survey, taint_keys, taints
from gpuward.cluster.api_types import ApiError, Json
from gpuward.cluster.gpu_stack import StackPart
from gpuward.health.node_state import NodeState
from gpuward.model import metrics
from gpuward.model.metrics import Measurement
from gpuward.model.problems import Problem, ProblemCode
from gpuward.model.quarantine import QuarantineState, Role
from gpuward.model.validation import Stage
from gpuward.model.vendors import Vendor


class StackStatus:
    """A describer of the stack, which knows the taints that this agent would add."""

    def __init__(self, keys: Mapping[Role, str], effect: str) -> None:
        self._keys = keys
        self._unhealthy_taint = {"key": keys[Role.UNHEALTHY], "effect": effect}

    def problems(
        self, node: Json, stack: survey.Stack | None, listing_error: ApiError | None
    ) -> Iterator[Problem]:
        if kept_out := survey.kept_out(node, self._keys, stack):
            listed = ", ".join(daemon_set.name for daemon_set in kept_out)
            text = (
                f"Our own taint keeps {listed} off this node, so validation does not wait for the "
                "GPU Operator or for capacity. Let those pods tolerate our taints"
            )
            yield Problem("kubernetes", ProblemCode.DAEMON_SET_KEPT_OUT, text)
        for name, tolerates in self._driver_tolerations(stack).items():
            if not tolerates:
                text = (
                    f"The driver's DaemonSet {name} does not tolerate "
                    f"{self._unhealthy_taint['key']}. While any node has that taint, the GPU "
                    "Operator upgrades the driver on no node, and a driver pod that is deleted "
                    "there does not come back. docs/install.md has the toleration to add"
                )
                yield Problem("kubernetes", ProblemCode.DRIVER_UPGRADE_AT_RISK, text)
        # `NodeSync` already reports an error that affects every request.
        if listing_error and not listing_error.affects_every_request:
            text = f"Cannot list DaemonSets, to see what validation can wait for: {listing_error}"
            yield Problem("kubernetes", ProblemCode.API_FAILING, text)

    def measurements(
        self,
        node: Json | None,
        stack: survey.Stack | None,
        ready_since: dict[str, float],
        state: NodeState | None,
    ) -> Iterator[Measurement]:
        if state and state.validation.stage is not Stage.PASSED:
            validation, taint = state.validation, self._taint_awaiting_validation(node, state)
            labels = {"check": validation.check, "what": validation.awaited, "taint": taint}
            yield metrics.VALIDATION_AWAITED, labels, 1
        yield from _operator_series(names.labels_of(node) if node else {}, ready_since)
        for name, tolerates in self._driver_tolerations(stack).items():
            yield metrics.DRIVER_TOLERATES, {"daemon_set": name}, tolerates
        if node:
            for vendor in Vendor:
                for resource, count in capacity.resources_of(node, vendor).items():
                    yield metrics.NODE_CAPACITY, {"resource": resource}, count

    def _driver_tolerations(self, stack: survey.Stack | None) -> dict[str, bool]:
        """For each of the driver's DaemonSets, whether its pod could start on a failed node."""
        if stack is None:
            return {}
        is_soft = self._unhealthy_taint["effect"] == "PreferNoSchedule"
        return {
            str(daemon_set): is_soft or daemon_set.tolerates(self._unhealthy_taint)
            for daemon_set in stack.members
            if daemon_set.part is StackPart.DRIVER
        }

    def _taint_awaiting_validation(self, node: Json | None, state: NodeState) -> str:
        """The role of the taint that stays on until validation passes, or "" if there is none."""
        quarantine = state.quarantine
        if quarantine and quarantine.standing is QuarantineState.APPLIED and not quarantine.dry_run:
            return Role.UNHEALTHY
        if node and taint_keys.is_unvalidated(node, self._keys):
            return Role.UNVALIDATED
        if node and taints.in_maintenance(node) and not state.health.verdict.maintenance:
            return "maintenance"
        return ""


def _operator_series(
    labels: dict[str, str], ready_since: dict[str, float]
) -> Iterator[Measurement]:
    enabled = gpu_operator.enabled_components(labels)
    if not (enabled or ready_since):  # There is no sign of the Operator.
        return
    for component in gpu_operator.OPERANDS:
        which = {"component": component}
        yield metrics.OPERATOR_READY, which, component in ready_since
        if labels:
            yield metrics.OPERATOR_ENABLED, which, component in enabled
        if component in ready_since:
            yield metrics.OPERATOR_READY_TIME, which, ready_since[component]
