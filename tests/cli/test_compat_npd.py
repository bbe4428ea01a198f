"""`compat npd`: what it makes of node-problem-detector's (NPD's) files, and that the rules fire."""

import json

import pytest
import re2
import yaml
from click.testing import CliRunner

from gpuward import config
from gpuward.cli import tool
from gpuward.cli.compat.npd.examples import examples
from gpuward.config.rules import MOST_RULES
from gpuward.util.errors import InputError
from tests.support.agent import GPUWARD, gpuward
from tests.support.commands import CONTROLS, HOSTILE
from tests.support.tools import eventually

CONDITIONS = [{"type": "SiteBroken", "reason": "SiteIsWell"}, {"type": "OtherBroken"}]
SYSLOG = {"timestamp": "^.{15}", "timestampFormat": "Jan _2 15:04:05"}


def temporary(reason, pattern="widget jammed", **more):
    return {"type": "temporary", "reason": reason, "pattern": pattern, **more}


def permanent(reason, pattern="widget jammed", condition="SiteBroken", **more):
    return temporary(reason, pattern, **{"type": "permanent", "condition": condition, **more})


def monitor(*rules, plugin="kmsg", **more):
    return {"plugin": plugin, "source": "site", "conditions": CONDITIONS, "rules": rules, **more}


def plugins(*rules, **shared):
    return monitor(*rules, plugin="custom", pluginConfig=shared)


class Result:
    """A conversion, as its settings file loads and as --json tells it."""

    def __init__(self, folder, *contents, options=(), suffix=".json"):
        files = [folder / f"monitor{number}{suffix}" for number in range(len(contents))]
        for file, content in zip(files, contents, strict=True):
            file.write_bytes(
                content if isinstance(content, bytes) else json.dumps(content).encode()
            )
        words = ["compat", "npd", *options, *map(str, files)]
        self.text, as_json = (
            CliRunner().invoke(tool.gpuward, words + more, catch_exceptions=False)
            for more in ([], ["--json"])
        )
        self.file = folder / "settings.yaml"
        self.file.write_text(self.text.stdout)
        loaded = config.load(self.file, (), {}).health.rules or []
        report = json.loads(as_json.stdout)
        assert report["settings"] == yaml.safe_load(self.text.stdout)
        self.rules = {rule.reason: rule for rule in loaded}
        self.severities = {rule.reason: rule.fault["severity"] for rule in loaded}
        self.notes = {one["reason"]: " ".join(one["notes"]) for one in report["converted"]}
        self.left_out = {one["reason"]: one["why"] for one in report["left_out"]}
        assert self.text.exit_code == as_json.exit_code == bool(self.left_out)
        assert all(reason.isprintable() <= (reason in self.text.stderr) for reason in self.left_out)


@pytest.fixture
def convert(tmp_path):
    return lambda *contents, **options: Result(tmp_path, *contents, **options)


def test_events_become_notices_and_conditions_degrade(convert):
    found = convert(
        monitor(
            temporary("WidgetSlow", "widget slow.*"),
            permanent("WidgetJammed", patternGeneratedMessageSuffix="call the\nvendor"),
            permanent("Undeclared", condition="Nowhere"),
        )
    )
    expected = {"widget-slow": "notice", "widget-jammed": "degraded", "undeclared": "notice"}
    assert found.severities == expected
    assert found.rules["widget-slow"].log == ("widget slow.*",)
    assert found.rules["widget-jammed"].log == ("widget jammed$",)
    assert found.rules["widget-jammed"].fault["meaning"].endswith("from site; call the vendor")
    assert "its condition is not declared" in found.notes["undeclared"]


PATTERNS = {
    "plain": r"widget \d+ jammed",
    "branches": "gear worn|belt (loose|torn)",
    "any-case": "(?i)FAN stalled.*",
    "posix": r"pump [[:alpha:]]+ dry\.",
    "quoted": r"\Qvalve [a]\E (?P<state>open|shut)",
    "optional-lines": r"lamp \pL+ out(\n.*)*",
    "named": r"task \S+:\w+ blocked for more than \w+ seconds\.",
    "killed": r"Killed process \d+ (.+) total-vm:\d+kB.*",
}
MESSAGES = (
    *("acme: widget 7 jammed", "widget 7 jammed, and freed", "widget seven jammed"),
    *("gear worn a little", "belt torn", "belt loose again", "Fan Stalled at noon"),
    *("pump left dry.", "pump 1 dry.", "valve [a] shut", "valve a shut", "lamp rouge out"),
    "INFO: task kworker/3:1:815 blocked for more than 122 seconds.",
    "Out of memory: Killed process 815 (python3) total-vm:100kB, anon-rss:90kB",
)


def test_the_rules_fire_on_the_lines_that_npd_would_match_and_on_no_other(convert, tmp_path):
    found = convert(monitor(*(temporary(*pair) for pair in PATTERNS.items())))
    log = tmp_path / "dmesg"
    log.write_text("".join(f"[{100 * n}.000000] {text}\n" for n, text in enumerate(MESSAGES, 1)))
    replayed = gpuward("replay", str(log), "--config", str(found.file), "--json")
    signals = json.loads(replayed.stdout)["signals"]
    fired = {(one["reason"], MESSAGES[one["line"] - 1]) for one in signals}
    expected = {
        (reason, text)
        for reason, pattern in PATTERNS.items()
        for text in MESSAGES
        if re2.search(pattern + r"\z", text)
    }
    assert (replayed.returncode, fired) == (0, expected)
    assert {reason for reason, _ in fired} == set(PATTERNS)


@pytest.mark.parametrize(
    "pattern",
    [*PATTERNS.values(), r"a{3}\x41\101[^\s\d]{2,}?x{,2}", r"(?i:a|b(c|d)+)\b \p{Lu}$", r"[]a]\\"],
)
def test_each_made_up_line_matches_its_pattern(pattern):
    assert examples(pattern)
    assert all(re2.fullmatch(pattern, text) for text in examples(pattern))


@pytest.mark.parametrize(
    ("pattern", "why"),
    [
        (r"first line\nsecond line", "spans several lines"),
        ("first line\n(second|third) line", "spans several lines"),
        (r"(?:frame .*\n){2}end", "spans several lines"),
        (r"task backupd:\w+ blocked for more than \w+ seconds\.", "'task x:1 blocked"),
        (r"trainer\[\d+\]: segfault at .*", "a name that any user can choose"),
        ("(?<=a)b", "no lookaround"),
        ("open (group", "missing )"),
        ("(" * 900 + "a" + ")" * 900, "not valid"),
        (".*", "matches every line"),
        ("", "no pattern"),
    ],
    ids=lambda text: text[:20],
)
def test_a_pattern_that_cannot_work_is_named_and_the_rest_stay(convert, pattern, why):
    found = convert(monitor(permanent("Odd", pattern), temporary("Usual")))
    assert why in found.left_out["Odd"]
    assert list(found.rules) == ["usual"]
    assert "# Left out Odd in" in found.text.stdout  # A long path goes on the next line.


@pytest.mark.parametrize(
    ("pattern", "note"),
    [
        ("one line|two\nlines", "now matches within one"),
        ("(?s)begin.*end", "now matches within one"),
        (r"task backupd:\d+ blocked.*|widget jammed", "Part of its pattern needs a name"),
        (r"widget [^\n]* jammed", ""),
    ],
)
def test_a_pattern_that_works_in_part_has_a_note(convert, pattern, note):
    told = convert(monitor(temporary("Odd", pattern))).notes["odd"]
    assert note in told if note else not told


@pytest.mark.parametrize(
    ("pattern", "more", "risk"),
    [
        ("filesystem read-only", {}, "a job's loop device"),
        ("NVRM: Xid .*", {}, "a job's crash"),
        ("Killed process .*", {}, "memory limit"),
        ("^widget.*", {}, "the start of its whole buffer"),
        ("widget", {"delay": "5m"}, "the first 5m of a boot"),
        ("widget", {"plugin": "filelog", "logPath": "/l/kern.log", "skipList": ["test"]}, "'test'"),
        (r"\(nvme\w+\): Remounting filesystem read-only", {}, ""),
        ("(?m)^widget.*", {}, ""),
        ("^widget.*", {"bufferSize": 1}, ""),
        ("widget", {"delay": "0", "skipList": ["only filelog heeds it"]}, ""),
    ],
)
def test_what_might_taint_a_healthy_node_is_a_notice_unless_asked(convert, pattern, more, risk):
    given = monitor(permanent("Odd", pattern), temporary("Usual"), **more)
    found, asked = convert(given), convert(given, options=["--permanent", "failed"])
    assert found.severities["odd"] == ("notice" if risk else "degraded")
    assert asked.severities == {"odd": "failed", "usual": "notice"}
    for note in (found.notes["odd"], asked.notes["odd"]):
        assert risk in note if risk else not note


@pytest.mark.parametrize(
    ("plugin", "path", "plugin_config", "told"),
    [
        ("journald", "/var/log/journal", {"source": "kernel"}, ""),
        ("journald", "/var/log/journal", {"source": "kubelet"}, "the journal of kubelet"),
        ("filelog", "/var/log/kern.log", {"message": "(.*)", **SYSLOG}, ""),
        ("filelog", "/var/log/all", {"message": r"kernel: \[.*\] (.*)", **SYSLOG}, ""),
        ("filelog", "/var/log/syslog", {"message": "^.{16}(.*)"}, "now sees only the kernel's"),
        ("filelog", "/var/log/messages", {"message": "smartd.*: (.*)"}, "other programs' lines"),
        ("filelog", "/var/log/app.log", {"message": "(.*)"}, "other programs' lines"),
        ("syslog", "", {}, "which NPD does not have"),
    ],
)
def test_only_the_kernels_log_is_carried_over(convert, plugin, path, plugin_config, told):
    given = monitor(temporary("Odd"), plugin=plugin, logPath=path, pluginConfig=plugin_config)
    found = convert(given)
    text = found.left_out["Odd"] if found.left_out else found.notes["odd"]
    assert told in text if told else not text
    assert bool(found.rules) == (not told or told.startswith("now"))


def test_names(convert):
    names = {
        "OOMKilling": "oom-killing",
        "DNSIsDown": "dns-is-down",
        "PCIeAERSeen": "pcie-aer-seen",
        "KühlungAus": "kuhlung-aus",
        "Ext4Error": "ext4-error",
        "GPUsMissing": "gpus-missing",
        "gpu_XID 48 seen!": "gpu-xid-48-seen",
        "DeviceLost": "npd-device-lost",
        "DrillBit": "npd-drill-bit",
        "10GbLinkDown": "npd-10-gb-link-down",
        "故障": "npd-rule",
        "NTPDown": "ntp-down",
        "NtpDown": "ntp-down-3",
        "NtpDown2": "ntp-down2",
        "ntp-down-2": "ntp-down-2",
        "Long" * 30: "long-" * 9 + "long",
    }
    found = convert(monitor(*map(temporary, names)))
    assert list(found.rules) == list(names.values())
    assert "since ntp-down is another rule's name" in found.notes["ntp-down-3"]


def test_the_same_reason_twice(convert):
    check = {"path": "/checks/ntp"}
    logs = monitor(temporary("Oops", "one"), temporary("Oops", "two"), permanent("Oops", "three"))
    found = convert(
        logs,
        plugins(temporary("Ntp", **check), permanent("Ntp", **check), temporary("Ntp", path="/b")),
        logs,
    )
    assert found.rules["oops"].log == ("one$", "two$")
    assert found.severities == {
        "oops": "notice",
        "site-broken": "degraded",
        "ntp": "degraded",
        "ntp-2": "notice",
    }


@pytest.mark.parametrize(
    ("shared", "own", "every", "timeout", "note"),
    [
        ({}, {}, 30, 5, ""),
        ({"invoke_interval": "1h30m", "timeout": "1.5m"}, {}, 5400, 90, ""),
        ({"timeout": "1m"}, {"timeout": "250000µs", "invoke_interval": "86400s"}, 86400, 0.25, ""),
        ({"timeout": "10s"}, {"timeout": "1m"}, 30, 10, ""),
        ({"invoke_interval": "168h", "timeout": "2h"}, {}, 86400, 3600, "`every` was 7d"),
        ({"timeout": "5ns"}, {}, 30, 0.1, "the nearest allowed is 100ms"),
    ],
)
def test_a_plugins_times(convert, shared, own, every, timeout, note):
    found = convert(plugins(permanent("Odd", path="/checks/odd", **own), **shared))
    assert (found.rules["odd"].every, found.rules["odd"].timeout) == (every, timeout)
    assert note in found.notes["odd"] if note else not found.notes["odd"]


def test_plugins_and_their_arguments(convert):
    args = [
        "two words",
        "",
        "null",
        "|",
        "$HOME",
        "a\n\n# b",
        "no",
        "1:30",
        " \u2028é\xa0",
        HOSTILE,
    ]
    counter = ["--lookback", "20m", "--count=3", "--pattern=widget jammed"]
    found = convert(
        plugins(
            permanent("Words", path="/my checks/run", args=args),
            temporary("Near", path="./plugin/run"),
            temporary("Windows", path=r"C:\run.exe"),
            temporary("Nothing"),
            temporary("Soon", path="/run", timeout="soon"),
            permanent("Kubelet", path="/bin/health-checker"),
            permanent(
                "Often", path="/bin/log-counter", args=["--journald-source=kernel", *counter]
            ),
            permanent("Units", path="/bin/log-counter", args=["--journald-source=init", *counter]),
            permanent("Net", path="/bin/log-counter", args=[*counter, "--revert-pattern=freed"]),
        )
    )
    assert found.rules["words"].command == ("/my checks/run", *args)
    assert "write the full path" in found.notes["near"]
    assert "restarts the service" in found.notes["kubelet"]
    often = found.rules["often"]
    assert (often.log, often.fault["repeats"]) == (("widget jammed$",), 3)
    assert often.fault["clear_after"] == 1200
    assert found.rules["units"].command[0] == found.rules["net"].command[0] == "/bin/log-counter"
    assert list(found.left_out) == ["Windows", "Nothing", "Soon"]


def test_what_is_past_the_limits_is_named(convert):
    found = convert(plugins(*(temporary(f"R{n}", path="/run") for n in range(MOST_RULES + 1))))
    assert found.left_out == {f"R{MOST_RULES}": f"there may be at most {MOST_RULES} rules"}
    found = convert(monitor(*(temporary(f"R{n}", "a[0-9]{1000}b[0-9]{1000}") for n in range(12))))
    assert len(found.rules) + len(found.left_out) == 12
    assert "too large" in found.left_out["R11"]


def test_a_files_text_stays_text(convert):
    odd = f"{HOSTILE}\nnode: taken\u2028log: x"
    found = convert(
        monitor(temporary(odd, f"a{CONTROLS}"), source=odd),
        monitor(temporary(odd), plugin="journald", pluginConfig={"source": odd}),
    )
    assert list(yaml.safe_load(found.text.stdout)) == ["health"]
    assert not set(CONTROLS) & set(found.text.output)
    assert [rule.log for rule in found.rules.values()] == [(f"a{CONTROLS}$",)]


ONE = json.dumps(monitor(permanent("Odd")), indent=2)
CONFIG_MAP = {"kind": "ConfigMap", "data": {"site.json": ONE, "check.sh": "#!/bin/sh\nexit 0\n"}}


@pytest.mark.parametrize(
    ("suffix", "content"),
    [
        (".json", ONE.replace("\n", "\r\n").encode("utf-8-sig")),
        (".json", ONE.encode("utf-16")),
        ("", ONE.replace('"rules"', '"RULES"').replace('"type"', '"Type"').encode()),
        (".json", monitor(permanent("Odd", args=None, extra=[[1]]), pluginConfig=None)),
        (".json", {"kind": "List", "items": [CONFIG_MAP]}),
        (".yaml", yaml.safe_dump_all([{"kind": "Role", "rules": []}, None, CONFIG_MAP]).encode()),
        (".yaml", yaml.dump({"settings": {"custom_monitor_definitions": {"a": ONE}}}).encode()),
    ],
    ids=["windows", "utf-16", "any-case", "nulls", "list", "manifest", "helm"],
)
def test_files_as_people_keep_them(convert, suffix, content):
    found = convert(content, suffix=suffix)
    assert (found.severities, found.left_out) == ({"odd": "degraded"}, {})


def test_files_with_no_rules_are_named(convert):
    found = convert({"cpu": {"metricsConfigs": {}}, "invokeInterval": "60s"}, [{"moduleName": "a"}])
    assert "monitor0.json: it only exports the host's metrics" in found.text.stderr
    assert "monitor1.json: it is neither a log monitor" in found.text.stderr


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b'{\n"plugin": "kmsg",\n"rules": [{"pattern": "\\d"}]}', "line 3: this is not JSON"),
        (b"", "line 1: this is not JSON"),
        (b"[" * 100_000, "nested too deeply"),
        (monitor(temporary("Odd", 7)), r"got `int` - at `\$.rules\[0\].pattern`"),
        ({"rules": []}, "missing required field `plugin`"),
        ({"kind": "ConfigMap", "data": {"site.json": "{,}"}}, "site.json, line 1"),
        ({"apiEndpoint": "somewhere"}, "there is no monitor in"),
    ],
    ids=lambda given: str(given)[:20],
)
def test_a_bad_file_is_refused_with_its_cause(convert, content, cause):
    with pytest.raises(InputError, match=cause):
        convert(content)


def test_standard_input():
    result = gpuward("compat", "npd", "-", input=yaml.safe_dump(CONFIG_MAP))
    assert (result.returncode, result.stderr) == (0, "Carried over 1 of 1 rule, as 1.\n")
    assert yaml.safe_load(result.stdout)["health"]["rules"][0]["reason"] == "odd"


def test_an_agent_runs_the_converted_file(convert, node, start_agent, tmp_path):
    node.add("t4", 1)
    broken = tmp_path / "broken by us"
    check = {"path": "/bin/sh", "args": ["-c", '! test -e "$0"', str(broken)]}
    count = ["--journald-source=kernel", "--lookback=5m", "--count=2", "--pattern=belt torn"]
    found = convert(
        monitor(permanent("Jammed"), temporary("Slow", "widget slow")),
        plugins(
            permanent("Lasting", **check),
            temporary("Passing", **check),
            permanent("Often", path="/bin/log-counter", args=count),
            invoke_interval="200ms",
            timeout="1m",
        ),
    )
    agent = start_agent(command=(*GPUWARD, "run", "--config", str(found.file)))

    def faults():
        return {fault["reason"] for fault in agent.json("/api/v1/status")["faults"]}

    broken.touch()
    node.log("widget slow", "widget jammed", "belt torn", "belt torn")
    eventually(lambda: faults() == {"jammed", "lasting", "often"}, "the conditions")
    eventually(lambda: all(f"Notice {one} on" in agent.log for one in ("slow", "passing")))
    assert agent.json("/api/v1/status")["health"] == "degraded"
    broken.unlink()
    eventually(lambda: faults() == {"jammed", "often"}, "the plugin's fault to clear")
