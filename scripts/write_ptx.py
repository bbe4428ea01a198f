"""Compile ext/kernels/ to the PTX that ships in the package.

It needs clang 19 or newer, as $CLANG or on the path, and nothing of CUDA. `--check` needs no
clang: it says whether the PTX was written from the present C.
"""

import hashlib
import os
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
SOURCES = ROOT / "ext/kernels"
PACKAGE = ROOT / "agent/gpuward/sources/load_test"
# Each module has the oldest PTX that knows its instructions, since a driver refuses any newer.
PTX_VERSIONS = {"sm_60": 60, "sm_75": 65, "sm_80": 70, "sm_89": 84}
FLAGS = "--target=nvptx64-nvidia-cuda -O2 -ffp-contract=off -ffreestanding -fno-ident -Wall -Werror"


def flags(module: str) -> list[str]:
    return [*FLAGS.split(), f"-march={module}", f"--cuda-feature=+ptx{PTX_VERSIONS[module]}"]


def first_line(module: str, code: str) -> str:
    """It has a digest of the C, the flags and the code, so a change to any of them shows."""
    sources = [SOURCES / f"{module}.c", *sorted(SOURCES.glob("*.h"))]
    texts = [*(source.read_text() for source in sources), *flags(module), code]
    digest = hashlib.sha256("\0".join(texts).encode()).hexdigest()[:16]
    return f"// Written by scripts/write_ptx.py from ext/kernels/{module}.c. Digest: {digest}"


def is_stale(module: str) -> bool:
    line, _, code = (PACKAGE / f"{module}.ptx").read_text().partition("\n")
    return line != first_line(module, code)


def main() -> None:
    if sys.argv[1:] == ["--check"]:
        if stale := [module for module in PTX_VERSIONS if is_stale(module)]:
            sys.exit(f"The PTX of {', '.join(stale)} is out of date: run scripts/write_ptx.py")
        return
    clang = os.environ.get("CLANG") or shutil.which("clang-19") or shutil.which("clang")
    if not clang:
        sys.exit("clang was not found: install Debian's clang-19, or set CLANG")
    for module in PTX_VERSIONS:
        command = [clang, *flags(module), "-S", "-o", "-", f"{module}.c"]
        code = subprocess.check_output(command, cwd=SOURCES, text=True)
        (PACKAGE / f"{module}.ptx").write_text(f"{first_line(module, code)}\n{code}")


if __name__ == "__main__":
    main()
