"""The Workloads dashboard: who holds the devices, how they use them, and what slows them."""

from grafana_foundation_sdk.builders.dashboard import Dashboard
from grafana_foundation_sdk.models import units

from alerts.fragments import DEVICE, HOLDER
from dashboards.board import Section, board, variable
from dashboards.panels import graph, number
from dashboards.tables import Column, listing

_CHOSEN = '{workload_namespace=~"$namespace", vendor=~"$vendor"}'
_NAMESPACE = "workload_namespace, vendor"
_POD = "workload_namespace, workload_pod, node, vendor"
_ON_DEVICE = f"{_POD}, gpu"
_LEGEND = "{{workload_namespace}} {{vendor}}"
_MOST_PODS = 200


def _namespaces(name: str) -> str:
    return f"gpuward:namespace:{name}{_CHOSEN}"


def _holders(name: str) -> str:
    return f"gpuward:holder:{name}{_CHOSEN}"


def _hours_of(series: str) -> str:
    """The series summed over the dashboard's time range, in hours: watts give watt-hours."""
    return f"sum_over_time({series}[$__range:$__interval]) * $__interval_ms / 3600000"


def _by_namespace(series: str) -> str:
    return f"sum by ({_NAMESPACE}) ({series})"


def _of_largest_pods(series: str) -> str:
    largest = f"topk({_MOST_PODS}, sum by ({_POD}) ({_holders('held_devices')}))"
    return f"({series}) and {largest}"


_USE = f"{_namespaces('busy_devices')} / ({_namespaces('measured_devices')} > 0)"


def _overview() -> Section:
    return Section(
        "Who holds the devices, and are they using them?",
        [
            number(
                "Devices held",
                "The mean of 5 minutes. A shared device counts once, and a slice as its part.",
                f"sum({_namespaces('held_devices')})",
                width=6,
            ),
            number(
                "Use of what is held",
                "Counts only devices whose use can be measured, so not MIG before Hopper.",
                f"sum({_namespaces('busy_devices')}) "
                f"/ (sum({_namespaces('measured_devices')}) > 0)",
                unit=units.PercentUnit,
                width=6,
            ),
            number(
                "Held but idle",
                "Devices whose holder has used under 1% of its share for 5 minutes.",
                f"sum({_namespaces('idle_devices')})",
                alarm="orange",
                width=6,
            ),
            number(
                "Energy",
                "The workloads' part of the devices' energy, over the time range.",
                f"sum({_hours_of(_namespaces('power_watts'))})",
                unit=units.WattHour,
                width=6,
            ),
            listing(
                "Namespaces",
                "Held, use and idle are of the last 5 minutes; hours and energy of the time range.",
                _NAMESPACE,
                [
                    Column("Held", _by_namespace(_namespaces("held_devices"))),
                    Column("Use", _by_namespace(_USE), units.PercentUnit),
                    Column("Idle", _by_namespace(_namespaces("idle_devices"))),
                    Column("Device hours", _by_namespace(_hours_of(_namespaces("held_devices")))),
                    Column(
                        "Energy",
                        _by_namespace(_hours_of(_namespaces("power_watts"))),
                        units.WattHour,
                    ),
                ],
                sort="-Held",
            ),
            listing(
                "Idle holders",
                f"Up to {_MOST_PODS} pods that use under 1% of what they hold.",
                _POD,
                [
                    Column(
                        "Idle devices",
                        f"topk({_MOST_PODS}, sum by ({_POD}) ({_holders('idle_devices')}))",
                    )
                ],
                sort="-Idle devices",
            ),
        ],
    )


def _trouble() -> Section:
    lagging = f'topk by ({DEVICE}) (1, gpuward_straggler{{vendor=~"$vendor"}})'
    faulty = f'topk by ({DEVICE}) (1, gpuward:fault{{gpu!=""}})'
    return Section(
        "Is it the job, or the hardware?",
        [
            listing(
                "Stragglers",
                "Devices that are slower or hotter than others under the same load on their node.",
                f"{_ON_DEVICE}, reason",
                [
                    Column(
                        None,
                        f"{_holders('info')} * on ({DEVICE}) group_left (reason) {lagging} "
                        f"or ({lagging} unless on ({DEVICE}) gpuward:holder:info)",
                    )
                ],
                width=24,
                height=6,
            ),
            listing(
                "Pods on a faulty device",
                "The hardware's fault. One reason is shown for each device; its node has them all.",
                f"{_ON_DEVICE}, reason, drill",
                [
                    Column(
                        None,
                        f"{_holders('info')} * on ({DEVICE}) group_left (reason, drill) {faulty}",
                    )
                ],
            ),
            listing(
                "Pods that held a device at an application's Xid",
                "The job's fault, or that of a pod it shared the device with. Over the time range.",
                _ON_DEVICE,
                [Column(None, f"last_over_time({_holders('application_xid')}[$__range])")],
            ),
        ],
    )


def _trends() -> Section:
    return Section(
        "How has it changed?",
        [
            graph(
                "Devices held over time",
                "The devices that each namespace holds.",
                units.Short,
                {_LEGEND: _namespaces("held_devices")},
                stacked=True,
            ),
            graph(
                "Use over time",
                "How much of what it holds each namespace uses.",
                units.PercentUnit,
                {_LEGEND: _USE},
            ),
            graph(
                "Power over time",
                "Each namespace's part of the devices' power.",
                units.Watt,
                {_LEGEND: _namespaces("power_watts")},
                stacked=True,
            ),
        ],
    )


def _pods() -> Section:
    def total(series: str) -> str:
        return f"sum by ({_POD}) ({series})"

    def over_containers(series: str) -> str:
        return total(f"max by ({HOLDER}, workload_container) ({series})")

    held, busy = _holders("held_devices"), _holders("busy_devices")
    use = f"{total(busy)} / ({total(f'{held} and {busy}')} > 0)"
    memory = over_containers(f"gpuward_workload_memory_used_bytes{_CHOSEN}")
    joules = total(f"increase(gpuward_workload_energy_joules_total{_CHOSEN}[$__range])")
    return Section(
        "Which pods? (reads every pod's series: choose a namespace for a long range)",
        [
            listing(
                "Largest pods",
                f"The {_MOST_PODS} that hold the most, over the last 5 minutes.",
                _POD,
                [
                    Column("Held", _of_largest_pods(total(held))),
                    Column("Use", _of_largest_pods(use), units.PercentUnit),
                    Column("Memory", _of_largest_pods(memory), units.BytesIEC),
                    Column("Power", _of_largest_pods(total(_holders("power_watts"))), units.Watt),
                ],
                width=14,
                height=12,
                sort="-Held",
            ),
            listing(
                "Energy by pod",
                f"The {_MOST_PODS} that used the most in the time range, ended ones included.",
                _POD,
                [Column("Energy", f"topk({_MOST_PODS}, {joules}) / 3600", units.WattHour)],
                width=10,
                height=12,
                sort="-Energy",
            ),
        ],
        collapsed=True,
    )


def dashboard() -> Dashboard:
    namespaces = "label_values(gpuward:namespace:held_devices, workload_namespace)"
    return board(
        "Workloads",
        "Use and energy by namespace and pod, held but idle devices, and stragglers.",
        [_overview(), _trouble(), _trends(), _pods()],
        [
            variable("namespace", "Namespace", namespaces, many=True),
            variable("vendor", "Vendor", "label_values(gpuward:fleet:devices, vendor)", many=True),
        ],
    )
