"""Builds the Cython modules and the C libraries. All else is in pyproject.toml."""

import os
from pathlib import Path

from Cython.Build import cythonize
from setuptools import Extension, setup


def files(*patterns: str) -> list[str]:
    return sorted(str(path) for pattern in patterns for path in Path().glob(pattern))


HEADERS = files("ext/**/*.h", "ext/**/*.pxd", "agent/gpuward/sim/state.h")
# These flags come after $CFLAGS, so they are left out if that sets an optimisation level.
OPTIMIZED = [] if "-O" in os.environ.get("CFLAGS", "") else ["-O2", "-g0"]

fast_path = [
    Extension(
        f"gpuward._fast.{Path(source).stem}",
        [source],
        include_dirs=["ext/include"],
        depends=HEADERS,
        extra_compile_args=[*OPTIMIZED, "-Wall"],
    )
    for source in files("ext/gpuward/_fast/*.pyx")
]

# Plain shared libraries, never imported: they are built as extensions to get into the wheel.
PLAIN = {
    "sources.load_test.libkernels": ["kernels/*.c"],
    "sim.libcuda": ["sim/cuda.c", "sim/compute.c", "sim/sim.c", "kernels/*.c"],
    "sim.libhip": ["sim/hip.c", "sim/compute.c", "sim/sim.c"],
    **{
        f"sim.lib{name}": [f"sim/{name}*.c", "sim/sim.c"]
        for name in ("nvml", "rsmi_v2", "rsmi_v7", "hydmi")
    },
}
plain = [
    Extension(
        f"gpuward.{name}",
        files(*(f"ext/{source}" for source in sources)),
        include_dirs=["ext/include", "ext/kernels", "agent/gpuward/sim"],
        depends=HEADERS,
        libraries=["dl", "m", "pthread"],
        extra_compile_args=[*OPTIMIZED, "-Wall", "-Wextra", "-Wconversion", "-ffp-contract=off"],
        extra_link_args=["-Wl,-Bsymbolic"],
    )
    for name, sources in PLAIN.items()
]

setup(ext_modules=cythonize(fast_path, include_path=["ext"], build_dir="build") + plain)
