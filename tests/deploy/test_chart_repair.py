"""What the chart grants, mounts and refuses for each rung of a repair."""

import pytest
import yaml

from gpuward.config import load
from tests.support import helm

SYSTEMCTL = ["nsenter", "--target=1", "--mount", "--", "systemctl", "reboot"]


def repair(**settings):
    return {"settings": {"repair": settings}}


def with_a_pool(fleets, **its):
    return {"settings": {"repair": fleets, "pools": [{"name": "a", "match": {}, **repair(**its)}]}}


def rendered(values, folder):
    """The agents' repair settings, their writable folders of the host, and all of the text."""
    text = helm.template("--set=dashboards.enabled=false", values=values)
    things = {
        (one["kind"], one["metadata"]["name"]): one
        for one in yaml.load_all(text, yaml.CSafeLoader)
        if one
    }
    file = folder / "settings.yaml"
    file.write_text(things["ConfigMap", "gpuward-policy"]["data"]["settings.yaml"])
    pod = things["DaemonSet", "gpuward"]["spec"]["template"]["spec"]
    on_host = {one["name"]: one["hostPath"]["path"] for one in pod["volumes"] if "hostPath" in one}
    writable = {
        mount["mountPath"]: on_host[mount["name"]]
        for mount in pod["containers"][0]["volumeMounts"]
        if mount["name"] in on_host and not mount.get("readOnly")
    }
    del writable["/var/lib/gpuward"]
    return load(file, [], {}).repair, writable, text


@pytest.mark.parametrize(
    ("values", "command"),
    [
        (repair(up_to="reset", evict_after=None), None),
        (repair(up_to="reboot"), SYSTEMCTL),
        (
            {"settings": {"pools": [{"name": "a", "match": {}, **repair(up_to="replace")}]}},
            SYSTEMCTL,
        ),
        (repair(up_to="reboot", reboot_command=["mine"]), ["mine"]),
        (repair(up_to="replace") | {"repair": {"reboot": "none"}}, None),
        (with_a_pool({"up_to": "reboot"}, reboot_command=None, reboot_file="/run/now"), SYSTEMCTL),
        ({"repair": {"reboot": "systemctl"}}, SYSTEMCTL),
    ],
)
def test_a_reboot_command_is_set_only_when_asked_for(values, command, tmp_path):
    settings, writable, text = rendered(values, tmp_path)
    assert (settings.reboot_command, settings.reboot_file, writable) == (command, None, {})
    assert "pods/eviction" not in text


def test_kured_gets_its_file_in_the_one_folder_that_is_writable(tmp_path):
    kured = {"repair": {"reboot": "kured", "kuredSentinel": "/run/kured-in/now"}}
    settings, writable, _ = rendered(repair(up_to="reboot") | kured, tmp_path)
    assert (settings.reboot_command, settings.reboot_file.name) == (None, "now")
    assert writable == {str(settings.reboot_file.parent): "/run/kured-in"}


@pytest.mark.parametrize(
    ("values", "words"),
    [
        (repair(evict_after=0) | {"admissionPolicy": {"enabled": False}}, "could evict every pod"),
        (repair(up_to="reboot") | {"host": {"pid": False}}, "needs host.pid"),
        (repair(up_to="reboot") | {"repair": {"reboot": "none"}}, "no way to reboot"),
        (repair(reboot_command="mine") | {"repair": {"reboot": "kured"}}, "its own way"),
        (repair(reboot_command="mine", reboot_file="/run/now"), "both reboot_command and"),
        (with_a_pool({"up_to": "reboot"}, reboot_file="/run/now"), "both reboot_command and"),
        (with_a_pool({}, reset_command=["mine", "${HOME}", "{id}"]), "no placeholder {id}"),
        (repair(reboot_file="/host/run/reboot-required"), "/host is read-only"),
        ({"repair": {"kuredSentinel": "/reboot-required"}}, "kuredSentinel"),
    ],
)
def test_what_would_not_work_is_refused(values, words):
    with pytest.raises(helm.RefusedError, match=words):
        helm.template(values=values)


LOAD_TESTS = {"settings": {"validation": {"load_test": "auto"}}}


@pytest.mark.parametrize(
    ("values", "limit"),
    [
        ({"settings": {"validation": {"load_test": "none"}}}, "512Mi"),
        ({"settings": {"pools": [{"name": "a", "match": {}, **LOAD_TESTS}]}}, "4Gi"),
        (LOAD_TESTS | {"resources": {"limits": {"memory": "1Gi"}}}, "1Gi"),
        (LOAD_TESTS | {"resources": {"limits": None}}, None),
    ],
)
def test_the_memory_limit_rises_only_for_load_tests_and_never_over_ones_own(values, limit):
    (agents,) = helm.render("DaemonSet", values, "--show-only=templates/daemonset.yaml")
    resources = agents["spec"]["template"]["spec"]["containers"][0]["resources"]
    assert resources.get("limits", {}).get("memory") == limit
