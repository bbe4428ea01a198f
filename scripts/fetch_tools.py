"""Put the real programs that tests and benchmarks run into .tools/. Needs no conda and no root."""

import asyncio
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import rattler

TOOLS = Path(__file__).resolve().parent.parent / ".tools"
CONDA_PACKAGES = [
    "kubernetes-server 1.34.*",
    "kubernetes-client 1.34.*",
    "etcd",
    "prometheus",
    "openssl",
    "wrk",
]
# conda-forge's Prometheus comes without promtool.
DEBIAN_PACKAGES = ["prometheus", "librocm-smi64-1", "librocm-smi-dev", "rocm-smi"]


async def fetch_conda_packages() -> None:
    with tempfile.TemporaryDirectory(dir=TOOLS) as cache:
        records = await rattler.solve(
            ["conda-forge"],
            CONDA_PACKAGES,
            gateway=rattler.Gateway(cache_dir=Path(cache, "index")),
            virtual_packages=rattler.VirtualPackage.detect(),
        )
        await rattler.install(
            records, TOOLS / "conda", cache_dir=Path(cache, "packages"), show_progress=False
        )


def fetch_debian_packages() -> None:
    """With package lists of our own, so that the system's need not be fresh or writable."""
    with tempfile.TemporaryDirectory(dir=TOOLS) as work:
        Path(work, "lists/partial").mkdir(parents=True)
        apt = ["apt-get", "-qq", "-o", f"Dir::State::Lists={work}/lists"]
        apt += ["-o", f"Dir::Cache={work}", "-o", "APT::Sandbox::User=root"]
        # One unreachable third-party source fails the update, though Debian's lists arrived.
        subprocess.run([*apt, "update"], check=False)
        subprocess.run([*apt, "download", *DEBIAN_PACKAGES], cwd=work, check=True)
        for package in Path(work).glob("*.deb"):
            subprocess.run(["dpkg", "-x", package, TOOLS / "debian"], check=True)


def main() -> None:
    TOOLS.mkdir(exist_ok=True)
    print(f"Fetching test servers into {TOOLS}")
    asyncio.run(fetch_conda_packages())
    try:
        if shutil.which("apt-get") is None:
            raise FileNotFoundError("this system has no apt-get")
        fetch_debian_packages()
    except (OSError, subprocess.CalledProcessError) as error:
        print(
            f"Tests that need Debian's ROCm SMI or promtool will be skipped: {error}",
            file=sys.stderr,
        )


if __name__ == "__main__":
    main()
