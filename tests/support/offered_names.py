"""Every name that the product offers, as lines such as `flag clear --device`.

Most are read from the outside: two agents run on a simulated node, with a cluster, a broker and a
collector, and are led through each kind of event. To add what is new to the released list:

    python -m tests.support.offered_names
"""

import contextlib
import json
import tempfile
import time
from pathlib import Path

import click
import yaml

from gpuward.cli.tool import gpuward as root_command
from gpuward.outputs.dcgm.fields import BY_NAME as DCGM_FIELDS
from gpuward.sim.node import SimulatedNode
from gpuward.sim.profiles import PROFILES
from tests.support.agent import GPUWARD, RunningAgent, gpuward, request
from tests.support.broker import Broker
from tests.support.cluster import CONTAINERS, LEASES, RULES, start_cluster
from tests.support.collector import Collector, attributes_of
from tests.support.commands import context_of
from tests.support.kubelet import devices, message, pod, serving
from tests.support.tools import ROOT, free_ports

RELEASED = ROOT / "tests/released_names.txt"
NODE = "test-node"
UNVALIDATED, OVERRIDE = "gpuward.io/unvalidated", "gpuward.io/override"
ROUTES = ("/", "/metrics", "/health", "/healthz", "/readyz", "/api/v1/status", "/api/v1/events")
# The keys of these members are data, not names.
MAPPINGS = ("readings", "given", "lost")
EVERY_OVERRIDE = (
    "health.overrides={xid-63: {severity: notice, action: none, scope: node, blame: hardware, "
    "meaning: x, clears: reboot, raise_after: 1s, clear_after: 1s}}"
)
COUNTERS = """\
DCGM_FI_DEV_GPU_TEMP, gauge
DCGM_EXP_XID_ERRORS_COUNT, gauge
DCGM_EXP_CLOCK_EVENTS_COUNT, gauge
"""


def released():
    return {line for line in RELEASED.read_text().splitlines() if not line.startswith("#")}


def members(value, path=""):
    """The path of each member of a JSON value, as in `faults[].reason`."""
    if isinstance(value, list):
        for item in value:
            yield from members(item, f"{path}[]")
    elif isinstance(value, dict):
        for key, item in value.items():
            yield (inner := f"{path}.{key}" if path else key)
            if key not in MAPPINGS:
                yield from members(item, inner)


def under(prefix, names):
    return {prefix, *(f"{prefix} {name}" for name in names)}


def printed(*words):
    """A refused command prints no JSON, and so its names go missing."""
    return json.loads(gpuward(*words, "--json").stdout or "null")


def of_command(command, *arguments):
    return under(f"json {command}", members(printed(*command.split(), *arguments)))


def of_command_line(context):
    name = context.command_path.removeprefix("gpuward ")
    yield f"command {name}"
    for option in context.command.get_params(context):
        if isinstance(option, click.Option):
            yield from (f"flag {name} {flag}" for flag in (*option.opts, *option.secondary_opts))
            if option.envvar:
                yield f"variable {name} {option.envvar}"
    for word, command in getattr(context.command, "commands", {}).items():
        yield from of_command_line(click.Context(command, context, word))


def of_chart(schema, path=""):
    for key, inner in schema.get("properties", {}).items():
        if inner is not False:  # The schema's way to refuse a key.
            yield f"chart {path}{key}"
            yield from of_chart(inner, f"{path}{key}.")
    if "items" in schema:
        yield from of_chart(schema["items"], f"{path[:-1]}[].")


def without_an_agent():
    yield from of_command_line(context_of(root_command, info_name="gpuward"))
    yield from of_chart(json.loads((ROOT / "deploy/helm/gpuward/values.schema.json").read_text()))
    yield from (f"dcgm-field {name}" for name in DCGM_FIELDS)
    for file in (ROOT / "alerts/rules").glob("*.yaml"):
        for group in yaml.safe_load(file.read_text())["groups"]:
            for rule in group["rules"]:
                kind = "alert" if "alert" in rule else "record"
                yield from under(f"{kind} {rule[kind]}", rule.get("labels", ()))
    for path in members(printed("config", "show", "--set", EVERY_OVERRIDE)):
        yield f"setting {path.replace('xid-63', 'REASON')}"
    faults = printed("explain")
    yield from (f"reason {fault.get('reason')}" for fault in faults or ())
    yield from under("json explain", members(faults))
    yield from of_command("explain xid-79")


def of_page(port):
    """Not with the client library's parser, which would rename counters."""
    for line in request(port, "/metrics")[2].decode().splitlines():
        if line and not line.startswith("#"):
            name, _, rest = line.partition("{")
            labels = [part.rpartition(",")[2] for part in rest.split('="')[:-1]]
            if name.startswith("DCGM_"):  # These share their labels.
                yield f"dcgm-series {name}"
                yield from (f"dcgm-label {label}" for label in labels)
            else:
                kind = "metric" if name.startswith("gpuward_") else "dcu-series"
                yield from under(f"{kind} {name}", labels)


def of_routes(agent):
    def answer(route, query=""):
        status, _, body = agent.request(route + query)
        return json.loads(body) if status == 200 else {}

    yield from (f"route {route}" for route in ROUTES if agent.request(route)[0] == 200)
    yield from under("json /api/v1/status", members(answer("/api/v1/status", "?trends=1")))
    history = answer("/api/v1/events")
    for event in history.get("events", ()):
        yield from under(f"event {event.get('type')}", members(event.pop("data", {}), "data"))
    yield from under("json /api/v1/events", members(history))
    for event_id in history.get("recordings", ())[:1]:
        if recording := answer("/api/v1/recording", f"?event={event_id}"):
            yield "route /api/v1/recording"
            yield from under("json /api/v1/recording", members(recording))


def of_sinks(broker, collector):
    yield from (f"mqtt {one.topic.replace(NODE, 'NODE')}" for one in broker.messages)
    for state in broker.payloads("/state"):
        yield from under("mqtt gpuward/NODE/state", members(state))
    for point in collector.points():
        yield from under(f"otlp {point.name}", point.attributes)
    yield from (f"otlp-resource {key}" for key in collector.resource if "telemetry." not in key)
    yield from (f"otlp-log {key}" for one in collector.records for key in attributes_of(one))


def of_cluster(cluster):
    node = cluster.node(NODE)
    things = {"node": [node], "lease": cluster.items(LEASES(NODE)), "rule": cluster.items(RULES)}
    for kind, found in things.items():
        for about in (thing["metadata"] for thing in found):
            for part in ("label", "annotation"):
                keys = set(about.get(f"{part}s", ())) - {OVERRIDE}
                yield from (f"kubernetes {kind} {part} {key}" for key in keys)
    for rule in things["rule"]:
        yield f"kubernetes rule taint {rule['spec']['taint']['key']}"
    faults = json.loads(node["metadata"].get("annotations", {}).get("gpuward.io/faults", "[]"))
    yield from under("json gpuward.io/faults", members(faults))
    taints = {taint["key"] for taint in node["spec"].get("taints", ())}
    # The admin's two keys are offered if the agent acts on them: by lifting, and by withholding.
    yield from (f"kubernetes node taint {key}" for key in taints ^ {UNVALIDATED})
    for condition in node["status"]["conditions"]:
        if condition["type"] != "Ready":
            yield from under(
                f"kubernetes node condition {condition['type']}", [condition["reason"]]
            )
        if condition["reason"] == "QuarantineWithheld":
            yield f"kubernetes node annotation {OVERRIDE}"
    for event in cluster.items("/api/v1/namespaces/default/events"):
        if event["source"].get("component") == "gpuward":
            yield f"kubernetes event {event['reason']}"


def furnish(node, cluster):
    """Give the node every reading and every kind of holder. Returns the kubelet's answers."""
    nvidia, hygon = node.add("h100", 5), node.add("k100-vdcu", 1)
    first, shared, older, straggler, sliced = nvidia.devices
    first.fan, first.fabric_health, first.links[4].asleep, first.vgpu_licence = 50, 1, 1, 1
    older.retired_corrected = older.retired_uncorrected = older.retired_pending = 0
    older.link_version = 3
    straggler.core_clock, straggler.throttle_reasons = 1100, 0x4
    nvidia.slice(4, PROFILES["h100-mig"].parts[:1])
    sliced.mig_mode, sliced.processes[0].instance = 1, sliced.parts[0].id
    for folder, file in (("validations", "driver-ready"), ("jobs", "0")):
        (node.folder / folder).mkdir()
        (node.folder / folder / file).write_text("1")
    (node.folder / "counters.csv").write_text(COUNTERS)

    cluster.create("/api/v1/namespaces", {"metadata": {"name": NODE}})
    cluster.create_node(NODE, [{"key": UNVALIDATED, "effect": "NoSchedule"}], gpus=5)
    set_capacity(cluster, {"hygon.com/dcu": "1"})
    offers = {f"gpu-{n}": {"uuid": gpu.uuid.decode()} for n, gpu in enumerate(nvidia.devices)}
    offers["mig"] = {"uuid": sliced.parts[0].uuid.decode(), "parentUUID": sliced.uuid.decode()}
    cluster.offer(NODE, offers)
    spec = {"nodeName": NODE, "containers": CONTAINERS}
    cluster.create("/api/v1/namespaces/default/pods", {"metadata": {"name": "a"}, "spec": spec})
    claimed = message((2, "gpu.nvidia.com"), (3, NODE), (4, "mig"))
    held = message(
        pod("a", devices("nvidia.com/gpu", first.uuid.decode(), "GPU-of-no-device")),
        pod("b", devices("nvidia.com/gpu", f"{shared.uuid.decode()}::1")),
        pod("c", (5, message((2, "claim"), (3, "default"), (4, claimed)))),
        pod("d", devices("hygon.com/dcu", hygon.address(0), "vdev1")),
    )
    return {"List": held}


def set_capacity(cluster, resources):
    patch = {"status": {"capacity": resources}}
    path = f"/api/v1/nodes/{NODE}/status"
    assert cluster.request("PATCH", path, patch, "application/merge-patch+json")[0] == 200


def offered(expected=None):
    """Each step waits for its share of the `expected` names, or with None for a few seconds."""
    found = set(without_an_agent())
    with contextlib.ExitStack() as stack:
        enter = stack.enter_context
        # A socket's path must be short.
        folder = Path(enter(tempfile.TemporaryDirectory(dir="/tmp")))
        node, cluster = SimulatedNode(folder / "node"), enter(start_cluster())
        broker, collector = enter(Broker(folder / "broker")), enter(Collector())
        enter(serving(folder / "kubelet.sock", furnish(node, cluster)))
        (dcu_port,) = free_ports(1)
        settings = [
            *node.assignments(),
            f"host.root={node.folder}",
            *(f"node={NODE}", "http.listen=127.0.0.1:0", "sampling.interval=250ms"),
            *(f"kubernetes.namespace={NODE}", f"kubernetes.kubeconfig={cluster.kubeconfig}"),
            f"kubernetes.pod_resources_socket={folder / 'kubelet.sock'}",
        ]
        outputs = [
            *("validation.settle=0", "health.overrides={straggler-power: {raise_after: 0}}"),
            *(f"mqtt.url={broker.url}", f"otlp.endpoint={collector.url}", "otlp.interval=500ms"),
            *("compat.dcu.enabled=true", f"compat.dcu.listen=127.0.0.1:{dcu_port}"),
            *("compat.dcu.names=both", "compat.dcgm.enabled=true", "compat.dcgm.pod_uid=true"),
            "compat.dcgm.virtual_gpus=true",
            f"compat.dcgm.hpc_job_mapping_dir={node.folder / 'jobs'}",
        ]
        agent = RunningAgent(folder / "agent.log", [*settings, *outputs])
        stack.callback(agent.stop)
        drop_in = RunningAgent(
            folder / "drop-in.log",
            [*settings, f"state_dir={folder}/drop-in", "compat.dcgm.old_namespace=true"],
            command=(*GPUWARD, "compat", "dcgm-exporter", "-f", node.folder / "counters.csv"),
        )
        stack.callback(drop_in.stop)
        timeout = 4 if expected is None else 40

        def watch(*prefixes):
            """Giving up is no error here, so that one run lists all that is missing."""
            nonlocal timeout
            wanted = {name for name in expected or () if name.startswith(prefixes)}
            deadline = time.monotonic() + timeout
            while time.monotonic() < deadline:
                found.update(*map(of_page, (agent.port, drop_in.port, dcu_port)))
                found.update(of_routes(agent), of_sinks(broker, collector), of_cluster(cluster))
                if wanted and wanted <= found:
                    return
                time.sleep(0.2)
            timeout = 4

        def run(command, *arguments):
            found.update(of_command(command, *arguments, *(f"--set={one}" for one in settings)))

        agent.wait_until_ready()
        # The faults to come should find their workloads known, and they end the other states.
        watch(
            *("metric gpuward_workload", "metric gpuward_straggler", "otlp gpuward.straggler"),
            *("metric gpuward_node_capacity", "otlp gpuward.node_capacity"),
            f"kubernetes node taint {UNVALIDATED}",
            "kubernetes node condition GPUUnhealthy NoDeviceFailed",
        )

        # One GPU fails. With no device plugin it gets a DeviceTaintRule, once the override is off.
        cluster.patch_node(NODE, {"metadata": {"annotations": {OVERRIDE: "true"}}})
        set_capacity(cluster, {"nvidia.com/gpu": None, "hygon.com/dcu": None})
        node.xid(0, 31)
        node.xid(0, 48)
        watch("event io.gpuward.quarantine.withheld", "kubernetes node annotation")
        cluster.patch_node(NODE, {"metadata": {"annotations": {OVERRIDE: None}}})
        watch("kubernetes rule", "kubernetes lease", "event io.gpuward.quarantine.applied")

        # The whole node fails, and a drill degrades a GPU.
        node.log("NVRM: Xid (PCI:0000:ff:00): 79, of a GPU that the driver never listed")
        node.log("nvidia-nvswitch0: SXid (PCI:0000:c4:00.0): 12028, Non-fatal")
        node.drivers["hygon"].send_event(0, 2)
        run("inject", "thermal-slowdown", "--device", node.drivers["nvidia"].address(0))
        watch(
            *("kubernetes node", "metric", "otlp", "dcgm", "dcu", "mqtt"),
            *("json /api/v1/status faults", "json gpuward.io/faults"),
        )

        for command in ("status", "events", "validate", "doctor", "config check", "fleet status"):
            run(command)
        run("fleet cleanup", "--dry-run")
        run("report", "--output", folder)
        run("replay", node.kernel_log)
        urls = [f"http://127.0.0.1:{one.port}" for one in (drop_in, agent)]
        found.update(of_command("compat diff", *urls))
        found.update(of_command("compat check", node.folder / "counters.csv"))

        # The repair. Validation wants the device plugins back before the taint lifts.
        set_capacity(cluster, {"nvidia.com/gpu": "5", "hygon.com/dcu": "1"})
        # A clear counts as a repair only if the card could have been reset, which takes a pause.
        run("pause")
        agent.until(lambda page: page.value("paused"))
        run("resume")
        agent.until(
            lambda page: (
                not page.value("paused") and page.value("device_up", gpu="0", vendor="nvidia")
            )
        )
        run("clear")
        watch("event", "kubernetes", "route", "json /")
        for command in ("fleet observe", "fleet enforce"):
            run(command)
    return found


if __name__ == "__main__":
    heading = [line for line in RELEASED.read_text().splitlines() if line.startswith("#")]
    RELEASED.write_text("\n".join([*heading, *sorted(released() | offered()), ""]))
