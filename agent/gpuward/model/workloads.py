"""Who uses a device."""

from math import nan

from msgspec import Struct

from gpuward.model.vendors import Vendor


class Workload(Struct, frozen=True, order=True):
    namespace: str
    pod: str
    container: str

    @property
    def labels(self) -> dict[str, str]:
        return {
            "workload_namespace": self.namespace,
            "workload_pod": self.pod,
            "workload_container": self.container,
        }


class Tenancy(Struct, frozen=True):
    """The workloads that hold each `Device.key`, and the one that each process belongs to.

    `known` is False until the kubelet has first been asked, and while one that is or was there
    does not answer. `unplaced` are the vendors with an allocation that fits no known device.
    `asked_at` is the monotonic time just before the kubelet was asked, and None with no kubelet.
    """

    holders: dict[str, tuple[Workload, ...]] = {}
    owners: dict[int, Workload] = {}
    known: bool = True
    unplaced: frozenset[Vendor] = frozenset()
    asked_at: float | None = None


class Holding(Struct, frozen=True):
    """One workload's hold on a `Device.key`, or on a GPU instance or vDCU of it.

    `id` is what the kubelet calls it. `driver` and `pool` are a claim's. NaN is unknown.
    """

    workload: Workload
    key: str
    part: int | None
    id: str
    claim: str = ""
    driver: str = ""
    pool: str = ""
    pod_uid: str = ""
    pod_labels: dict[str, str] = {}
    memory: float = nan
    utilization: float = nan
