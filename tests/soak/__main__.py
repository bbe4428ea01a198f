"""`make soak`: days of cycles in a quarter of an hour, through every kind of trouble."""

import argparse
import shutil
import tempfile
from pathlib import Path

from tests.soak.cases import CASES
from tests.soak.run import soak

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--seed", type=int, default=1)
parser.add_argument("--interval", default="2ms")
parser.add_argument("--minutes", type=float, default=17)
parser.add_argument("--rounds", type=int, default=len(CASES))
parser.add_argument("--at-once", type=int, default=3, help="troubles in a round")
folder = Path(tempfile.mkdtemp(prefix="gpuward-soak-"))
print(f"If it fails, the agent's logs stay in {folder}", flush=True)
for figure, value in soak(folder, **vars(parser.parse_args())):
    print(f"{figure}: {value}", flush=True)
shutil.rmtree(folder)
print("Nothing was lost, no taint was wrong or stranded, and nothing grew.")
