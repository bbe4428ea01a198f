"""The examples in docs/contributing.md, applied to a copy of the package and run."""

import json
import re
import shutil
import subprocess

from tests.support.tools import ROOT, eventually

LIBACME = """
int acme_count(void) { return 2; }
int acme_serial(int index) { return 70 + index; }
int acme_watts(int index) { return 100 + index; }
"""


def apply_examples(package):
    """Returns how many files they add, and how many lines they add to existing Python files."""
    files = lines = 0
    manual = (ROOT / "docs/contributing.md").read_text("utf-8")
    for where, text in re.findall(r"```\w+\n# ([^\n]*)\n(.*?)```", manual, re.DOTALL):
        path = package / re.search(r"[\w/]+\.(?:py|toml)", where)[0]
        if where.startswith("New file"):
            assert not path.exists()
            path.write_text(text)
            files += 1
            continue
        if anchor := where.partition("after: ")[2]:
            path.write_text(path.read_text().replace(f"{anchor}\n", f"{anchor}\n{text}"))
        else:
            path.write_text(f"{path.read_text()}\n{text}")
        lines += text.count("\n") if path.suffix == ".py" else 0
    return files, lines


def test_a_source_a_check_an_output_and_a_vendor(node, start_agent, tmp_path):
    package = shutil.copytree(ROOT / "agent/gpuward", tmp_path / "copy/gpuward")
    assert apply_examples(package) == (4, 4)
    library = tmp_path / "host/usr/lib/libacme.so"
    library.parent.mkdir(parents=True)
    compiler = ["cc", "-shared", "-fPIC", "-x", "c", "-", "-o", library]
    subprocess.run(compiler, input=LIBACME, text=True, check=True)
    gpu = node.add("a100", 1).devices[0]
    port = tmp_path / "sys/class/net/ib0"
    port.mkdir(parents=True)
    (port / "operstate").write_text("up\n")
    agent = start_agent(
        f"host.root={tmp_path}/host",
        f"host.sysfs={tmp_path}/sys",
        f"state_dir={tmp_path}/state",
        env={"PYTHONPATH": str(package.parent)},
    )
    page = agent.until(lambda page: page.health() == ["healthy"] * 3)
    assert page.values("power_watts", vendor="acme") == [100, 101]

    (port / "operstate").write_text("down\n")
    gpu.temperature = 105
    page = agent.until(lambda page: len(page.faults()) == 2)
    assert page.select("fault_active", reason="port-down", component="ib0")
    assert page.select("fault_active", reason="too-hot", vendor="nvidia")
    (port / "operstate").write_text("up\n")
    gpu.temperature = 60
    agent.until(lambda page: not page.faults())

    def cleared():
        lines = (tmp_path / "state/events.jsonl").read_text().split("\n")[:-1]
        events = [json.loads(line) for line in lines]
        return {one["data"]["reason"] for one in events if one["type"].endswith("fault.cleared")}

    eventually(lambda: cleared() == {"port-down", "too-hot"})
