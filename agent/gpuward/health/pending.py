"""Which way a fault's own check is heading, before `debounce` has raised or cleared it."""

from collections.abc import Iterator

from gpuward.health.state import HealthState, Track
from gpuward.model.faults import Fault


def is_coming_back(state: HealthState, fault: Fault) -> bool:
    """It has been cleared, but its check still finds it, and will raise it again in time."""
    return any(track.bad for track in _tracks_of(state, fault))


def is_recovering(state: HealthState, fault: Fault) -> bool:
    """It is active, but its check finds all well, and will clear it in time."""
    return any(not track.bad for track in _tracks_of(state, fault))


def _tracks_of(state: HealthState, fault: Fault) -> Iterator[Track]:
    all_tracks = (state.tracks, *(source.tracks for source in state.sources.values()))
    return (tracks[fault.key] for tracks in all_tracks if fault.key in tracks)
