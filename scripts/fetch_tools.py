"""Put the real programs that tests and benchmarks run into .tools/. Needs no conda and no root."""

import asyncio
import contextlib
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import rattler

TOOLS = Path(__file__).resolve().parent.parent / ".tools"
CONDA_PACKAGES = [
    "kubernetes-server 1.34.*",
    "kubernetes-client 1.34.*",
    "kubernetes-helm",
    "etcd",
    "mosquitto",
    "otel-tui",
    "tmux",
    "prometheus",
    "openssl",
    "wrk",
]
# conda-forge's Prometheus comes without promtool.
DEBIAN_PACKAGES = [
    "prometheus",
    "prometheus-alertmanager",
    "librocm-smi64-1",
    "librocm-smi-dev",
    "rocm-smi",
]
BROWSER_PACKAGES = ["chromium-headless-shell", "chromium-common", "fonts-dejavu-core"]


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


class Apt:
    """Runs apt-get with its own package lists, so the system's need not be fresh or writable."""

    def __init__(self, work: Path) -> None:
        self._work = work
        (work / "lists/partial").mkdir(parents=True)
        self._command = ["apt-get", "-qq", "-o", f"Dir::State::Lists={work}/lists"]
        self._command += ["-o", f"Dir::Cache={work}", "-o", "APT::Sandbox::User=root"]
        # One unreachable third-party source fails the update, though Debian's lists arrived.
        subprocess.run([*self._command, "update"], check=False)

    def missing_dependencies(self, packages: list[str]) -> list[str]:
        """The packages that installing these would add to this machine."""
        pretend = [*self._command, "install", "--simulate", "--no-install-recommends", *packages]
        return re.findall(r"^Inst (\S+)", subprocess.check_output(pretend, text=True), re.MULTILINE)

    def unpack(self, packages: list[str], target: Path) -> None:
        subprocess.run([*self._command, "download", *packages], cwd=self._work, check=True)
        for package in self._work.glob("*.deb"):
            subprocess.run(["dpkg", "-x", package, target], check=True)
            package.unlink()


def fetch_browser(apt: Apt) -> None:
    """It gets a folder of its own, because all its libraries go on its LD_LIBRARY_PATH."""
    apt.unpack(
        sorted({*BROWSER_PACKAGES, *apt.missing_dependencies(BROWSER_PACKAGES)}), TOOLS / "browser"
    )


@contextlib.contextmanager
def optional(what: str) -> Iterator[None]:
    """Turn a failure to fetch something into a warning."""
    try:
        yield
    except (OSError, subprocess.CalledProcessError) as error:
        print(f"Tests that need {what} will be skipped: {error}", file=sys.stderr)


def main() -> None:
    TOOLS.mkdir(exist_ok=True)
    print(f"Fetching test servers into {TOOLS}")
    asyncio.run(fetch_conda_packages())
    with optional("Debian's packages"), tempfile.TemporaryDirectory(dir=TOOLS) as work:
        apt = Apt(Path(work))
        apt.unpack(DEBIAN_PACKAGES, TOOLS / "debian")
        with optional("Chromium"):
            fetch_browser(apt)


if __name__ == "__main__":
    main()
