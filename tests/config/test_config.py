"""Settings from a file, variables and `--set`, and what is said about each mistake."""

import pytest

from gpuward import config
from gpuward.config import shown
from gpuward.util.errors import InputError, SettingError

CLEAN = "node: n1\nsampling:\n  interval: 2s\nquarantine:\n  mode: observe\n"
BOMB = "a0: &a0 x\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(9))
MERGE_BOMB = "a0: &a0 {x: 1}\n" + "".join(
    f"a{n + 1}: &a{n + 1} {{<<: [{f'*a{n}, ' * 9}], k{n}: 1}}\n" for n in range(400)
)


@pytest.fixture
def load(tmp_path):
    def read(content, *assignments, **environment):
        path = tmp_path / "gpuward.yaml"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return config.load(path, assignments, environment)

    return read


def test_defaults(load):
    settings = load("# only a comment\n", NODE_NAME="from-the-pod")
    assert (settings.node, settings.http.listen) == ("from-the-pod", ("", 9400))
    assert (settings.sampling.interval, settings.health.hang_timeout) == (1, 120)
    assert (str(settings.host.kernel_log), settings.kubernetes.kubeconfig) == ("/dev/kmsg", None)


def test_each_layer_overrides_the_one_before(load):
    variable = {"GPUWARD_SAMPLING__INTERVAL": "3s"}
    assert load(CLEAN).sampling.interval == 2
    assert load(CLEAN, **variable).sampling.interval == 3
    assert load(CLEAN, "sampling.interval=4", **variable).sampling.interval == 4


def test_a_services_variables_are_not_settings(load):
    assert load(CLEAN, GPUWARD_PORT="tcp://10.0.0.1:9400", GPUWARD_SERVICE_HOST="x") == load(CLEAN)


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.replace("\n", "\r\n"),
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.encode("utf-16-be"),
        f"# café\n{CLEAN}".encode("cp1252"),
        f"---\n{CLEAN}\n---\n",
        CLEAN.replace("observe", "Observe").replace("2s", "2000 ms"),
        CLEAN.replace("  ", "\u00a0\u00a0"),
        "node: n1\nsampling.interval: 2\nquarantine: {mode: observe}\nhttp:\n",
    ],
)
def test_a_file_as_people_save_it(load, content):
    assert load(content) == load(CLEAN)


@pytest.mark.parametrize("name", ["no", "007", "1e3", "12:30"])
def test_text_stays_text(load, name):
    assert load(f"node: {name}").node == name


@pytest.mark.parametrize(
    ("assignment", "expected"),
    [("1m30s", 90), ("0.5", 0.5), ("250ms", 0.25), ("1H", 3600), ("2 min 5 Seconds", 125)],
)
def test_durations(load, assignment, expected):
    assert load("", f"sampling.interval={assignment}").sampling.interval == expected


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("sampling:\n  intervall: 1s", "line 2: unknown setting 'sampling.intervall'; did you"),
        ("kernel_log: none", "did you mean host.kernel_log"),
        ("sampling: 1s", "sampling is a section"),
        ("sampling:\n\tinterval: 1s", "line 2: YAML allows no tabs"),
        ("node: a\nnode: b", "line 2: 'node' is already set on line 1"),
        ("\nsampling: {interval: 0}", "line 2: bad value '0' for sampling.interval"),
        ("sampling: {interval: nan}", "write a duration"),
        ("http: {listen: 'localhost'}", "write HOST:PORT"),
        ("quarantine: {mode: enforced}", "one of enforce, observe"),
        ("health: {overrides: {xid-79: fatal}}", "xid-79.severity: write one of notice"),
        ("health: {overrides: {xid79: {severty: x}}}", "no field 'severty'"),
        ("health: {overrides: {remap-failed: notice}}", "did you mean row-remap-failed"),
        ("node: [a]", "single value"),
        ("health: {overrides: {xid-79: {severity: }}}", "xid-79.severity: it is empty"),
        ("```yaml\nnode: a\n```\n", "line 1: this is Markdown's code fence"),
        ("- a", "key: value"),
        ("node: a\n---\nnode: b", "second document"),
        ("log: {level: info}\nlog.level: debug", "line 2: log.level is already set on line 1"),
        ("node: 'a\nlog:\n  level: info\n", "line 1: a quote opens here"),
        ("node: a\nstate_dir:/x\nlog:\n", "line 2: write `key: value`, with a space"),
        ("log:\n    level: info\n  format: json", "line 3: indent this line"),
        ("log: {level: info\nnode: a\n", "line 1: check the commas and closing brackets"),
        ('state_dir: "C:\\gpu"', "use single quotes"),
        ("node: [" + "a," * 100_000 + "]", "more than 20000 values"),
        (BOMB, "with its aliases"),
        (MERGE_BOMB, "with its aliases"),
        ("node: a\nlog: {<<: info}", "line 2: `<<` merges only a mapping"),
        ("node: a\n  state_dir: /x", "line 2: check the indentation and the colon"),
        ("node: *a", "line 1: no anchor has that name"),
        ("node: @a", "line 1: this is not YAML"),
        ("[a]: b", "line 1: a key must be a name"),
        ("a: &a [*a]", "nested more than"),
        ("[" * 5000, "nested more than"),
        ("#" * 300_000, "at most 256 KiB"),
        (b"\x7fELF\x02\x01\x01", "characters that YAML does not allow"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_errors_name_the_place_and_the_fix(load, content, message):
    with pytest.raises(InputError, match=r"gpuward\.yaml") as raised:
        load(content)
    assert message in str(raised.value)


def test_errors_outside_the_file(load, tmp_path):
    with pytest.raises(InputError, match="No such file"):
        config.load(tmp_path / "absent.yaml")
    with pytest.raises(InputError, match="KEY=VALUE"):
        load("", "node")
    with pytest.raises(InputError, match=r"GPUWARD_HTTP_LISTEN.*did you mean http\.listen"):
        load("", GPUWARD_HTTP_LISTEN=":1")


OVERRIDES = """\
health:
  overrides:
    xid-13: notice
    xid-79:
      action: reset
      severity: degraded
validation:
  commands:
    - dcgmi diag -r 1
    - [nvidia-smi, -q]
"""


@pytest.mark.parametrize(
    ("good", "bad", "line"),
    [
        ("degraded", "fatal", 6),
        ("action", "acton", 5),
        ("notice", "ignore", 3),
        ("xid-79", "remap", 4),
        ("[nvidia-smi, -q]", "nvidia-smi | head", 10),
    ],
)
def test_an_error_in_a_nested_setting_gives_its_own_line(load, good, bad, line):
    with pytest.raises(InputError, match=f"yaml, line {line}: "):
        load(OVERRIDES.replace(good, bad), "health.overrides.xid-31.severity=notice")


def test_setting_one_field_keeps_the_files_others(load):
    overrides = load(OVERRIDES, "health.overrides.xid-13.action=inspect").health.overrides
    assert overrides["xid-13"] == {"severity": "notice", "action": "inspect"}
    assert overrides["xid-79"] == {"severity": "degraded", "action": "reset"}
    with pytest.raises(InputError, match=r"^--set health\.overrides\.xid-79\.action: "):
        load(OVERRIDES, "health.overrides.xid-79.action=pray")


def test_merged_mappings(load):
    text = "health: {overrides: {13: &a {severity: failed}, 31: &b {severity: notice, action: none}"
    found = load(text + ", 43: {<<: [*a, *b]}}}").health.overrides["xid-43"]
    assert found == {"severity": "failed", "action": "none"}


def test_of_several_merges_the_first_wins_and_own_keys_win_over_all(load):
    merges = "  <<: {level: debug}\n  <<: {level: error, format: json}\n"
    log = load(f"log:\n{merges}").log
    assert (log.level, log.format) == ("debug", "json")
    assert load(f"log:\n  level: warning\n{merges}").log.level == "warning"


def test_a_bad_setting_has_its_origin_apart_from_its_cause(load):
    with pytest.raises(SettingError) as raised:
        load("", "sampling.processes=maybe")
    assert raised.value.origin == "--set sampling.processes"
    assert raised.value.cause == "bad value 'maybe' for sampling.processes: write true or false"


def test_what_is_shown_loads_as_the_same_settings(load):
    changes = ("sampling.interval=250ms", "host.kernel_log=off", "http.listen=[::1]:1", "node=007")
    more = ("compat.dcgm.pod_label_allowlist=a.*,b", "health.overrides.79.clears=reboot")
    settings = load(OVERRIDES, *changes, *more, "quarantine.max_percent=2.5%")
    text = shown.as_yaml(settings, {"node": "a file\nwith: two lines"})
    assert load(text) == settings
    assert "  interval: 250ms\n" in text
    assert "  startup_grace: 10m\n" in text


def test_a_hidden_secret_is_not_taken_for_the_real_one(load):
    with pytest.raises(InputError, match="put the real value back"):
        load(shown.as_yaml(load("otlp: {headers: a=b}"), {}))


@pytest.mark.parametrize(
    ("content", "assignment"),
    [
        ("otlp:\n  headers: *hunter2", "node=a"),
        ("otlp:\n  headers: !hunter2!x y", "node=a"),
        ("otlp: {headers: a=b, token=hunter2}", "node=a"),
        ("mqtt:\n  url: amqp://me:hunter2@broker", "node=a"),
        ("mqtt:\n  uri: mqtt://me:hunter2@broker", "node=a"),
        ("http:\n  listen: https://me:hunter2@host", "node=a"),
        ("", "mqtt.url mqtt://me:hunter2@broker"),
        ("", "otlp.headers:hunter2=="),
    ],
)
def test_a_mistake_does_not_show_a_secret(load, content, assignment):
    with pytest.raises(InputError) as raised:
        load(content, assignment)
    assert "hunter2" not in str(raised.value)
