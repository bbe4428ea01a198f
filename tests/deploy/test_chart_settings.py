"""The chart against the agent's own loader: Helm refuses what the agent would, and nothing else.

Helm lists every bad setting at once, so one run of it checks many values.
"""

import itertools
import json
import re

import pytest
from jsonschema import Draft7Validator

from gpuward.config import load
from gpuward.config.schema import KEYS
from gpuward.health.catalogue import reasons
from gpuward.outputs.dcgm.counters import parse_counters
from gpuward.outputs.registry import check_outputs
from gpuward.util.errors import InputError
from tests.support import helm
from tests.support.certificates import certificates
from tests.support.pod import settings_in

SCHEMA = json.loads((helm.CHART / "values.schema.json").read_text())
OFFERED = json.loads((helm.CHART / "files/setting-rules.json").read_text())["settings"]
# Each is given to every setting whose type it has.
VALUES = [
    *(True, 5, 0.001, 1e-7, 65536, 1_000_000_000, "null", " ", "a\tb", "é ", "1.2.3s", "1 min 30s"),
    *("400 days", "2h", "1.5 %", ":70000", "[::]:65535", "G:0,1 + i:2-4", "/a/+", "//", "*.team"),
    *("(?<!x)app,^team$", "HTTPS://[::1]:4318/v1", "http://host:65536", "mqtt://broker?x"),
    *("ssl://broker", "capacity, settle", "[operator]", "{xid-13: failed", "{}", [], ["settle"]),
    *("example.com/a_b", "Example.com/a", "node.kubernetes.io/unreachable", {"xid-13": "failed"}),
]
FAULT_NAMES = [
    *("79", "079", "XID_79", "Xid 79", "xid79", "xid:79", " sxid-12028 ", "12028", "DCU_XID_3"),
    *("Thermal Slowdown", "thermal-slowdwn", "xid", "xid-079", "xid-1234567", "1234567", "79.0"),
    *("xid-79.severity", "gpu-xid-79", "-79", *reasons()),
]
DURATIONS = [
    0,
    1.5,
    -1,
    "90",
    ".5s",
    "1m30s",
    "2 Hours",
    "1 millisecond",
    "365d",
    "366d",
    "5x",
    "s",
]
CHANGES = [
    *("failed", "Degraded", " NOTICE ", "degarded", 3, True, ["failed"], {}, {"": "failed"}),
    *({"severity": value} for value in ("FAILED", "fatal", ["failed"], {"is": "failed"})),
    *({"action": value} for value in ("Reboot", "none", "restart", False)),
    *({"scope": "node"}, {"scope": "rack"}, {"blame": "application"}, {"blame": "unknown"}),
    *({"meaning": value} for value in ("Ask ops: #gpu", 12, "two\nlines", ["a"])),
    *({"clears": value} for value in ("reset, Reboot", "reset reboot", ["reset"], [], "never", 1)),
    *({"clears": value} for value in (["reset,reboot"], [["reset"]], [None], {"on": "reset"})),
    *({"raise_after": value} for value in DURATIONS),
    *({"clear_after": "10m"}, {"clear_after": "soon"}, {"severty": "failed"}, {"Scope": "node"}),
]
COMMANDS = [
    *("dcgmi diag -r 1", "sh -c 'a | b'", 'echo "it\'s"', r"echo a\ b", "a>b", "a \n b", 1, True),
    *(
        "echo 'open",
        "ends\\",
        " ",
        "",
        "a | b",
        "a && b",
        "a '';",
        "a '>' b",
        r"find -exec a \;",
        None,
    ),
    *(["a", "|", 1, ""], [], ["a", ["b"]], ["a", None], {"run": "a"}),
]
HOT = {"reading": "temperature_celsius{sensor=memory}", "above": 90}
RULES = [
    *({"log": value} for value in ("Lustre.* evicted", ["a1", r"\pL{3}9"], 404, "(?i)é", [], "")),
    *({"log": value} for value in ("(open", "(?<!a)b", r"(a)\1", ".*", "a\nb", None, [["a"]])),
    *({"log": "gone", "repeats": value} for value in (3, "03", 0, 1.5)),
    *(
        {"log": "gone", "reason": value}
        for value in ("xid-7", "device-lost", "drill-a", "A", "rdma")
    ),
    *(HOT | {"reading": value} for value in ("power_watts", "gpuward_power_watts{}", "power")),
    *(HOT | {"reading": f"temperature_celsius{labels}"} for labels in ("", '{ sensor="gpu" }')),
    HOT | {"reading": "temperature_celsius{sensor=oil}"},
    *(HOT | {"below": value} for value in (-5, "1e1", 91, "cold")),
    *({"command": value} for value in ("/bin/true", ["sh", "-c", "a | b"], "a | b", [], "'open")),
    *({"command": "a", key: value} for key in ("every", "timeout") for value in ("1m", 0, "2h")),
    *({"command": "a", "severity": value} for value in ("Failed", "fatal")),
    *({}, {"reading": "power_watts"}, {"log": "gone", "command": "a"}, {"log": "gone", "every": 5}),
]
POOLS = [
    *(
        {"match": value}
        for value in ({}, {"a/b": "c"}, {"a": ""}, {"a b": "c"}, {"a": ["b"]}, None)
    ),
    *({"name": value} for value in ("Train", "", "a" * 64)),
    *({"settings": value} for value in (None, {}, [1], {"log": {"level": "debug"}}, {"pools": []})),
    *({"settings": {"quarantine": value}} for value in ({"mode": "off"}, {"pool_label": "a"})),
    {"selector": {}},
]


def nested(settings):
    tree = {}
    for name, value in settings.items():
        *sections, last = name.split(".")
        parent = tree
        for section in sections:
            parent = parent.setdefault(section, {})
        parent[last] = value
    return {"settings": tree}


def fits(name, value):
    """The schema wants YAML's own types, so it is stricter than the agent. Helm stops at it."""
    return Draft7Validator(SCHEMA).is_valid(nested({name: value}))


def helm_refuses(settings):
    """The names that its error lists."""
    try:
        helm.template("--set=dashboards.enabled=false", values=nested(settings))
    except helm.RefusedError as error:
        named = re.findall(r"^- settings\.(.*?): ", str(error), re.MULTILINE)
        if not named:
            raise
        return set(named)
    return set()


def agent_refuses(name, value):
    variable = "GPUWARD_" + name.upper().replace(".", "__")
    try:
        load(environment={variable: value if isinstance(value, str) else json.dumps(value)})
    except InputError:
        return True
    return False


@pytest.mark.parametrize("value", VALUES, ids=repr)
def test_every_setting_is_checked_as_the_agent_checks_it(value):
    fitting = [name for name in OFFERED if fits(name, value)]
    refused = {
        re.sub(r"\[\d+\]$", "", name) for name in helm_refuses(dict.fromkeys(fitting, value))
    }
    assert refused & KEYS.keys() == {name for name in fitting if agent_refuses(name, value)}


def test_every_default_passes():
    defaults = {name: KEYS[name].default for name in OFFERED}
    assert (
        helm_refuses({name: value for name, value in defaults.items() if fits(name, value)})
        == set()
    )


@pytest.mark.parametrize("write", [dict, json.dumps], ids=["as a mapping", "as a string"])
def test_each_override_is_checked_as_the_agent_checks_it(write, tmp_path):
    key = "health.overrides"
    overrides = dict.fromkeys(FAULT_NAMES, "failed")
    overrides |= {f"xid-{1000 + number}": change for number, change in enumerate(CHANGES)}
    bad = {name for name, change in overrides.items() if agent_refuses(key, {name: change})}
    refused = {name.removeprefix(f"{key}.") for name in helm_refuses({key: write(overrides)})}
    assert {name if name in overrides else name.split(".")[0] for name in refused} == bad != set()

    good = write({name: change for name, change in overrides.items() if name not in bad})
    settings = settings_in(helm.template(values=nested({key: good})), tmp_path)
    assert settings.health.overrides["xid-1001"] == {"severity": "degraded"}


def test_overrides_in_a_string_may_be_any_yaml_in_braces():
    written = "{79: Failed,  # As it is.\nxid-13: {clears: [reset, reboot], raise_after: 1m}\n}"
    assert not agent_refuses("health.overrides", written)
    assert helm_refuses({"health.overrides": written}) == set()
    for wrong in ("xid-79: failed", "{xid-79: }"):
        assert agent_refuses("health.overrides", wrong)
        assert helm_refuses({"health.overrides": wrong})


def test_each_command_is_checked_as_the_agent_checks_it():
    key = "validation.commands"
    bad = {f"{key}[{n}]" for n, command in enumerate(COMMANDS) if agent_refuses(key, [command])}
    assert helm_refuses({key: COMMANDS}) == bad != set()


def test_each_rule_is_checked_as_the_agent_checks_it():
    key = "health.rules"
    rules = [{"reason": f"own-{number}", **rule} for number, rule in enumerate(RULES)]
    bad = {f"{key}[{n}]" for n, rule in enumerate(rules) if agent_refuses(key, [rule])}
    assert {name[: name.index("]") + 1] for name in helm_refuses({key: rules})} == bad
    assert 10 < len(bad) < len(rules) - 10
    assert helm_refuses({key: rules[:1] * 2}) == {f"{key}[1]"}
    assert not fits(key, [{"reason": "a", "logs": "gone"}])


def test_each_pool_is_checked_as_the_agent_checks_it():
    for change in POOLS:
        pools = [{"name": "a", "match": {"pool": "a"}} | change]
        assert fits("pools", pools) != agent_refuses("pools", pools), change
    own = {"rules": [{"reason": "own", "log": "gone"}]}
    settings = [
        {"health": {"overrides": {"fleets": "failed"}}, "validation": {"settle": "1m"}},
        {"health": own | {"overrides": {"own": "failed"}}},
        {"health": own | {"overrides": {"fleets": "failed"}}},
        {"health": {"rules": [{"reason": "own", "log": "(open"}]}},
        {"validation": {"commands": ["a | b"]}, "rdma": {"ports": ["mlx5_0"]}},
    ]
    pools = [{"name": f"p{n}", "match": {}, "settings": one} for n, one in enumerate(settings)]
    fleet = {"health.rules": [{"reason": "fleets", "log": "lost"}]}
    assert helm_refuses(fleet | {"pools": [*pools, pools[0]]}) == {
        "pools[2].settings.health.overrides.fleets",
        "pools[3].settings.health.rules[0].log",
        "pools[4].settings.validation.commands[0]",
        "pools[5]",
    }


def test_a_refusal_says_how_to_mend_each_mistake_and_shows_no_value():
    overrides = {"thermal-slowdwn": "notice", "xid-79": "degarded"}
    settings = {"health.overrides": overrides, "validation.commands": ["a --token=hush | b"]}
    with pytest.raises(helm.RefusedError) as refusal:
        helm.template(values=nested(settings))
    said = str(refusal.value)
    assert "thermal-slowdwn: there is no such fault; did you mean thermal-slowdown" in said
    assert "xid-79: write one of notice, degraded, failed" in said
    assert "hush" not in said


@pytest.mark.parametrize(
    ("files", "secure"),
    [
        *itertools.product([("ca_file",), ("cert_file", "key_file")], (True, False)),
        (("key_file",), True),
    ],
)
def test_certificates_are_checked_with_their_url(files, secure, tmp_path):
    tls = certificates(tmp_path / "tls")
    paths = {"ca_file": tls.cert, "cert_file": tls.cert, "key_file": tls.key}
    urls = {"mqtt.url": "mqtt", "otlp.logs_endpoint": "http"}
    settings, bad = {}, set()
    for name, scheme in urls.items():
        output = name.split(".")[0]
        own = {f"{output}.{file}": str(paths[file]) for file in files}
        own[name] = f"{scheme}s://127.0.0.1:1" if secure else f"{scheme}://127.0.0.1:1"
        settings |= own
        try:
            check_outputs(load(None, [f"{key}={value}" for key, value in own.items()], {}))
        except InputError:
            bad.add(output)
    assert helm_refuses(settings) == bad


def test_a_password_needs_a_username_which_a_variable_may_give():
    values = nested({"mqtt.url": "mqtt://broker"})
    values["secretFiles"] = {"mqtt": {"password_file": {"name": "broker", "key": "password"}}}
    with pytest.raises(helm.RefusedError, match="a password, but no username"):
        helm.template(values=values)
    values["extraEnv"] = [{"name": "GPUWARD_MQTT__USERNAME", "value": "gpuward"}]
    assert helm.render("DaemonSet", values)


def test_each_counter_is_checked_as_the_agent_checks_it():
    rows = [
        *("\ufeffDCGM_FI_DEV_GPU_TEMP, gauge, In °C", '"dcgm_fi_dev_fb_used";" Gauge";"a, b"'),
        *("DCGM_FI_PROF_NVLINK_L12_TX_BYTES\tcounter", "dcgm_fi_prof_sm_active, gauge,,"),
        *("# DCGM_FI_DEV_NONE, gauge", "DCGM_FI_DEV_SM_CLOCK,\xa0gauge", "dcgm_fb_free, gauge"),
        *("DCGM_FI_DEV_GPU_TMP, gauge", " DCGM_EXP_P2P_STATUS, guage, Peers"),
    ]
    bad = []
    for number, row in enumerate(rows, start=1):
        try:
            parse_counters(f"DCGM_FI_DEV_GPU_UTIL, gauge\n{row}", "")
        except InputError:
            bad.append(str(number))
    with pytest.raises(helm.RefusedError) as refusal:
        helm.template(values={"dcgmCounters": {"csv": "\r\n".join(rows)}})
    assert re.findall(r"dcgmCounters.csv, line (\d+)", str(refusal.value)) == bad


def test_two_listeners_cannot_share_a_port():
    settings = {"compat.dcu.enabled": True, "compat.dcu.listen": 9400}
    assert helm_refuses(settings) == {"compat.dcu.listen"}


@pytest.mark.parametrize(
    "keys",
    [
        {"unhealthy": "example.com/bad", "degraded": "example.com/bad"},
        {"unhealthy": "gpuward.io/degraded", "degraded": "example.com/slow"},
        {"unvalidated": "gpuward.io/maintenance"},
    ],
)
def test_two_taints_cannot_share_a_key(keys):
    settings = {f"quarantine.keys.{role}": key for role, key in keys.items()}
    with pytest.raises(InputError, match="a key of its own"):
        load(None, [f"{name}={key}" for name, key in settings.items()], {})
    assert helm_refuses(settings) == {"quarantine.keys"}
