"""Stands in for a job: makes a short driver call every few milliseconds, and prints their times.

Usage: python -m tests.benchmarks.workload LIBRARY SECONDS
"""

import ctypes
import json
import sys
import time

CALL, PAUSE = "nvmlDeviceGetMinorNumber", 0.004


def main(library, seconds):
    nvml, handle, answer = ctypes.CDLL(library), ctypes.c_void_p(), ctypes.c_uint()
    assert nvml.nvmlInit_v2() == nvml.nvmlDeviceGetHandleByIndex_v2(0, ctypes.byref(handle)) == 0
    call, times, end = nvml[CALL], [], time.monotonic() + float(seconds)
    while (began := time.monotonic()) < end:
        assert call(handle, ctypes.byref(answer)) == 0
        times.append(time.monotonic() - began)
        time.sleep(PAUSE)
    print(json.dumps(times))


if __name__ == "__main__":
    main(*sys.argv[1:])
