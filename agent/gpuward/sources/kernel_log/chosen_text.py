"""Finds the parts of a kernel message that a user chose: names of processes, files and the like.

The kernel does not mark them, so this is a list of the forms in which it prints them. Each group
of a form is such a part. A name may imitate the text around it, so a group always takes as much
as it can, and every form is tried on the whole message.
"""

import re

STAND_IN = "x"  # It fits whatever a pattern is likely to allow for a name: \S+, \w+ or .*

# A process's name: up to 15 bytes of any kind, which the log may have escaped.
_NAME = r"(?>\\x[0-9a-f]{2}|#[0-3][0-7]{2}|.){1,15}"
_AFTER_A_LEADING_NAME = (
    r"\[\d+\][: ]",
    r" \(\d+\)(?::| used | uses | possible )",
    r"\(\d+\)(?:: Attempt to | used | uses | possible )",
    r"/\d+: ",
    r" invoked oom-killer",
    r": (?:page allocation|vmalloc|Corrupted page table|using deprecated|sending ioctl)",
    r" (?:uses obsolete|calls setitimer|wrote to \S+ when)",
    r" +[RSDTI] +(?:running task|[0-9a-f]+ +\d+ +\d)",  # An old kernel's list of tasks.
)
_FORMS = (
    # Crashes.
    rf"^(NAME)(?={'|'.join(_AFTER_A_LEADING_NAME)})",
    r"^[\w/]{1,20}: (NAME)(?:\[\d+\][: ]|/\d+ |\(\d+\)[: ])",  # As after `traps: `.
    r"^(?>.*?\[\d+\])(?>.*?\b(?:n?ip[ :]|unhandled )).*? in (.*)",  # The file in which it crashed.
    r"#(?:AC|DB): (NAME)/\d+ ",
    # Only a program writes its name like this, but for the kernel's few reports about one.
    r"^([\w.@-]+\[\d+\]: (?!segfault at|unhandled |bad frame|undefined instr|memfd_create).*)",
    # The OOM killer.
    r"(?:rocess|[Pp]id|victim|killer|tgid|by|coredump:)[ :]?\d+ ?\((NAME)\)",
    r"^\[ *\d+\](?: +-?\d+){6,11} (.*)",
    r"task=(?:\d+:)?(NAME(?=,pid=)|NAME)",
    r"cpuset=(.*(?=[, ]mems_allowed=)|.*)",
    r"oom_memcg=(.*(?=,task_memcg=)|.*)",
    r"task_memcg=(.*(?=,task=)|.*)",
    r"^(?:Memory cgroup stats for|cgroup: fork rejected by pids controller in) (.*)",
    r"^Tasks? in (/.*(?= killed as a result| are going to be)|/.*)",
    r"as a result of limit of (.*)",
    # Hangs, warnings and stack traces.
    r"(?:task|[Kk]illing|SIGBUS to|signal to) (NAME):\d+\b",
    r"task:(NAME) +state:",
    r"s! \[(NAME):\d+\]",
    r"(?:atomic|section): (NAME)/(?:\d|0x)",
    r"Comm: ?(NAME(?= Not tainted| Tainted:| Kdump:| Pid:)|NAME)",
    r"comm[:=] ?(NAME)",
    r"comm (NAME): ",
    r"in process (NAME) +p(?:fn|te):",
    r"held by (NAME)/\d+",
    r"^[> ][RSDTtXZPI] +(NAME) +\d+ +-?\d+\.\d",  # The scheduler's list of tasks.
    # Complaints about a system call.
    r"(?:TCP|ioctl32)\((NAME):\d+\)",
    r"^(?:x86/PAT|uprobe): (NAME):\d+ ",
    r"^(?:random|Lockdown): (NAME): ",
    r"(?:by|from|hard\):|soft\):) (NAME) ?[(\[](?:pid: )?\d+[)\]]",
    r"(?:fscrypt|\[Deprecated\]): (NAME) \(pid \d+\)",
    r"\S: (NAME):? (?:using old (?:stat|ioctl)|forgot to set AF_INET|should use fallocate)",
    r"(?:program|process) (NAME) (?:is using a deprecated|not setting count|did not enable)",
    r" job:'(.*)'",  # Lustre's name for a job, which is its process's unless the site sets another.
    # The accelerators' drivers.
    r"pid[=:] ?[^,]{1,16}, name[=:] ?(NAME(?=, )|NAME)",
    r"(?:[Pp]rocess|thread|[Tt]ask)(?: name)?:? (NAME),? \(?pid\b",
    # Names in quotes, paths, and options of mounts.
    r"`(.*)'",
    r"(?:process|task|the client|netlink:|vm86:|pid=\d+|ptrace \w+ of) ['\"](.*)['\"]",
    r"(?:for file|File:|: path|Core dump to) (.*(?= PID: | \(pid: )|.*)",
    r"(?:[Uu]n(?:known|recogni[sz]ed) (?:parameter|(?:mount )?option)|Bad value for) (.*)",
    r"^overlayfs: [^'\"(]*['\"(](.*)",
    # What a user calls a device, a network interface, or a firewall's rule.
    r"^(?:usb \S+ (?:Product|Manufacturer|SerialNumber)|input): (.*)",
    r"(?<!\S)(\S+): (?:renamed from (\S+)|(?:entered|left) \w+ mode|link becomes ready)",
    r"^device (\S+) (?:entered|left) ",
    r"^(\S+): port \d+\((\S+)\) entered ",
    r"waiting for (\S+) to become free",
    r"^(.*)IN=\S* OUT=",
)
_AUDIT = re.compile(r"(?:audit: )?type=\d+ audit\(\d+\.\d+:\d+\)")
# An audit record spells in hex any value with a space or a quote in it, so its forms are exact.
_AUDIT_KEYS = (
    r"o?comm|\w*name|exe|path|cwd|proctitle|a\d+(?:\[\d+\])?|profile|peer|target|key|options"
)
_AUDIT_FORMS = (rf' (?:{_AUDIT_KEYS})=(?:"([^"]*)|(\S+))', r" msg='(.*)")

_PATTERNS = [re.compile(form.replace("NAME", _NAME), re.DOTALL) for form in _FORMS]
_AUDIT_PATTERNS = [re.compile(form, re.DOTALL) for form in _AUDIT_FORMS]


def masked(message: str) -> str:
    """The message with `STAND_IN` in place of each part that a user chose."""
    spans = [
        span
        for pattern in (_AUDIT_PATTERNS if _AUDIT.match(message) else _PATTERNS)
        for match in pattern.finditer(message)
        for span in match.regs[1:]
        if span[0] < span[1]
    ]
    parts, done = [], -1
    for start, end in sorted(spans):
        if start > done:
            parts += [message[max(done, 0) : start], STAND_IN]
        done = max(done, end)
    return "".join([*parts, message[max(done, 0) :]])
