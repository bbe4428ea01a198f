"""`fleet events`, against a real API server."""

import json
import time

import pytest
from click.testing import CliRunner

from gpuward.cli import tool
from gpuward.cluster import names
from gpuward.cluster.node_events import MOST_WAITING, NodeEvents, kind_for, reason_for
from gpuward.cluster.taint_first import TaintFirst
from gpuward.model.events import EventType, cloud_event
from gpuward.util.errors import InputError
from tests.support import fleet
from tests.support.commands import CONTROLS, HOSTILE, Running, prose
from tests.support.tools import eventually


@pytest.fixture
def events(cluster):
    def run(*words):
        line = ["fleet", "events", "--kubeconfig", str(cluster.kubeconfig), *words]
        result = CliRunner().invoke(tool.gpuward, line, catch_exceptions=False)
        assert result.exit_code == 0
        assert not set(CONTROLS) & set(result.stdout)
        return json.loads(result.stdout) if "--json" in words else result.stdout

    return run


def test_a_real_agents_events_come_in_its_own_order(node, cluster, name, join, events):
    node.add("h100", 1)
    agent = join()
    node.xid(0, 79)

    def written():
        found = events("--node", name, "--json")["events"]
        return found if "quarantine.applied" in [event["type"] for event in found] else None

    found = eventually(written, "the taint's event")
    own = agent.json("/api/v1/events")["events"][: len(found)]
    assert [(one["id"], f"io.gpuward.{one['type']}") for one in found] == [
        (one["id"], one["type"]) for one in own
    ]
    cluster.request("DELETE", names.node_path(name))
    (line,) = (line for line in events("--node", name).splitlines() if "fault.raised" in line)
    assert line.split()[2:6] == [name, "fault.raised", "Fault", "xid-79"]


def test_notices_cannot_drown_a_fault_and_the_filters(cluster, name, events):
    other = f"{name}-other"
    cluster.create_node(other, labels={"test": name})
    cluster.label(name, {"test": name, "part": name})

    def write(node, kind, ago, message="", **changes):
        event = fleet.node_event(node, kind, time.time() - ago, message)
        cluster.create(names.EVENTS_PATH, event | changes)

    for number in range(30):
        write(other, "notice", 100 - number, f"crash-{number}.")
    write(name, "fault.raised", 3000, HOSTILE)
    write(name, "fault.cleared", 10, source={"component": "kubelet"})
    write(name, "warp.engaged", -7300)
    ours = ("-l", f"test={name}")
    text = events(*ours)
    rows = [line.split() for line in text.partition("\n\n")[0].splitlines()[1:]]
    assert rows[0][1:4] == ["50m", name, "fault.raised"]
    assert [row[-1] for row in rows[1:-1]] == [f"crash-{number}." for number in range(20, 30)]
    assert rows[-1][1:] == ["in", "2h", name, "warp.engaged"]
    assert f"Left out 20 older of type notice, from 1 node, most from {other} (20)" in prose(text)
    assert "keeps Events for 1 hour" in prose(text)
    assert "The oldest that it still has came" in prose(text)
    assert events(*ours, "--all").count("crash-") == 30

    def types(*words):
        return [event["type"] for event in events("--json", *words)["events"]]

    assert types(*ours) == ["fault.raised", *["notice"] * 30, "warp.engaged"]
    assert types("-l", f"part={name}") == ["fault.raised", "warp.engaged"]
    assert types("--node", name, "--since", "30m") == ["warp.engaged"]
    assert types("--node", name, "--node", other, "--until", "30m") == ["fault.raised"]
    assert types(*ours, "--type", "fault") == ["fault.raised"]
    assert events(*ours, "--type", "silence").startswith("No events.")

    command = Running("fleet", "events", "--kubeconfig", cluster.kubeconfig, *ours, columns=80)
    command.finish()
    assert "\\x1b]0;owned" in command.text
    assert "\x1b]0;owned" not in command.text


@pytest.mark.parametrize(
    ("words", "error"),
    [
        ("--node mistyped", "there is no Node mistyped"),
        ("--node a,reason=b", "cannot be the name of a Node"),
        ("-l a=(", "HTTP 400"),
        ("-l pool=mistyped", "no Node has the labels"),
        ("--type faults", "the types are fault.raised"),
        ("--since soon", "write a time"),
        ("--since 1h --until 2h", "later than"),
    ],
)
def test_a_mistake_does_not_pass_for_a_quiet_fleet(events, words, error):
    with pytest.raises(InputError, match=error):
        events(*words.split())


def test_every_type_is_read_back_from_its_reason():
    assert [kind_for(reason_for(kind)) for kind in EventType] == list(EventType)


def test_notices_push_no_fault_out_of_an_agents_queue():
    queue = NodeEvents(TaintFirst())
    kinds = [EventType.RAISED, *[EventType.NOTICE] * MOST_WAITING, EventType.CLEARED]
    for number, kind in enumerate(kinds):
        queue.add(cloud_event(kind, "", {}, event_id=str(number), node="a", wall=0))
    assert [int(event.id) for event in queue._waiting] == [0, *range(3, len(kinds))]
    assert queue.dropped == 2
