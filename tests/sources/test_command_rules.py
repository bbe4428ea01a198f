"""The site's commands, as real processes."""

import asyncio
import os
import signal
from pathlib import Path

import pytest

from gpuward.health.catalogue import FaultSpec
from gpuward.sources.command_rules import execution, watcher
from gpuward.sources.command_rules.execution import Command, UnknownError
from gpuward.sources.command_rules.watcher import Streak, pause_after
from gpuward.util import processes, tasks

NEVER = float("inf")


async def outcome(command, words, seconds=60):
    try:
        return await command.run(words, seconds)
    except UnknownError as error:
        return f"unknown: {error}"


def run_once(words, seconds=60):
    async def main():
        command = Command()
        found = await outcome(command, words, seconds)
        while command.has_processes:
            await command.ended()
        return found

    return tasks.run(main())


def is_alive(pid_file):
    try:
        return ") Z" not in Path(f"/proc/{pid_file.read_text().strip()}/stat").read_text()
    except OSError:
        return False


@pytest.mark.parametrize(
    ("script", "expected"),
    [
        ("echo all is well", None),
        ("echo; echo gone; echo more; exit 1", "gone"),
        ("echo noise >&2; echo gone; exit 1", "gone"),
        ("echo gone >&2; exit 1", "gone"),
        ("exit 1", "`sh` ended with status 1"),
        ("seq 100000; exit 1", "1"),
        ("head -c 5000 /dev/zero | tr -c a a; exit 1", "a" * 300),
        ("read line || exit 1", "`sh` ended with status 1"),
        ("echo no idea; exit 2", "unknown: `sh` ended with status 2: no idea"),
        ("kill -9 $$", "unknown: `sh` was ended by a signal (Killed)"),
        ("yes", "unknown: `sh` printed more than 1 MiB"),
        ("yes >&2; exit 1", "unknown: `sh` printed more than 1 MiB"),
    ],
)
def test_the_exit_status_decides(script, expected):
    assert run_once(["sh", "-c", script]) == expected


def test_evidence_has_neither_secrets_nor_control_characters():
    script = r'printf "\033[2J\377 bad $1\n"; exit 1'
    evidence = run_once(["sh", "-c", script, "sh", "--token=hunter2hunter2"])
    assert evidence.endswith("bad <hidden>")
    assert "\x1b" not in evidence


def test_evidence_keeps_paths_and_the_words_of_a_message():
    script = 'echo "Filesystem unmounted: $1 $2"; exit 1'
    evidence = run_once(["sh", "-c", script, "sh", "/mnt/scratch2", "/Zm9vYmFy/QUJD"])
    assert evidence == "Filesystem unmounted: /mnt/scratch2 <hidden>"


def test_a_program_that_cannot_start_is_unknown(tmp_path):
    assert run_once([f"{tmp_path}/no"]) == "unknown: `no` cannot start: No such file or directory"
    (tmp_path / "text").write_text("exit 1")
    assert run_once([f"{tmp_path}/text"]) == "unknown: `text` cannot start: Permission denied"


@pytest.mark.parametrize(
    ("script", "expected"),
    [
        ("trap '' TERM; sleep 600 & echo $! > $0; wait", "unknown: `sh` did not end in 1 s"),
        ("timeout 600 sleep 600 & echo $! > $0; wait", "unknown: `sh` did not end in 1 s"),
        ("sleep 600 & echo $! > $0", None),
    ],
)
def test_nothing_that_a_command_started_is_left(script, expected, tmp_path, monkeypatch):
    monkeypatch.setattr(execution, "SECONDS_TO_END", 0.1)
    assert run_once(["sh", "-c", script, f"{tmp_path}/pid"], 1 if expected else 60) == expected
    assert not is_alive(tmp_path / "pid")


def test_no_run_starts_while_a_process_of_the_last_cannot_be_killed(tmp_path, monkeypatch):
    monkeypatch.setattr(execution, "SECONDS_TO_END", -0.9)  # So it waits for 0.1 s.
    monkeypatch.setattr(processes, "_signal", lambda *_: None)  # As for one on a hung mount.
    pids = tmp_path / "pids"
    words = ["sh", "-c", "sleep 600 & echo $! >> $0", str(pids)]

    async def main():
        command = Command()
        found = [await outcome(command, words) for _ in range(3)]
        (pid,) = pids.read_text().split()
        os.kill(int(pid), signal.SIGKILL)
        while command.has_processes:  # noqa: ASYNC110
            await asyncio.sleep(0.02)
        return [*found, await outcome(command, ["false"])]

    first, *stuck, last = tasks.run(main())
    assert (first, last) == (None, "`false` ended with status 1")
    assert all("cannot be killed" in one for one in stuck)


@pytest.mark.parametrize(
    ("streak", "has_fault", "waits", "pause"),
    [
        (Streak(False, 0, 0), False, {}, NEVER),
        (Streak(True, 0, 0, is_a_turn=True), False, {}, watcher.CONFIRM_SECONDS),
        (Streak(False, 0, 0, is_a_turn=True), True, {}, watcher.CONFIRM_SECONDS),
        (Streak(True, 0, 0), False, {"raise_after": 120}, 120),
        (Streak(False, 0, 100), True, {"clear_after": 120}, 20),
        (Streak(True, 0, 5), True, {}, NEVER),
        (Streak(False, 0, 5), True, {}, NEVER),  # Only a reboot clears this one.
        (Streak(True, 0, 0), True, {}, watcher.CONFIRM_SECONDS),  # As after a reboot.
        (Streak(True, 0, 0, is_a_turn=True), True, {}, NEVER),  # So flapping does not speed it up.
        (None, True, {}, watcher.RETRY_SECONDS),
    ],
)
def test_a_result_that_would_change_something_is_repeated_early(streak, has_fault, waits, pause):
    entry = FaultSpec("r", "", **waits)
    assert pause_after(streak, entry, has_fault=has_fault) == pytest.approx(pause, abs=0.1)
