"""Unmapping a library's code, which must change nothing but the memory in use."""

import subprocess
import sys

PROGRAM = r"""
import hashlib, re
from gpuward.util import memory

def resident():
    smaps = open("/proc/self/smaps").read()
    return sum(map(int, re.findall(r"/_hashlib.*\n(?:[A-Z].*\n)*?Rss: +(\d+)", smaps)))

digest, before = hashlib.sha256(b"x").hexdigest(), resident()
memory.mark_as_seldom_used("_hashlib")
memory.mark_as_seldom_used("libcrypto")
memory.mark_as_seldom_used("no-such-library")
memory.give_back()
assert resident() < before
assert hashlib.sha256(b"x").hexdigest() == digest
"""


def test_code_that_was_unmapped_takes_less_memory_and_still_runs():
    ran = subprocess.run([sys.executable, "-c", PROGRAM], capture_output=True, text=True)
    assert (ran.returncode, ran.stderr) == (0, "")
