"""A fault on something that is no accelerator is shown by that thing's name, in every command."""

import json

import pytest

from tests.cli.test_report import report
from tests.support import fleet
from tests.support.commands import on_node, web_server
from tests.support.host import Host


# The second id looks like a card's, so its faults are filed under another subject.
@pytest.mark.parametrize(
    ("name", "subject"), [("mlx5_0:1", "mlx5_0:1"), ("port-1", "rdma-port@port-1")]
)
def test_status_doctor_and_report(node, start_agent, name, subject):
    host = Host(node)
    gpu_address = host.install("t4", 1).address(0)
    agent = start_agent()
    agent.until(lambda page: page.health() == ["healthy"])
    status = agent.json("/api/v1/status")
    agent.stop()
    # It shares the GPU's PCI address, and is still not taken for the GPU.
    port = {"kind": "rdma-port", "id": name, "vendor": "Mellanox", "slot": gpu_address}
    fault = fleet.fault("port-down", subject=subject, component=port, summary="The port is down")
    answers = {
        "/api/v1/status": status | {"health": "failed", "faults": [fault]},
        "/api/v1/events": {"events": [], "recordings": []},
    }
    with web_server(lambda path: (200, json.dumps(answers[path]).encode())) as address:
        listen = f"http.listen={address}"
        shown = on_node(node, "status", also=[listen]).stdout
        files, _ = report(host, also=[listen])
        found = host.examine(listen)

    for text in (shown, files["summary.txt"]):
        incident = " ".join(text.partition("FAILED")[2].partition("Quarantine")[0].split())
        assert incident.startswith(f"port-down on {name}: The port is down")
        assert f"Component rdma-port, Mellanox, {gpu_address}" in incident
        assert not [word for word in ("gpu", "card") if word in incident.lower()]
    found.has_only("faults", "problem", f"port-down on {name}: The port is down.")
    assert f"port-down on {name}:" in files["doctor.txt"]
