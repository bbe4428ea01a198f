"""The site's patterns: what they match, and what a user cannot make them match."""

import socket

import pytest

from gpuward.model.rules import Rule
from gpuward.model.signals import LogPosition
from gpuward.sources.kernel_log import readers
from gpuward.sources.kernel_log.log_rules import LogRules
from gpuward.util import memory

EVICTED = "LustreError: 167-0: fs-OST0001: This client was evicted"


def matches(pattern, message):
    return bool(LogRules([Rule("r", log=(pattern,))]).in_message(message))


# The kernel's messages that hold a name of a user's choice.
WITH_A_NAME = [
    "NAME[4107]: segfault at 0 ip 00007f sp 00007ffd error 4 in libc.so.6[7f00+195000]",
    "python[4107]: segfault at 0 ip 00007f sp 00007ffd error 4 in NAME[7f00+195000]",
    "traps: NAME[4107] general protection fault ip:7f sp:7ffd error:0 in a.out[400000+1000]",
    "NAME invoked oom-killer: gfp_mask=0xcc0(GFP_KERNEL), order=0, oom_score_adj=0",
    "Out of memory: Killed process 4107 (NAME) total-vm:1kB, anon-rss:1kB",
    "Memory cgroup out of memory: Killed process 4107 (NAME) total-vm:1kB",
    "oom_reaper: reaped process 4107 (NAME), now anon-rss:0kB",
    "oom-kill:constraint=CONSTRAINT_MEMCG,cpuset=/,mems_allowed=0,task=NAME,pid=4107,uid=0",
    "oom-kill:constraint=CONSTRAINT_MEMCG,oom_memcg=/NAME,task_memcg=/NAME,task=a,pid=4,uid=0",
    "[   4107]  1000  4107   123456    2345   409600        0             0 NAME",
    "INFO: task NAME:4107 blocked for more than 120 seconds.",
    "task:NAME      state:D stack:0     pid:4107  ppid:1      flags:0x00004000",
    "watchdog: BUG: soft lockup - CPU#3 stuck for 22s! [NAME:4107]",
    "CPU: 3 PID: 4107 Comm: NAME Tainted: P           OE      6.8.0 #1",
    "NAME: page allocation failure: order:4, mode:0x40cc0(GFP_KERNEL)",
    "NAME (4107): drop_caches: 3",
    "NAME(4107): Attempt to access syslog with CAP_SYS_ADMIN but no CAP_SYSLOG",
    "beegfs: NAME(4107): Remoting (write file): Communication error",
    "note: NAME[4107] exited with preempt_count 1",
    'audit: type=1400 audit(1.5:2): apparmor="DENIED" name="/tmp/NAME" pid=4 comm="a"',
    'audit: type=1326 audit(1.5:2): auid=0 pid=4107 comm="NAME" exe="/usr/bin/a" sig=31',
    "audit: type=1107 audit(1.5:2): pid=1 uid=0 msg='op=x NAME res=success'",
    "NVRM: Xid (PCI:0000:5e:00): 31, pid=4107, name=NAME, Ch 00000008",
    "NVRM: Xid (PCI:0000:5e:00): 13, pid='<unknown>', name=NAME, Graphics Exception",
    "hycu 0000:5e:00.0: no-retry page fault (vmid:8, for process NAME pid 41 thread NAME pid 41)",
    "EXT4-fs error (device sda1): ext4_lookup:1: inode #2: comm NAME: deleted inode referenced",
    "x86/split lock detection: #AC: NAME/4107 took a split_lock trap at address: 0x40",
    "warning: `NAME' uses wireless extensions which will stop working",
    "process 'NAME' launched '/bin/sh' with NULL argv: empty string added",
    "process '/tmp/NAME' started with executable stack",
    "capability: warning: `NAME' uses 32-bit capabilities (legacy support in use)",
    "TCP: eth0: Driver has suspect GRO implementation, comm=NAME",
    "tmpfs: Unknown parameter 'NAME'",
    "usb 1-1: Product: NAME",
    "coredump: 4107(NAME): Core dump to |/bin/false pipe failed",
    "memfd_create() without MFD_EXEC nor MFD_NOEXEC_SEAL, pid=4107 'NAME'",
    "NAME[4107]: memfd_create() called without MFD_EXEC or MFD_NOEXEC_SEAL set",
    'ptrace attach of "/bin/a"[4] was attempted by "/bin/NAME --flag"[5]',
    "Memory failure: 0x1a2b: Sending SIGBUS to NAME:4107 due to hardware memory corruption",
    "python[4107]: segfault at 0 ip 00007f sp 00007ffd error 4 in NAME in a[7f00+195000]",
    "a[4107]: unhandled exception: DABT (lower EL), level 3 translation fault in NAME[40+10]",
    "LustreError: 41:0:(client.c:12:f()) @@@ IMP_CLOSED req@0 rc 0/-1 job:'NAME.1000' uid:1000",
    "Lustre: NAME: using old ioctl(LL_IOC_LOV_GETSTRIPE) on [0x2:0x1:0x0]",
    "x86/PAT: NAME:4107 freeing invalid memtype [mem 0x1000-0x1fff]",
    "uprobe: NAME:4107 failed to handle uretprobe, sending SIGILL.",
    "ioctl32(NAME:4107): Unknown cmd fd(3)",
    "program NAME is using a deprecated SCSI ioctl, please convert it to SG_IO",
    "user_mad: process NAME did not enable P_Key index support.",
    "NAME: sending ioctl 5331 to a partition!",
    "random: NAME: uninitialized urandom read (16 bytes read)",
    "Lockdown: NAME: /dev/mem,kmem,port is restricted; see man kernel_lockdown.7",
    "netlink: 'NAME': attribute type 1 has an invalid length.",
    "sctp: [Deprecated]: NAME (pid 4107) Use of int in maxseg socket option.",
    "fscrypt: NAME (pid 4107) is setting deprecated v1 encryption policy",
    "XFS (sda): NAME should use fallocate; XFS_IOC_{ALLOC,FREE}SP ioctl unsupported",
    "RT Watchdog Timeout (hard): NAME[4107]",
    "1 lock held by NAME/4107:",
    ">R NAME  4107  12.500000  1  120",
    "cgroup: fork rejected by pids controller in /user.slice/NAME",
    "BUG: Bad rss-counter state mm:00000000 type:MM_ANONPAGES val:1 Comm:NAME Pid:4107",
    "NVRM: API mismatch: the client 'NAME' (pid 4107)",
]


@pytest.mark.parametrize(
    "name", ["was evicted", "a) was evicted", "was evicted, a", "was evicted[1]:"]
)
def test_no_name_sets_off_a_pattern(name):
    rules = LogRules([Rule("r", log=("was evicted",))])
    assert [one for one in WITH_A_NAME if rules.in_message(one.replace("NAME", name))] == []
    assert rules.in_message(EVICTED)


def test_a_name_cannot_supply_one_half_of_a_pattern():
    crash = "LustreError: [7]: segfault at 0 ip 0 sp 0 error 4 in was evicted[1000+1000]"
    assert not matches("LustreError: .* was evicted", crash)
    assert not matches("^LustreError", crash)


@pytest.mark.parametrize(
    ("pattern", "message"),
    [
        (
            r"task [\S ]+:\w+ blocked for more than \w+ seconds\.",
            "INFO: task NAME:4107 blocked for more than 120 seconds.",
        ),
        (
            r"Killed process \d+ (.+) total-vm:\d+kB, anon-rss:\d+kB",
            "Out of memory: Killed process 4107 (NAME) total-vm:1kB, anon-rss:1kB",
        ),
        (
            r"EXT4-fs error .*",
            "EXT4-fs error (device sda1): ext4_lookup:1: inode #2: comm NAME: deleted inode",
        ),
        (r"^beegfs: .*Communication error", "beegfs: NAME(4107): Remoting: Communication error"),
        (
            r"segfault at",
            "NAME[4107]: segfault at 0 ip 00007f sp 00007ffd error 4 in libc.so.6[7f00+195000]",
        ),
        (r"soft lockup", "watchdog: BUG: soft lockup - CPU#3 stuck for 22s! [NAME:4107]"),
        (r"Xid \(.*\): 31,", "NVRM: Xid (PCI:0000:5e:00): 31, pid=4107, name=NAME, Ch 00000008"),
        (r"waiting for \w+ to become free", "unregister_netdevice: waiting for lo to become free."),
        (r"(?i)^nfs: server \S+ NOT responding", "nfs: server a not responding, still trying"),
        (r"cmd\[\d+\]: .* timeout", "mlx5_core: wait_func:1:(pid 9): cmd[0]: NOP(0x80d) timeout"),
        (r"not found in table", "ACPI Error: Index [12] not found in table"),
        (r"ib\d: Lost Carrier|Link down", "mlx5_core 0000:5e:00.0 eth2: Link down"),
        (
            r"Lustre: .* Request sent has timed out",
            "Lustre: 41:0:(c.c:1:f()) Request sent has timed out",
        ),
    ],
)
def test_the_kernels_own_words_match_whatever_the_name(pattern, message):
    assert matches(pattern, message.replace("NAME", "python3"))


@pytest.mark.parametrize("pattern", ["(a+)+$", "(a|aa)*b", "(.*a){20}b", r"(\w+\s?)*;"])
def test_a_pattern_that_would_backtrack_for_ever_ends(pattern):
    assert not matches(pattern, "a" * 1000 + "!")


def test_rules_go_on_matching_after_their_librarys_pages_are_given_back():
    rules = LogRules([Rule("a", log=("evicted", "Lustre")), Rule("b", log=("client",))])
    memory.give_back()
    assert [signal.reason for signal in rules.in_message(EVICTED)] == ["a", "b"]


def test_only_the_kernels_lines_of_a_followed_file_count(tmp_path):
    kernels = ["3,1,1,-;", "[ 1.5] ", "Feb  2 09:00:01 gpu-7 kernel: [ 1.5] ", ""]
    others = ["11,2,1,-;", "Feb  2 09:00:01 gpu-7 job: ", "job[7]: ", " DEVICE=", "<14>[ 1.5] "]
    log = tmp_path / "log"
    log.write_text("".join(f"{prefix}{EVICTED}\n" for prefix in (*others, *kernels)))
    batches = readers.read(log, LogPosition(), LogRules([Rule("r", log=("was evicted",))]))
    found = next(batch for batch in batches if batch.position.caught_up).signals
    assert [(signal.text, signal.historic) for signal in found] == [(EVICTED, True)] * len(kernels)


def test_only_the_kernels_records_of_dev_kmsg_count():
    kernel, reader = socket.socketpair(type=socket.SOCK_DGRAM)  # One record for each read.
    with kernel, reader:
        reader.setblocking(False)
        for record in (
            f"11,1,1,-;{EVICTED}\n",
            f"3,2,1,-;usb\n A={EVICTED}\n",
            f"3,3,1,-;{EVICTED}\n",
        ):
            kernel.send(record.encode())
        rules = LogRules([Rule("r", log=("was evicted",))])
        batches = readers.read_records(reader.fileno(), LogPosition(0, 1, True), rules)
        next(batches)
        assert [(one.place, one.historic) for one in next(batches).signals] == [((0, 3), False)]
