"""`make hardware`: check the agent against this machine's real devices."""

import argparse
import sys

from tests.hardware import load_test
from tests.hardware.check import check, find_libraries

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--nvidia", metavar="PATH", help="this NVML, and no search")
parser.add_argument("--hygon", metavar="PATH", help="this ROCm SMI, and no search")
parser.add_argument("--load", action="store_true", help="also run work on GPU 0; needs PyTorch")
parser.add_argument(
    "--load-test", type=float, default=load_test.SECONDS, metavar="SECONDS", help="0 leaves it out"
)
options = vars(parser.parse_args())
with_load, seconds = options.pop("load"), options.pop("load_test")
named = {vendor: path for vendor, path in options.items() if path}
libraries, reasons = (named, "") if named else find_libraries()
if not libraries:
    print(f"Skipped, since this machine has no GPU or DCU: {reasons}")
problems = [
    problem
    for vendor, path in libraries.items()
    for problem in check(vendor, path, with_load=with_load)
]
if libraries and seconds:
    settings = [f"nvidia.library={libraries.get('nvidia', 'none')}"]
    settings += [f"dcu.library={libraries.get('hygon', 'none')}"]
    problems += load_test.check(settings, seconds)
sys.exit(1 if problems else 0)
