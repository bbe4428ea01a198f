"""Whether each GPU can reach each other one over NVLink."""

import pynvml

from gpuward.sources.nvidia.queries import optional


def statuses_among(indexes: list[int]) -> dict[int, dict[int, int]]:
    """NVML's status for each ordered pair that it answers for. It blocks if either GPU hangs.

    An error counts against neither GPU, since it does not say which one caused it.
    """
    found = {index: optional(pynvml.nvmlDeviceGetHandleByIndex, index) for index in indexes}
    handles = {index: handle for index, handle in found.items() if handle}
    over_nvlink = pynvml.NVML_P2P_CAPS_INDEX_NVLINK
    statuses: dict[int, dict[int, int]] = {index: {} for index in handles}
    for index, handle in handles.items():
        for peer in sorted(handles.keys() - {index}):
            status = optional(pynvml.nvmlDeviceGetP2PStatus, handle, handles[peer], over_nvlink)
            if status is not None:
                statuses[index][peer] = status
    return statuses
