"""Who uses a device."""

from msgspec import Struct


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
    """The workloads that hold each `Device.key`, and the one that each process belongs to."""

    holders: dict[str, tuple[Workload, ...]] = {}
    owners: dict[int, Workload] = {}
