"""`make hardware`: check the agent against this machine's real devices."""

import argparse
import sys

from tests.hardware.check import check, find_libraries

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--nvidia", metavar="PATH", help="this NVML, and no search")
parser.add_argument("--hygon", metavar="PATH", help="this ROCm SMI, and no search")
named = {vendor: path for vendor, path in vars(parser.parse_args()).items() if path}
libraries, reasons = (named, "") if named else find_libraries()
if not libraries:
    print(f"Skipped, since this machine has no GPU or DCU: {reasons}")
problems = [problem for vendor, path in libraries.items() for problem in check(vendor, path)]
sys.exit(1 if problems else 0)
