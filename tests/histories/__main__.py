"""`make histories`."""

import argparse
import gc
import multiprocessing
import os
import sys
import time

from tests.histories.run import failure_of

parser = argparse.ArgumentParser(description="Hold the verdicts against generated histories.")
parser.add_argument("--count", type=int, default=20_000)
parser.add_argument("--seed", type=int, default=0, help="the first history's")
parser.add_argument("--most-failures", type=int, default=5, help="stop after this many")
parser.add_argument("--jobs", type=int, default=os.cpu_count(), help="how many processes play")
options = parser.parse_args()

gc.freeze()  # The collector need not look through the modules again and again.
gc.set_threshold(100_000)
began, played, failures = time.monotonic(), 0, 0
with multiprocessing.Pool(options.jobs) as pool:
    for failure in pool.imap(failure_of, range(options.seed, options.seed + options.count), 5):
        played += 1
        if failure:
            failures += 1
            print(failure, end="\n\n", flush=True)
            if failures == options.most_failures:
                break
print(f"{played} histories, {failures} wrong, in {time.monotonic() - began:.0f} s")
sys.exit(failures > 0)
