"""Unmapping a library's code, which must change nothing but the memory in use."""

import subprocess
import sys

PROGRAM = r"""
import hashlib, re
from gpuward.util import memory

def resident():
    smaps = open("/proc/self/smaps").read()
    return sum(map(int, re.findall(r"/_hashlib.*\n(?:[A-Z].*\n)*?Rss: +(\d+)", smaps)))

def is_unmapped_after_use():
    assert hashlib.sha256(b"x").hexdigest() == digest
    before = resident()
    memory.give_back()
    return resident() < before

digest = hashlib.sha256(b"x").hexdigest()
assert is_unmapped_after_use()
assert not is_unmapped_after_use()  # Nothing has been imported since.
import colorsys
assert is_unmapped_after_use()
memory.mark_as_seldom_used("_hashlib")
memory.mark_as_seldom_used("libcrypto")
memory.mark_as_seldom_used("no-such-library")
assert is_unmapped_after_use()
assert is_unmapped_after_use()
"""


def test_code_that_was_unmapped_takes_less_memory_and_still_runs():
    ran = subprocess.run([sys.executable, "-c", PROGRAM], capture_output=True, text=True)
    assert (ran.returncode, ran.stderr) == (0, "")
