"""Replay of logs as tools and people deliver them: wrapped, from many hosts, or damaged."""

import bz2
import gzip
import io
import json
import lzma
import random
import time
import zlib

import pytest

from gpuward import config
from gpuward.cli.replay import run
from gpuward.cli.replay.compression import CHUNK_BYTES
from gpuward.cli.replay.saved_log import SavedLog
from gpuward.health import machine
from gpuward.util.errors import InputError

POLICY = config.load(None, ()).health.policy()
FATAL = "NVRM: Xid (PCI:0000:5e:00): 79, GPU has fallen off the bus."
CRASH = "NVRM: Xid (PCI:0000:5e:00): 31, pid=7, name=job"
BOOT = "Linux version 6.1.0-9"
ISO, UP, DAY = "2026-02-02T09:00:01.5Z", "[   12.500000]", "Feb  2 09:00:01"


def replayed(content, policy=POLICY):
    content = content if isinstance(content, bytes) else content.encode()
    patterns = [pattern for rule in policy.catalogue.rules.values() for pattern in rule.log]
    replay = run.Replay(SavedLog(io.BufferedReader(io.BytesIO(content)), "log", patterns), policy)
    replay.seen = [one for seen, _ in replay.run() for one in seen]
    return replay


def faulty_hosts(replay):
    return {host for host, node in replay.nodes.items() if node.active_faults}


def syslog(*entries):
    return "".join(f"{DAY} {host} kernel: {message}\n" for host, message in entries)


def filled(form, host, message):
    return form.replace("HOSTNAME_", host).replace("TEXT", message) + "\n"


NAMING = {
    "syslog": f"{DAY} HOSTNAME_ kernel: TEXT",
    "journalctl -o short-full": "Mon 2026-02-02 09:00:01 CET HOSTNAME_ kernel: TEXT",
    "journalctl -o short-monotonic": f"{UP} HOSTNAME_ kernel: TEXT",
    "RFC 5424": f"<4>1 {ISO} HOSTNAME_ kernel - - - {UP} TEXT",
    "rsyslog, priority first": f"kern.warning: {DAY} HOSTNAME_ kernel: TEXT",
    "rsyslog, priority after the time": f"{ISO} <kern.warn> HOSTNAME_ kernel: TEXT",
    "rsyslog, with an address": "2026-02-02 09:00:01 HOSTNAME_ 192.0.2.1 kern err kernel: TEXT",
    "rsyslog, host first": f"HOSTNAME_ {DAY} kernel: TEXT",
    "rsyslog, JSON": '{"host":"HOSTNAME_","facility":"kern","msg":" [1.5] TEXT"}',
    "pdsh, dmesg": f"HOSTNAME_: {UP} TEXT",
    "pdsh, dmesg -t": "HOSTNAME_: TEXT",
    "pdsh, dmesg -T": "HOSTNAME_: [Mon Feb  2 09:00:01 2026] TEXT",
    "pdsh, kmsg": "HOSTNAME_: 4,7,12500000,-;TEXT",
    "pdsh, journal": f"HOSTNAME_: {DAY} HOSTNAME_.example.org kernel: TEXT",
    "pdsh, unnamed hosts": f"HOSTNAME_: {DAY} localhost kernel: TEXT",
    "pdsh, grep": f"HOSTNAME_: /var/log/syslog:7:{DAY} HOSTNAME_ kernel: TEXT",
    "pdsh, JSON": 'HOSTNAME_: {"MESSAGE":"TEXT","_TRANSPORT":"kernel"}',
    "clush -b": f"---------------\nHOSTNAME_\n---------------\n{UP} TEXT",
    "parallel --tag": f"HOSTNAME_\t{UP} TEXT",
    "pssh": f"[1] 09:00:01 [SUCCESS] HOSTNAME_\n{UP} TEXT",
    "ansible": f"HOSTNAME_ | CHANGED | rc=0 >>\n{UP} TEXT",
    "ansible -o": f"HOSTNAME_ | CHANGED | rc=0 | (stdout) {UP} usb 1-1: new\\n{UP} TEXT",
    "ansible-playbook": f'ok: [HOSTNAME_] => {{\n    "msg": [\n        "{UP} TEXT",\n    ]\n}}',
    "talosctl": f"HOSTNAME_: kern: warning: [{ISO}]: TEXT",
    "kubectl --prefix": f"[pod/HOSTNAME_/shell] {ISO} {UP} TEXT",
    "docker compose": f"HOSTNAME_  | {UP} TEXT",
    "logcli": f'{ISO} {{host="HOSTNAME_", job="journal"}}   TEXT',
    "logcli, syslog": f"{ISO} {{}} {DAY} HOSTNAME_ kernel: TEXT",
    "logcli -o jsonl": '{"labels":{"node":"HOSTNAME_"},"line":"TEXT"}',
    "filebeat": f'{{"host":{{"name":"HOSTNAME_"}},"message":"{UP} TEXT"}}',
    "grep -H": f"HOSTNAME_:{UP} TEXT",
    "grep -Hn, syslog": f"logs/2026-02-02.log:7:{DAY} HOSTNAME_ kernel: TEXT",
    "grep -C": f"kern.log-7-{DAY} HOSTNAME_ kernel: TEXT",
    "tail": f"==> HOSTNAME_ <==\n{UP} TEXT",
    "a console's prompt": f"HOSTNAME_ login: {UP} TEXT",
    "EC2's console": f'{{"InstanceId":"HOSTNAME_","Output":"{UP} usb\\r\\n{UP} TEXT\\r\\n"}}',
    "journalctl -o json": '{"MESSAGE":"TEXT","_HOSTNAME":"HOSTNAME_","_TRANSPORT":"kernel"}',
    "journalctl -o json-pretty": '{\n\t"MESSAGE" : "TEXT",\n\t"_HOSTNAME" : "HOSTNAME_"\n}',
    "jq --slurp": '  {\n    "_HOSTNAME": "HOSTNAME_",\n    "MESSAGE": "TEXT"\n  },',
    "journalctl -o export": "__CURSOR=s=1\nMESSAGE=TEXT\n_HOSTNAME=HOSTNAME_\n_TRANSPORT=kernel\n",
    "journalctl -o verbose": f"{ISO} [s=1;i=2]\n    _HOSTNAME=HOSTNAME_\n    MESSAGE=TEXT",
}


@pytest.mark.parametrize("form", NAMING)
def test_each_host_is_evaluated_separately(form):
    entries = [("gpu-1", FATAL), ("gpu-2", FATAL), ("gpu-3", CRASH), ("gpu-2", BOOT)]
    replay = replayed("".join(filled(NAMING[form], *entry) for entry in entries))
    assert [(one.host, one.signal.code) for one in replay.seen] == [
        ("gpu-1", 79),
        ("gpu-2", 79),
        ("gpu-3", 31),
    ]
    assert (faulty_hosts(replay), replay.is_complete) == ({"gpu-1"}, True)


@pytest.mark.parametrize(
    ("outcomes", "hosts"),
    [("failed", {"gpu-1"}), ("failed succeeded", set()), ("failed succeeded failed", {"gpu-1"})],
)
def test_a_nic_is_lost_until_its_driver_has_recovered_it(outcomes, hosts):
    line = f"{DAY} gpu-1 kernel: mlx5_core 0000:5e:00.0: health recovery"
    assert faulty_hosts(replayed("".join(f"{line} {one}\n" for one in outcomes.split()))) == hosts


EVICTED = "LustreError: 167-0: fs-OST0001: This client was evicted"


def with_rule(keys=""):
    rule = f"{{reason: evicted, log: '^LustreError: .* was evicted$', {keys}}}"
    return config.load(None, [f"health.rules=[{rule}]"]).health.policy()


# With no mark of the kernel's, nothing shows where an unknown message begins.
@pytest.mark.parametrize("form", sorted(NAMING.keys() - {"pdsh, dmesg -t", "logcli"}))
def test_a_sites_rule_finds_its_lines_in_each_form(form):
    entries = [("gpu-1", EVICTED), ("gpu-2", EVICTED), ("gpu-3", f"x {EVICTED}"), ("gpu-2", BOOT)]
    replay = replayed("".join(filled(NAMING[form], *entry) for entry in entries), with_rule())
    assert [(one.host, one.signal.text) for one in replay.seen] == entries[:2]
    assert faulty_hosts(replay) == {"gpu-1"}


@pytest.mark.parametrize(
    "form",
    [
        f"{DAY} gpu-1 trainer[7]: TEXT",
        f"{DAY} gpu-1 trainer: kernel: TEXT",
        f"{DAY} gpu-1 trainer: {UP} TEXT",
        "14,7,12500000,-;TEXT",
        f"<14>{UP} TEXT",
        f"user  :info  : {UP} TEXT",
        f"{UP} trainer[7]: TEXT",
        '{"MESSAGE":"TEXT","_TRANSPORT":"stdout"}',
        '{"message":"TEXT"}',
        "MESSAGE=TEXT\n_TRANSPORT=syslog\n_CMDLINE=TEXT",
    ],
)
def test_a_sites_rule_ignores_what_programs_wrote(form):
    policy = config.load(None, ["health.rules=[{reason: e, log: was evicted}]"]).health.policy()
    assert replayed(filled(form, "", EVICTED), policy).seen == []


def test_a_sites_rule_counts_its_repeats_and_sees_through_jsons_escapes():
    policy = with_rule("repeats: 25, severity: failed")
    line = json.dumps({"MESSAGE": EVICTED, "_TRANSPORT": "kernel"}).replace("was", r"w\u0061s")
    assert not replayed(f"{line}\n" * 24, policy).would_taint
    assert replayed(f"{line}\n" * 24 + EVICTED, policy).would_taint


@pytest.mark.parametrize("form", [form for form in NAMING if UP in NAMING[form]] + ["talosctl"])
def test_a_wrapped_log_with_no_gpu_lines_is_still_the_kernels(form):
    assert replayed(filled(NAMING[form], "gpu-1", "usb 1-1: new device")).log.has_kernel_lines


@pytest.mark.parametrize(
    "form",
    [
        f"{ISO} {UP} TEXT",
        f"{ISO} stdout F {UP} TEXT",
        f"{ISO} stdout F TEXT",
        f'{{"log":"{UP} TEXT\\n","stream":"stdout"}}',
        f"2026-02-02 09:00:01 {UP} TEXT",
        f"[2026-02-02T09:00:01.123456]{UP} TEXT",
        f"\r{UP} TEXT\r\r",
        f"kern: warning: [{ISO}]: TEXT",
        f"17:{UP} TEXT",
        f"    17\t{UP} TEXT",
        f"> > {UP} TEXT",
        "    TEXT",
        "MESSAGE=TEXT",
        json.dumps({"MESSAGE": [*FATAL.encode(), 255]}, separators=(",", ":")),
    ],
)
def test_wrappers_that_name_no_host(form):
    replay = replayed(filled(form, "", FATAL))
    assert (faulty_hosts(replay), replay.is_complete) == ({""}, True)


@pytest.mark.parametrize(
    "form",
    [
        f"{DAY} gpu-1 watcher[7]: {UP} TEXT",
        f"{DAY} gpu-1 watcher: kernel: TEXT",
        f"{DAY} gpu-1 watcher kernel: TEXT",
        f"{DAY} gpu-1 TEXT",
        f"{DAY} gpu-1 watcher[7]: saw this\n{' ' * 34}TEXT",
        f"{ISO} watcher2: {UP} TEXT",
        f"{ISO} gpu-1 watcher: {DAY} gpu-1 kernel: TEXT",
        f"gpu-1: {DAY} gpu-1 watcher[7]: TEXT",
        f"gpu-1: user: warning: [{ISO}]: TEXT",
        f"daemon:notice: {UP} TEXT",
        "gpu-1: 12,7,1,-;TEXT",
        f"<14>1 {ISO} gpu-1 watcher - - - TEXT",
        f"{UP} usb 1-1: Product: TEXT",
        f'{ISO} {{unit="watcher.service"}} TEXT',
        f'{ISO} stdout F I0202 watcher.go:1] "TEXT"',
        "watcher: TEXT",
        "[INFO] TEXT",
        "[rank0]: TEXT",
        '{"level":"info","msg":"TEXT"}',
        '{"message":"a fault","evidence":"TEXT"}',
        '{"MESSAGE":"TEXT',
        '{\n\t"MESSAGE" : "TEXT",\n\t"_TRANSPORT" : "stdout"\n}',
        "MESSAGE=TEXT\n_TRANSPORT=syslog\n",
        '7,"gpu-1","an unknown export","TEXT"',
        "x" * (3 * CHUNK_BYTES) + " TEXT " + "x" * (3 * CHUNK_BYTES),
    ],
    ids=lambda form: form[:60],
)
@pytest.mark.parametrize("report", [FATAL, "NVRM: GPU 0000:5e:00.0: RmInitAdapter failed!"])
def test_a_quoted_report_is_passed_over(form, report):
    replay = replayed(filled(form, "", report))
    assert (replay.seen, replay.passed_over.count) == ([], 1)
    assert report[:25] in replay.passed_over.text


@pytest.mark.parametrize(
    ("message", "count"),
    [
        ("NVRM: Xid (in a new form): 79", 1),
        ("Xid (PCI:0000:5e:00): 48, with its start lost", 1),
        ("NVRM: loading NVIDIA UNIX x86_64 Kernel Module  1.2.3", 0),
        ("watcher: NVRM: GPU at PCI:0000:5e:00: GPU-1", 0),
        ("nvidia 0000:5e:00.0: enabling device (0000 -> 0002)", 0),
        ("Out of memory: Killed process 7 (NVRM: Xid (79):)", 0),
    ],
)
def test_what_looks_like_a_report(message, count):
    assert replayed(f"{UP} {message}\n").passed_over.count == count


def test_the_three_lines_of_two_lost_gpus_may_be_interleaved():
    parts = [
        f"{UP} NVRM: The NVIDIA GPU 0000:0SLOT:00.0",
        f"{' ' * 15}NVRM: (PCI ID: 10de:2330) installed in this system has",
        f"{' ' * 15}NVRM: fallen off the bus and is not responding to commands.",
    ]
    log = "".join(f"n{n}: {part.replace('SLOT', n)}\n" for part in parts for n in "12")
    found = [(one.host, one.signal.subject) for one in replayed(log).seen]
    assert found == [("n1", "0000:01:00"), ("n2", "0000:02:00")]


@pytest.mark.parametrize("boot", [syslog(("localhost.localdomain", BOOT)), "-- Reboot --\n"])
def test_a_nameless_boot_is_the_only_hosts(boot):
    fault = syslog(("gpu-1", FATAL))
    assert faulty_hosts(replayed(fault + boot + syslog(("gpu-1", "usb 1-1: new")))) == set()
    assert faulty_hosts(replayed(fault + boot + syslog(("gpu-2", "usb 1-1: new")))) == {"gpu-1"}


def test_a_fault_in_early_boot_is_the_only_hosts():
    assert faulty_hosts(replayed(syslog(("localhost", FATAL), ("gpu-1", "usb")))) == {"gpu-1"}


def test_among_many_hosts_localhost_may_be_any():
    log = syslog(("gpu-1", "usb"), ("gpu-2", "usb"), ("localhost", FATAL), ("localhost", BOOT))
    assert faulty_hosts(replayed(log)) == {"localhost"}


def test_clones_that_share_a_name():
    log = f"192.0.2.1: {syslog(('ubuntu', FATAL))}2001:db8::2: {syslog(('ubuntu', BOOT))}"
    replay = replayed(log + f"2001:db8::2: {syslog(('ubuntu', CRASH))}")
    assert list(replay.nodes) == ["192.0.2.1/ubuntu", "2001:db8::2/ubuntu"]
    assert faulty_hosts(replay) == {"192.0.2.1/ubuntu"}


def test_each_host_has_its_own_boot_id():
    entries = [("a", "1", FATAL), ("b", "2", FATAL), ("a", "1", CRASH), ("b", "3", CRASH)]
    keys = ("_HOSTNAME", "_BOOT_ID", "MESSAGE")
    log = "".join(f"{json.dumps(dict(zip(keys, entry, strict=True)))}\n" for entry in entries)
    assert faulty_hosts(replayed(log)) == {"a"}


@pytest.mark.parametrize("form", ["clush -b", "journalctl -o export", "journalctl -o json-pretty"])
def test_a_host_is_found_across_the_end_of_a_chunk(form):
    first, second = (filled(NAMING[form], host, FATAL) for host in ("gpu-1", "gpu-2"))
    for short in range(0, len(second), 7):
        filler = "x" * (CHUNK_BYTES - len(first) - short - 2)
        assert faulty_hosts(replayed(f"{first}{filler}\n\n{second}")) == {"gpu-1", "gpu-2"}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "utf-16-le", "utf-16-be", "utf-32"])
@pytest.mark.parametrize("space", [" ", "\N{NO-BREAK SPACE}"])
def test_every_encoding_of_unicode(encoding, space):
    log = f"\x1b[32m{UP}\x1b[0m usb 1-1: new\r\n{UP} {FATAL}\r\n".replace(" ", space)
    for content in (log.encode(encoding), gzip.compress(log.encode(encoding))):
        assert [(found.line, found.signal.code) for found in replayed(content).seen] == [(2, 79)]


def test_a_stray_byte_does_not_make_a_log_another_encoding():
    for byte in range(128, 256):
        for padding in (b"", b" "):
            log = b"usb 1-1: %c%b\n%b\n" % (byte, padding, FATAL.encode())
            assert replayed(log).would_taint, byte


def test_a_carriage_return_within_a_log_starts_no_line():
    console = replayed(f"{UP} usb 1-1: new\r\r\n{UP} {FATAL}\r\r\n")
    assert [found.line for found in console.seen] == [2]
    quoted = replayed(f"{UP} usb 1-1: new\n{DAY} gpu-1 job[7]: 50%\r{UP} {FATAL}\n")
    assert (quoted.seen, quoted.passed_over.count) == ([], 1)


def test_too_many_hosts_are_refused(monkeypatch):
    monkeypatch.setattr(run, "MOST_HOSTS", 50)
    assert len(faulty_hosts(replayed(syslog(*((f"n{n}", FATAL) for n in range(50)))))) == 50
    with pytest.raises(InputError, match=r"line 51 .* more than 50 hosts"):
        replayed(syslog(*((f"n{n}", FATAL) for n in range(51))))


def test_health_gets_ten_repeats_in_each_boot(monkeypatch):
    heard, on_signals = [], machine.on_signals
    monkeypatch.setattr(
        machine, "on_signals", lambda *given: heard.extend(given[1]) or on_signals(*given)
    )
    storm = "NVRM: update: Failed to update Rx Detect Link mask!\n" * 25
    replay = replayed(f"{storm}{BOOT}\n{storm}")
    assert (len(heard), list(replay.nodes[""].counts.values())) == (20, [50])


def long_log(lines):
    chance = random.Random(1)
    return "".join(f"{UP} {CRASH}{chance.getrandbits(64)}\n" for _ in range(lines)).encode()


DECODERS = {
    gzip: lambda: zlib.decompressobj(31),
    bz2: bz2.BZ2Decompressor,
    lzma: lzma.LZMADecompressor,
}


@pytest.mark.parametrize("module", DECODERS)
def test_all_before_a_cut_is_read(module):
    cut = module.compress(long_log(20_000))[:-2000]
    whole_lines = DECODERS[module]().decompress(cut).count(b"\n")
    replay = replayed(cut)
    assert replay.log.damage == "the file is cut short"
    assert 10_000 < whole_lines <= len(replay.seen)


@pytest.mark.parametrize("module", DECODERS)
def test_all_before_damage_is_read(module):
    packed = module.compress(long_log(1000))
    for damaged in (packed[:-6] + b"??????", packed + packed[:4] + b"?" * 99):
        replay = replayed(damaged)
        assert (len(replay.seen), "damaged" in replay.log.damage) == (1000, True)


@pytest.mark.parametrize("module", DECODERS)
def test_streams_that_follow_each_other(module):
    replay = replayed((module.compress(long_log(1000)) + b"\0" * 8) * 2)
    assert (len(replay.seen), replay.is_complete) == (2000, True)


def test_a_code_that_is_cut_short_is_not_another_code():
    replay = replayed(gzip.compress(b"NVRM: Xid (PCI:0000:5e:00): 14")[:-4])
    assert (replay.seen, replay.passed_over.count) == ([], 1)


@pytest.mark.parametrize(
    "filler", ["a", " ", "a ", "1:", "1-", "a:", '"', '{"a":', 'a="b" ', "NVRM: ", "Xid ("]
)
def test_hostile_lines_are_quick(filler):
    began = time.process_time()
    for lead in ("", "n1: ", f"{ISO} {{"):
        for length in (900, 50_000):
            assert not replayed(f"{lead}{filler * (length // len(filler))}! {FATAL}\n").seen
    assert time.process_time() - began < 2
