import pytest

from gpuward import config
from gpuward.runtime.errors import InputError

CLEAN = "node: n1\nsampling:\n  interval: 2s\nquarantine:\n  mode: observe\n"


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
    [("1m30s", 90), ("0.5", 0.5), ("250ms", 0.25), ("1H", 3600)],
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
        ("- a", "key: value"),
        ("node: a\n---\nnode: b", "second document"),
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
