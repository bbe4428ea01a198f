"""gpuward's cost beside that of nvitop-exporter and of an earlier commit, at the same time."""

import statistics
import time
from collections import Counter
from itertools import product

from gpuward.sim.driver import Driver
from tests.benchmarks.exporters import (
    EARLIER,
    OURS,
    PEER,
    Contender,
    contenders,
    exporters_of,
    moving_node,
    running,
)
from tests.benchmarks.measuring import (
    AS_PROMETHEUS,
    PACED_WARM_UP,
    SCRAPE_INTERVAL,
    WARM_UP,
    WINDOW,
    Exporter,
    costs_over,
    costs_while_scraped,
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


def _costs_by_name(started):
    return dict(zip(started, costs_over(LONG_WINDOW, exporters_of(started)), strict=True))


def _usage(driver):
    """The calls so far, and the seconds that each kind has cost."""
    return sum(device.calls for device in driver.devices), Counter(driver.meters.seconds_charged())


def _driver_figures(name, before, after, cost):
    calls, charged = (after[0] - before[0]) / LONG_WINDOW, after[1] - before[1]
    in_driver = 1000 * charged.total() / LONG_WINDOW
    share = f"{in_driver:.2f} ms/s, {in_driver / cost.cpu:.0%} of its CPU"
    yield f"{name}: in the driver", f"{share}; {calls:.0f} calls a second"
    for call, seconds in charged.most_common(COSTLIEST):
        what = f"field {call}" if isinstance(call, int) else call
        yield f"  {what}", f"{1000 * seconds / LONG_WINDOW:.2f} ms/s"


def with_real_costs(folder):
    with contenders(folder, (OURS, EARLIER, PEER), prepare=Driver.charge_real_costs) as started:
        with scraped(exporters_of(started), SCRAPE_INTERVAL, AS_PROMETHEUS):
            time.sleep(PACED_WARM_UP)
            before = {name: _usage(one.driver) for name, one in started.items()}
            costs = _costs_by_name(started)
            after = {name: _usage(one.driver) for name, one in started.items()}
        yield f"8 H100 with a real one's call costs, a scrape every {SCRAPE_INTERVAL} s", ""
        for name, (exporter, _) in started.items():
            yield name, exporter.footprint(costs[name])
            yield from _driver_figures(name, before[name], after[name], costs[name])
        _assert_that_all_read_their_gpus(started)
    ours = costs.pop(OURS)
    for name, theirs in costs.items():
        yield f"CPU of {name} against {OURS}'s", f"{theirs.cpu / ours.cpu:.1f} x"


def with_no_costs(folder):
    with contenders(folder / "h100", (OURS, PEER)) as h100:
        with contenders(folder / "a100", (OURS, PEER), profile="a100") as a100:
            yield from _costs_of_pairs({"H100": h100, "A100": a100})
        yield f"Scrapes (wrk, one connection), median of {TURNS}", _rates(*exporters_of(h100))


def _costs_of_pairs(pairs):
    exporters = [one for started in pairs.values() for one in exporters_of(started)]
    plain = costs_while_scraped(exporters)
    gzipped = costs_while_scraped(exporters, warm_up=2, headers=AS_PROMETHEUS)
    names = product(pairs, (OURS, PEER))
    for (model, name), exporter, cost in zip(names, exporters, plain, strict=True):
        yield f"8 {model}, no call costs, a scrape a second: {name}", exporter.footprint(cost)
    for scrapes, costs in (("plain", plain), ("gzipped", gzipped)):
        for model, ours, theirs in zip(pairs, costs[::2], costs[1::2], strict=True):
            figures = f"{ours.cpu:.2f} against {theirs.cpu:.2f} ms/s: {theirs.cpu / ours.cpu:.1f} x"
            yield f"8 {model}: CPU with {scrapes} scrapes", figures
    for started in pairs.values():
        _assert_that_all_read_their_gpus(started)


def _rates(ours, theirs):
    """In turns, since a shared core's speed can halve from one minute to the next."""
    turns = [(ours.scrapes_a_second(), theirs.scrapes_a_second()) for _ in range(TURNS)]
    us, them = map(statistics.median, zip(*turns, strict=True))
    ratios = sorted(one / other for one, other in turns)
    spread = f"{ratios[0]:.0f} to {ratios[-1]:.0f}"
    return f"{us:.0f} against {them:.0f} /s: {us / them:.1f} x ({spread})"


def unscraped(folder):
    node, driver = moving_node(folder / "rails")
    driver.charge_real_costs()
    node.add_rails(driver)
    node.host.add_memory()
    with (
        contenders(folder, (OURS, EARLIER), prepare=Driver.charge_real_costs) as started,
        running(node) as agent,
    ):
        started[f"{OURS}, 8 NICs"] = Contender(Exporter.of(agent), driver)
        time.sleep(WARM_UP)
        for name, cost in _costs_by_name(started).items():
            yield f"8 H100, real call costs, nobody scrapes: {name}", cost.cpu_text
        _assert_that_all_read_their_gpus(started)
