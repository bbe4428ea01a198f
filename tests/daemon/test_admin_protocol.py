"""The tool and the running agent may be of two releases, so the socket's JSON must not change."""

import json
import socket

import msgspec

from gpuward.daemon.admin import protocol
from gpuward.model.validation import Stage, ValidationStatus
from tests.support.tools import eventually

FROM_THE_FIRST_RELEASE = {
    "body": '{"events":[],"recordings":[]}\n',
    "validation": {
        "stage": "failed",
        "check": "faults",
        "detail": "xid-79 on 0000:3b:00",
        "passed": [],
        "boot_id": "boot",
        "drivers": {"nvidia": "580.65.06"},
    },
    "faults": [],
    "error": None,
    "exit_status": 0,
}


def test_the_tool_reads_the_first_releases_reply():
    reply = msgspec.json.decode(json.dumps(FROM_THE_FIRST_RELEASE), type=protocol.Reply)
    assert json.loads(reply.body) == {"events": [], "recordings": []}
    assert reply.validation == ValidationStatus(Stage.FAILED, "faults", "xid-79 on 0000:3b:00")


def test_the_agent_replies_as_the_first_releases_tool_expects(node, start_agent):
    def ask(command):
        with (
            socket.socket(socket.AF_UNIX) as channel,
            protocol.socket_address(node.folder / "state") as address,
        ):
            channel.settimeout(protocol.TIMEOUT)
            channel.connect(address)
            channel.sendall(json.dumps(command).encode() + b"\n")
            with channel.makefile("rb") as reply:
                return json.load(reply)

    node.add("a100", 1)
    start_agent()
    assert json.loads(ask({"type": "Get", "path": "/api/v1/status"})["body"])["node"] == "test-node"
    assert ask({"type": "Resume"})["body"] == ""
    eventually(lambda: ask({"type": "Validate"})["validation"]["stage"] == "passed")
