"""The node's side of a repair: who holds a card, where nvidia-smi is, and how commands run."""

import asyncio
import os
import subprocess
import sys
from pathlib import Path

import pytest

from gpuward import config
from gpuward.cli.report.secrets import without_arguments
from gpuward.cluster.repair.interface import Pod
from gpuward.config.shown import as_yaml
from gpuward.daemon.repair import commands, holders, reboot
from gpuward.daemon.repair.gathering import Use, holders_in
from gpuward.daemon.repair.holders import CannotLookError, Role
from gpuward.daemon.repair.placing import Placer
from gpuward.health.repair.acts import Result
from gpuward.model.devices import Device
from gpuward.model.vendors import Vendor
from gpuward.model.workloads import Tenancy, Workload
from gpuward.sim import files
from gpuward.sources.nvidia import smi
from gpuward.util import command_text
from gpuward.util.command import Command
from gpuward.util.errors import InputError

# A GPU's minor number is not its index.
FIRST = Device(Vendor.NVIDIA, 0, "GPU-a", pci="0000:3b:00.0", minor=1)
SECOND = Device(Vendor.NVIDIA, 1, "GPU-b", pci="0000:3c:00.0", minor=10)
SILENT = Device(Vendor.NVIDIA, 2, pci="0000:3d:00.0")
DCUS = [Device(Vendor.HYGON, index, pci=f"0000:a{index}:00.0") for index in (1, 2)]
UID = "0a1b2c3d-0000-4000-8000-00000000000a"


def find(node, cards, listed=None):
    return holders.find(cards, listed or {}, node.folder / "proc", node.folder / "sys")


def subjects(node, cards, listed=None):
    return {process.pid: set(process.subjects) for process in find(node, cards, listed)}


def test_a_gpu_is_held_through_its_file_or_a_mig_capability(node):
    minors = "config 1\ngpu1/gi0/access 3\ngpu10/gi2/ci0/access 31"
    files.write(node.folder, {"proc/driver/nvidia-caps/mig-minors": minors})
    node.host.hold("nvidiactl", "nvidia-uvm", "nvidia-caps/nvidia-cap1", "null")
    plain, mig = node.host.hold("nvidia1 (deleted)"), node.host.hold("nvidia-caps/nvidia-cap31")
    assert subjects(node, [FIRST, SECOND]) == {plain: {FIRST.key}, mig: {SECOND.key}}


def test_a_gpu_with_no_known_number_may_have_any_file_that_is_left(node):
    first, other = node.host.hold("nvidia1"), node.host.hold("nvidia5")
    assert subjects(node, [FIRST, SILENT]) == {first: {FIRST.key}, other: {SILENT.key}}
    files.write(
        node.folder, {f"proc/driver/nvidia/gpus/{SILENT.pci}/information": "Device Minor: 4"}
    )
    assert subjects(node, [FIRST, SILENT]) == {first: {FIRST.key}}


def test_the_drivers_list_counts_only_while_its_processes_run(node):
    running, zombie = node.host.hold(), node.host.hold()
    files.write(node.folder, {f"proc/{zombie}/stat": f"{zombie} (a) b) Z 1"})
    assert subjects(node, [FIRST], {FIRST.key: [running, zombie, 99]}) == {running: {FIRST.key}}


def test_a_process_whose_first_thread_has_ended_still_holds(node):
    pid = node.host.hold()
    (folder := node.folder / f"proc/{pid}/task/{pid + 1}/fd").mkdir(parents=True)
    (folder / "3").symlink_to("/dev/nvidia1")
    assert subjects(node, [FIRST]) == {pid: {FIRST.key}}


def test_a_neighbour_on_another_dcu_is_waited_for_but_not_evicted(node):
    files.write(node.folder, {f"sys/bus/pci/devices/{DCUS[0].pci}/drm/renderD128/dev": ""})
    node.host.hold("kfd", "dri/renderD128", pod_uid=UID)
    found = holders_in(Use(find(node, DCUS)), [Pod("team", "job", UID)], DCUS)
    assert [(one.subject, one.pod) for one in found] == [
        (DCUS[0].key, "team/job"),
        (DCUS[1].key, ""),
    ]


def test_our_children_and_the_drivers_daemons_are_no_holders(node):
    agent, child, grandchild = (node.host.hold("nvidia1") for _ in range(3))
    (node.folder / "proc/self").symlink_to(str(agent))
    for pid, parent in ((agent, 1), (child, agent), (grandchild, child)):
        files.write(node.folder, {f"proc/{pid}/stat": f"{pid} (python) S {parent}"})
    for program in ("nvidia-persistenced", "nv-fabricmanager", "nv-hostengine"):
        node.host.hold("nvidia1", program=f"/usr/bin/{program}")
    impostor = node.host.hold("nvidia1")
    files.write(node.folder, {f"proc/{impostor}/comm": "nvidia-persiste"})
    found = find(node, [FIRST])
    assert [one.role for one in found[:4]] == [*[Role.CHILD] * 3, Role.PERSISTENCE_DAEMON]
    named = [(one.name.split()[0], one.is_service) for one in holders_in(Use(found), [], [FIRST])]
    assert named == [("nv-hostengine", True), ("nvidia-persiste", False)]


def test_pods_hold_by_the_kubelets_word_or_by_a_claim():
    given = tuple(Workload("team", name, "main") for name in ("job", "finished", "forced-out"))
    tenancy = Tenancy({FIRST.key: given}, unplaced=frozenset([Vendor.NVIDIA]))
    pods = [
        Pod("team", "job", "1", may_use_any_card=True),
        Pod("team", "claims", "2", cards=frozenset(["GPU-b"])),
        Pod("team", "unplaced", "3", may_use_any_card=True),
        Pod("team", "web", "4"),
    ]
    found = holders_in(Use((), tenancy, frozenset(["team/finished"])), pods, [FIRST, SECOND])
    assert {(one.subject, one.pod.removeprefix("team/")) for one in found} == {
        *((FIRST.key, name) for name in ("job", "forced-out", "unplaced")),
        *((SECOND.key, name) for name in ("claims", "unplaced")),
    }


@pytest.mark.parametrize(
    ("opened", "asked", "offered", "at_first", "with_the_job_gone"),
    [
        ((), 1, 2, {"job", "idle"}, {"idle"}),
        (("nvidia1",), 1, 2, {"job"}, set()),
        (("nvidia10",), 1, 2, {"idle"}, {"idle"}),
        (("nvidia10",), 2, 2, {"job", "idle"}, {"idle"}),
        (("nvidia1",), 1, 8, {"job", "idle"}, {"idle"}),
        (("nvidia1", "nvidia10"), 1, 2, {"job", "idle"}, {"idle"}),
    ],
    ids=["none open", "this", "another", "one of two", "time slicing", "privileged"],
)
def test_with_no_kubelet_a_pod_may_have_any_card_until_open_files_say_which(
    node, opened, asked, offered, at_first, with_the_job_gone
):
    asks = {"may_use_any_card": True, "devices_offered": offered}
    pods = [
        Pod("team", "job", UID, devices_asked=asked, **asks),
        Pod("team", "idle", "2", devices_asked=1, **asks),
        Pod("team", "daemon", "3", devices_asked=1, is_daemon=True, **asks),
        Pod("team", "web", "4"),
    ]
    placer, cards = Placer(), [FIRST, SECOND]

    def of_the_first(pods):
        found = placer.holders(find(node, cards), pods, cards)
        return {one.pod.removeprefix("team/") for one in found if one.subject == FIRST.key}

    node.host.hold(*opened, pod_uid=UID)
    assert of_the_first(pods) == at_first
    node.host.end_holders()
    assert of_the_first(pods) == at_first
    assert of_the_first(pods[1:]) == with_the_job_gone


def test_not_being_able_to_look_is_not_idle(node):
    files.write(node.folder, {"proc/1/comm": "gpuward"})
    with pytest.raises(CannotLookError, match="does not show the host's processes"):
        find(node, [FIRST])
    folder = node.folder / f"proc/{node.host.hold()}/fd"
    assert find(node, [FIRST]) == []
    folder.rmdir()
    folder.touch()  # Unlike a mode, this keeps root out too.
    with pytest.raises(CannotLookError, match="open files of one process"):
        find(node, [FIRST])


def test_the_real_procfs_shows_an_open_device():
    from gpuward.sources.host.processes import open_devices

    with (
        Path("/dev/zero").open("rb") as zero,
        subprocess.Popen(["sleep", "60"], stdin=zero) as child,
    ):
        found = {one.pid: one.files for one in open_devices(Path("/proc"))[0]}
        child.kill()
    assert "zero" in found[child.pid]


@pytest.mark.parametrize(
    ("present", "stated", "root", "program"),
    [
        (["usr/bin/nvidia-smi"], "", "", "/usr/bin/nvidia-smi"),
        (
            [
                "usr/bin/nvidia-smi",
                "run/nvidia/driver/bin/nvidia-smi",
                "run/nvidia/driver/dev/null",
            ],
            *("", "/run/nvidia/driver", "/bin/nvidia-smi"),
        ),
        (["opt/nvidia/bin/nvidia-smi"], "/opt/nvidia", "", "/opt/nvidia/bin/nvidia-smi"),
        ([f"{smi.GKE_PREFIX}/bin/nvidia-smi"], "", "", f"/{smi.GKE_PREFIX}/bin/nvidia-smi"),
    ],
)
def test_nvidia_smi_runs_in_its_own_system(tmp_path, present, stated, root, program):
    files.write(tmp_path, dict.fromkeys([*present, "dev/null"], ""))
    files.write(tmp_path, {"validations/driver-ready": f"NVIDIA_DRIVER_ROOT={stated}"})
    *before, chroot, found_root, found = smi.locate("auto", tmp_path, tmp_path / "validations")
    assert (Path(chroot).name, found_root, found) == ("chroot", f"{tmp_path}{root}", program)
    prefix = program.removesuffix("/bin/nvidia-smi")
    assert (f"{prefix}/lib64" in "".join(before)) == (prefix not in ("", "/usr"))


def test_no_nvidia_smi(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    assert smi.locate("auto", tmp_path, tmp_path) is None


def run(*words, seconds=30):
    return asyncio.run(commands.run(Command(words, secrets=words[1:]), seconds))


def test_a_command_is_bounded_and_says_why_it_failed(tmp_path):
    flood = run(sys.executable, "-c", "print('x' * 5_000_000, '\\x1b[2J'); exit(255)")
    assert flood.status == 255
    assert len(flood.failure) < command_text.SHOWN_CHARACTERS + 60
    assert "\x1b" not in flood.failure
    assert (
        run(str(tmp_path / "absent")).failure == "`absent` cannot start: No such file or directory"
    )
    late = run("sh", "-c", f"echo $$ > {tmp_path}/pid; exec sleep 60", seconds=0.5)
    assert (late.timed_out, late.failure) == (True, "`sh` did not end in 0.5 s")
    with pytest.raises(ProcessLookupError):
        os.kill(int((tmp_path / "pid").read_text()), 0)


def test_a_placeholders_value_stays_one_plain_word():
    words = command_text.filled_in(["echo", "id={uuid}"], {"{uuid}": "a; $(b) `c`"})
    assert asyncio.run(Command(words).run(30)).output == "id=a; $(b) `c`"


@pytest.mark.parametrize(
    ("script", "result"),
    [("true", Result.DONE), ("exit 1", Result.FAILED), ("kill $$", Result.UNKNOWN)],
)
def test_a_reboot_command_that_is_killed_may_have_worked(script, result):
    settings = config.load(None, [f"repair.reboot_command=sh -c '{script}'"], {})
    assert asyncio.run(reboot.run_command(settings.repair))[0] is result


@pytest.mark.parametrize("theirs", ["", "*** System restart required ***\n"])
def test_only_our_own_reboot_file_is_taken_back(tmp_path, theirs):
    file = tmp_path / "reboot-required"

    def is_there_after(*, exists):
        assert asyncio.run(reboot.set_file(str(file), exists=exists)) == (Result.DONE, "")
        return file.exists()

    assert is_there_after(exists=True)
    assert not is_there_after(exists=False)

    file.write_text(theirs)
    assert is_there_after(exists=True)
    assert is_there_after(exists=False)
    assert file.read_text() == theirs


def test_a_reboot_file_that_cannot_be_made(tmp_path):
    file = str(tmp_path / "absent/reboot-required")
    result, why = asyncio.run(reboot.set_file(file, exists=True))
    assert (result, why) == (Result.FAILED, f"cannot create {file}: No such file or directory")
    assert asyncio.run(reboot.set_file(file, exists=False)) == (Result.DONE, "")


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        (["repair.reset_command=reset {gpu}"], "no placeholder {gpu}"),
        (["repair.reset_command=reset --id={UUID}"], "no placeholder {UUID}"),
        (["repair.reboot_command=true", "repair.reboot_file=/x"], "both set"),
        (
            [
                "repair.reboot_command=true",
                "pools=[{name: a, match: {}, settings: {repair: {reboot_file: /x}}}]",
            ],
            "in the pool a",
        ),
    ],
)
def test_bad_settings_are_refused(given, cause):
    with pytest.raises(InputError) as error:
        config.load(None, given, {})
    assert cause in str(error.value)


def test_a_report_hides_the_commands_arguments():
    given = ["repair.reset_command=sh -c 'x ${A} {pci} s3cret'", "repair.reboot_command=bmc s3cret"]
    shown = as_yaml(without_arguments(config.load(None, given, {})), {})
    assert "bmc" in shown
    assert "s3cret" not in shown
