"""Runs `gpuward loadtest` on the devices that nothing uses, and shows what each part found."""

import json
import subprocess
import tempfile
from pathlib import Path

from tests.support.agent import GPUWARD, RunningAgent, clean_environment

SECONDS = 60


def check(assignments, seconds=SECONDS):
    """Prints a report, and returns the problems. A device that is in use is left alone."""
    print(f"== The load test, for {seconds:g} s")
    with tempfile.TemporaryDirectory() as folder:
        settings = [f"state_dir={folder}", "host.kernel_log=none", *assignments]
        agent = RunningAgent(Path(folder, "log"), settings)
        try:
            agent.wait_until_ready()
            command = [*GPUWARD, "loadtest", "--json", "--duration", f"{seconds * 1000:.0f}ms"]
            for setting in ("http.listen=127.0.0.1:0", *settings):
                command += ["--set", setting]
            result = subprocess.run(
                command, capture_output=True, text=True, env=clean_environment()
            )
        finally:
            agent.stop()
    if not result.stdout:
        problems = [f"the load test did not run: {result.stderr}"]
    else:
        devices = json.loads(result.stdout)["devices"]
        problems = [problem for device in devices for problem in _show(device)]
    print(*problems or ["No load test failed."], sep="\n")
    return problems


def _show(device):
    outcome = f"{device['name']}: {device['result']} {device['detail']}".strip()
    print(outcome)
    for part in device["parts"]:
        unit = "GB/s" if part.get("bytes_covered") else "Gop/s"
        words = [
            f"{part['speed'] / 1e9:12.2f} {unit}" if part.get("speed") else "",
            f"{part['bytes_covered'] / 2**20:.0f} MiB" if part.get("bytes_covered") else "",
            f"{part['sms_covered']} of {device['sms']} SMs" if part.get("sms_covered") else "",
            *(part.get(key) for key in ("peer", "skipped", "evidence")),
        ]
        print(f"  {part['name']:12}", ", ".join(filter(None, words)))
    if device["result"] != "passed" and not device["hindrance"]:
        yield outcome
