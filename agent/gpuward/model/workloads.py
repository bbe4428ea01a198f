"""Who uses a device."""

from math import nan

from msgspec import Struct

from gpuward.model.vendors import Vendor


class Workload(Struct, frozen=True, order=True):
    """One container of a pod."""

    namespace: str
    pod: str
    container: str

    @property
    def pod_name(self) -> str:
        """As in `team/train-0`."""
        return f"{self.namespace}/{self.pod}"

    @property
    def labels(self) -> dict[str, str]:
        return {
            "workload_namespace": self.namespace,
            "workload_pod": self.pod,
            "workload_container": self.container,
        }


class Tenancy(Struct, frozen=True):
    """The workloads that hold each `Device.key`, and the one that each process belongs to."""

    holders: dict[str, tuple[Workload, ...]] = {}
    owners: dict[int, Workload] = {}  # By process id.
    # False until the kubelet has first been asked, and while one that was there does not answer.
    known: bool = True
    unplaced: frozenset[Vendor] = frozenset()  # Those with an allocation that fits no known device.
    asked_at: float | None = None  # Monotonic, just before the kubelet was asked. None without one.
    # The GPU instances that are held, of each device that is held only in parts.
    parts: dict[str, frozenset[int | None]] = {}


class Holding(Struct, frozen=True):
    """One workload's hold on a `Device.key`, or on a GPU instance or vDCU of it."""

    workload: Workload
    key: str
    part: int | None  # The GPU instance or vDCU.
    id: str  # What the kubelet calls the device.
    claim: str = ""  # With DRA: the claim's name, its driver and its pool.
    driver: str = ""
    pool: str = ""
    pod_uid: str = ""
    pod_labels: dict[str, str] = {}
    memory: float = nan  # NaN is unknown.
    utilization: float = nan
