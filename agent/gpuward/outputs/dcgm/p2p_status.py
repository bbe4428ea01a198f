"""DCGM_EXP_P2P_STATUS: NVML's peer-to-peer statuses, in dcgm-exporter's words."""

from gpuward.model.readings import Sample

_NAMES = {
    0: "OK",
    1: "ChipsetNotSupported",
    2: "GPUNotSupported",
    3: "TopologyNotSupported",
    4: "DisabledByRegKey",
    5: "NotSupported",
}


def p2p_status(
    sample: Sample, gpus: list[Sample], now: float
) -> list[tuple[dict[str, str], float]]:
    """A series for each peer, while both GPUs answer and the status is fresh."""
    if not sample.up or sample.peers is None or now > sample.peers.until:
        return []
    answering = {gpu.device.index for gpu in gpus if gpu.up}
    return [
        ({"peer_gpu": str(peer), "link_status": _NAMES.get(status, "Unknown")}, status)
        for peer, status in sample.peers.statuses.items()
        if peer in answering
    ]
