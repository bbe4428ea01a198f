"""Works out which cards a pod may have been given, where no kubelet says."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from gpuward.cluster.repair.interface import Pod
from gpuward.daemon.repair.holders import Process
from gpuward.health.repair import Holder
from gpuward.model.devices import Device


class Placer:
    """Takes a pod that asks for a card to hold every card, until open files show otherwise.

    It may open its card at any moment, in the middle of a reset too. What the files have shown is
    remembered, or the eviction of a card's owner would make its idle neighbours suspects again.
    """

    def __init__(self) -> None:
        # Subjects, by the pod's UID.
        self._opened: dict[str, set[str]] = {}
        self._of_others: dict[str, set[str]] = {}

    def holders(
        self, processes: Sequence[Process], pods: Sequence[Pod], cards: Sequence[Device]
    ) -> Iterator[Holder]:
        """A DaemonSet's pod is left out, since no wait or eviction would ever remove it."""
        askers = [pod for pod in pods if pod.may_use_any_card]
        opened = defaultdict(set, self._opened)
        for process in processes:
            opened[process.pod_uid] |= process.subjects - process.shared
        self._opened = {pod.uid: opened[pod.uid] for pod in askers}
        self._of_others = {pod.uid: self._of_others.get(pod.uid, set()) for pod in askers}
        # A privileged pod can open more cards than it asked for, so its files prove no ownership.
        owners = [pod for pod in askers if len(opened[pod.uid]) <= pod.devices_asked]
        for pod in (pod for pod in askers if not pod.is_daemon):
            own, of_others = opened[pod.uid], self._of_others[pod.uid]
            are_shared = pod.devices_offered > len(cards)  # As by time slicing or MIG.
            if not are_shared:
                of_others.update(*(opened[one.uid] for one in owners if one is not pod))
            is_placed = len(own) >= (1 if are_shared else max(pod.devices_asked, 1))
            for card in cards:
                if card.key in own or not (is_placed or card.key in of_others):
                    yield Holder(card.key, pod=str(pod))
