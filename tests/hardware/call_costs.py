"""Runs the first device's plan a few times, and prints what each of its steps took, as JSON."""

import json
import os
import statistics
import sys
import threading
import time
from pathlib import Path

from gpuward._fast.snapshot import Snapshot, new_memory
from gpuward.model.metrics import EXTRA_READINGS, SLOTS
from gpuward.model.vendors import Vendor
from gpuward.sources.dcu.library import locate
from gpuward.sources.sampler.device_task import make_sampler
from gpuward.sources.sampler.protocol import Job, Library
from gpuward.sources.vendors import open_backend

ROUNDS = 7

EXTRAS = frozenset(metric.name for metric in EXTRA_READINGS)


def name_of(step):
    if not step.slots:
        return type(step).__name__
    metric, labels = SLOTS[step.slots[0]]
    more = f" and {len(step.slots) - 1} more" if len(step.slots) > 1 else ""
    return f"{type(step).__name__}: {' '.join((metric.name, *labels))}{more}"


def main(vendor, path):
    library = locate(path, "auto", Path("/"))[0] if vendor is Vendor.HYGON else Library(path, True)
    backend = open_backend(Job(vendor, library, interval=1, extras=EXTRAS))
    card = backend.card(0)
    plan = card.plan(card.find_parts(card.identify()))
    sampler = make_sampler(Snapshot(new_memory(), 1, len(SLOTS)), 0, 0.2, os.pipe()[0])
    threading.Thread(target=sampler.serve_blocking_steps, daemon=True).start()
    times = [set() for _ in plan]
    for _ in range(ROUNDS):
        sampler.set_plan(plan, 1)  # Makes every step due.
        sampler.run(0.5)
        time.sleep(0.15)
        for seen, step in zip(times, plan, strict=True):
            seen.update({step.took} - {0})
    sampler.end_side_thread()
    rows = [
        (name_of(step), step.period or 1, statistics.median(seen), max(seen))
        for seen, step in zip(times, plan, strict=True)
        if seen
    ]
    print(json.dumps(rows), flush=True)
    backend.close()
    os._exit(0)


if __name__ == "__main__":
    main(Vendor(sys.argv[1]), sys.argv[2])
