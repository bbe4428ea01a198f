"""What is learnt of an RDMA port from its readings: its best rate, its outages and its errors."""

from msgspec.structs import replace

from gpuward.model.host import rise_of
from gpuward.model.rdma import KnownPort, LinkState, PortReading

HOUR, MINUTE = 3600.0, 60.0
OUTAGES_THAT_FLAP = 3
# An outage shows in the state and in the counter within this time of each other, if at all.
PAIRING_SECONDS = 120.0


def learn(known: KnownPort, reading: PortReading, now: float) -> tuple[KnownPort, int]:
    """The port with this reading taken in, and how many new outages that has shown."""
    if known.port.guid and reading.port.guid not in ("", known.port.guid):
        known = KnownPort(reading.port, was_up_last_boot=known.was_up_last_boot)  # A new NIC.
    if reading.state is LinkState.DISABLED:
        return KnownPort(reading.port, known.best_rate), 0
    known, outages = _count_outages(known, reading, now)
    known = replace(_count_symbol_errors(known, reading, now), port=reading.port)
    if reading.state is None:
        return known, outages
    is_up = reading.state is LinkState.ACTIVE
    return replace(
        known,
        is_up=is_up,
        has_been_up=known.has_been_up or is_up,
        best_rate=max(known.best_rate, reading.rate or 0),
        broken="" if is_up and not known.is_up else known.broken,
    ), outages


def _count_outages(known: KnownPort, reading: PortReading, now: float) -> tuple[KnownPort, int]:
    """The state misses a short outage, and the counter can stick. The larger count holds."""
    is_recent = known.outage_seen is not None and now - known.outage_seen < PAIRING_SECONDS
    balance = known.outage_balance if is_recent else 0
    in_state = int(known.is_up and reading.state not in (None, LinkState.ACTIVE))
    in_counter = rise_of(known.outage_count, reading.outages) if known.has_been_up else 0
    seen, counted = max(balance, 0) + in_state, max(-balance, 0) + in_counter
    # With no counter to wait for, the next outage in the state must not pair with an old one.
    left_over = seen - counted if reading.outages is not None else max(seen - counted, 0)
    # After a gap it starts afresh: an interface that a pod had meanwhile has counted each move.
    known = replace(known, outage_count=reading.outages)
    if in_state or in_counter:
        known = replace(known, outage_balance=left_over, outage_seen=now)
    return known, max(seen, counted) - abs(balance)


def with_outages(known: KnownPort, count: int, now: float) -> KnownPort:
    times = (*known.outages, *[now] * min(count, OUTAGES_THAT_FLAP))
    return replace(known, outages=times[-OUTAGES_THAT_FLAP:])


def outages_in_the_hour(known: KnownPort, now: float) -> int:
    return sum(now - began < HOUR for began in known.outages)


def _count_symbol_errors(known: KnownPort, reading: PortReading, now: float) -> KnownPort:
    errors = rise_of(known.symbol_count, reading.symbol_errors)
    known = replace(known, symbol_count=reading.symbol_errors)
    # A link that goes down or trains makes errors that say nothing of its cable.
    if not (errors and known.is_up and reading.state is LinkState.ACTIVE):
        return known
    minutes = [minute for minute in known.symbol_errors if now - minute[0] < HOUR]
    if minutes and now - minutes[-1][0] < MINUTE:
        began, earlier = minutes.pop()
        return replace(known, symbol_errors=(*minutes, (began, earlier + errors)))
    return replace(known, symbol_errors=(*minutes, (now, errors)))
