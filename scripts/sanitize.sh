#!/usr/bin/env bash
# Runs the tests of the C and Cython code on a build with AddressSanitizer and UBSan.
set -euo pipefail
cd "$(dirname "$0")/.."
work=$PWD/build/sanitized
checks="-fsanitize=address,undefined -fno-sanitize-recover=all"

CFLAGS="$checks -O1 -g1 -fno-omit-frame-pointer" LDFLAGS=$checks \
    .venv/bin/python setup.py --quiet build --build-lib "$work/lib" --build-temp "$work/objects"
rm -rf "$work/reports"
mkdir "$work/reports"

# The agent survives a sampler's crash, so reports go to files, and any file fails the run.
# Leaks are ignored as CPython frees little at exit, and SIGSEGV as the simulator raises it on purpose.
export ASAN_OPTIONS="log_path=$work/reports/asan:detect_leaks=0:handle_segv=0:handle_abort=0"
export UBSAN_OPTIONS="log_path=$work/reports/ubsan:print_stacktrace=1"
status=0
(
    LD_PRELOAD=$("${CC:-cc}" -print-file-name=libasan.so)
    export LD_PRELOAD PYTHONMALLOC=malloc PYTHONPATH=$work/lib
    .venv/bin/python -c 'import sys, gpuward._fast.engine as e; sys.exit("sanitized" not in e.__file__)'
    .venv/bin/pytest -n 2 "$@"
) || status=$?
if [ -n "$(ls "$work/reports")" ]; then
    cat "$work"/reports/*
    exit 1
fi
exit $status
