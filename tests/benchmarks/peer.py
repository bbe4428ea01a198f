"""gpuward's cost beside that of nvitop-exporter and of an earlier commit, at the same time."""

import statistics
import time
from collections import Counter

from gpuward.sim.driver import Driver
from tests.benchmarks.exporters import EARLIER, OURS, PEER, contenders, exporters_of
from tests.benchmarks.measuring import (
    AS_PROMETHEUS,
    PACED_WARM_UP,
    SCRAPE_INTERVAL,
    WARM_UP,
    WINDOW,
    cpu_over,
    cpu_while_scraped,
    scraped,
)
from tests.support.agent import Scrape

TURNS, COSTLIEST = 5, 4
LONG_WINDOW = 2 * WINDOW


def _assert_that_all_read_their_gpus(started):
    for name, (exporter, driver) in started.items():
        metric = "gpu_power_usage_W" if name == PEER else "power_watts"
        watts = Scrape.of(exporter.port).values(metric)
        assert [value > 0 for value in watts] == [True] * len(driver.devices), name


def _usage(driver):
    """The calls so far, and the seconds that each kind has cost."""
    return sum(device.calls for device in driver.devices), Counter(driver.meters.seconds_charged())


def _driver_figures(name, before, after, cpu):
    calls, charged = (after[0] - before[0]) / LONG_WINDOW, after[1] - before[1]
    in_driver = 1000 * charged.total() / LONG_WINDOW
    share = f"{in_driver:.2f} ms/s, {in_driver / cpu.total:.0%} of its CPU"
    yield f"{name}: in the driver", f"{share}; {calls:.0f} calls a second"
    for call, seconds in charged.most_common(COSTLIEST):
        what = f"field {call}" if isinstance(call, int) else call
        yield f"  {what}", f"{1000 * seconds / LONG_WINDOW:.2f} ms/s"


def with_real_costs(folder):
    with contenders(folder, (OURS, EARLIER, PEER), prepare=Driver.charge_real_costs) as started:
        with scraped(exporters_of(started), SCRAPE_INTERVAL, AS_PROMETHEUS):
            time.sleep(PACED_WARM_UP)
            before = {name: _usage(one.driver) for name, one in started.items()}
            cpu = dict(zip(started, cpu_over(LONG_WINDOW, exporters_of(started)), strict=True))
            after = {name: _usage(one.driver) for name, one in started.items()}
        yield f"8 H100 with a real one's call costs, a scrape every {SCRAPE_INTERVAL} s", ""
        for name, (exporter, _) in started.items():
            yield name, exporter.footprint(cpu[name])
            yield from _driver_figures(name, before[name], after[name], cpu[name])
        _assert_that_all_read_their_gpus(started)
    ours = cpu.pop(OURS)
    for name, theirs in cpu.items():
        yield f"CPU of {name} against {OURS}'s", f"{theirs.total / ours.total:.1f} x"


def with_no_costs(folder):
    with contenders(folder / "h100", (OURS, PEER)) as h100:
        with contenders(folder / "a100", (OURS, PEER), profile="a100") as a100:
            yield from _cpu_of_pairs({"H100": h100, "A100": a100})
        yield f"Scrapes (wrk, one connection), median of {TURNS}", _rates(*exporters_of(h100))


def _cpu_of_pairs(pairs):
    exporters = [one for started in pairs.values() for one in exporters_of(started)]
    for what, headers, warm_up in (("scrape", {}, WARM_UP), ("gzipped scrape", AS_PROMETHEUS, 2)):
        measured = cpu_while_scraped(exporters, warm_up=warm_up, headers=headers)
        for model, ours, theirs in zip(pairs, measured[::2], measured[1::2], strict=True):
            figures = f"{ours} against {theirs}: {theirs.total / ours.total:.1f} x"
            yield f"8 {model}, no call costs: CPU with a {what} a second", figures
    for model, started in pairs.items():
        _assert_that_all_read_their_gpus(started)
        for name, (exporter, _) in started.items():
            yield f"8 {model}: {name}", f"{exporter.page()}; {exporter.size()}"


def _rates(ours, theirs):
    """In turns, since a shared core's speed can halve from one minute to the next."""
    turns = [(ours.scrapes_a_second(), theirs.scrapes_a_second()) for _ in range(TURNS)]
    us, them = map(statistics.median, zip(*turns, strict=True))
    ratios = sorted(one / other for one, other in turns)
    spread = f"{ratios[0]:.0f} to {ratios[-1]:.0f}"
    return f"{us:.0f} against {them:.0f} /s: {us / them:.1f} x ({spread})"


def unscraped(folder):
    with contenders(folder, (OURS, EARLIER), prepare=Driver.charge_real_costs) as started:
        time.sleep(WARM_UP)
        for name, cpu in zip(started, cpu_over(LONG_WINDOW, exporters_of(started)), strict=True):
            yield f"8 H100, real call costs, nobody scrapes: {name}", str(cpu)
        _assert_that_all_read_their_gpus(started)
