"""Patterns for what comes before the kernel's message in a line of dmesg, syslog or /dev/kmsg.

None of them matches another program's tag or free text, so other programs cannot fake a kernel
message. The kernel's syslog facility is 0, so its priorities are the single digits 0 to 7. The
patterns need `re.VERBOSE`.
"""

import re

LEVEL = r"(?:emerg|alert|crit|err|error|warn|warning|notice|info|debug)"
_KERNEL_LEVEL = rf"(?: [<\[]? (?:kern[.:]{LEVEL} | kern | {LEVEL}) [>\]]? (?:<[0-7]>)? :? \ + )"
# A day or a month in any language, or a date in figures.
_DATE_WORD = r"""(?: [^\s\d:;<>\[\]|"]{1,12}+
                   | \d{1,4}+ (?: [-/.]\d\d?[-/.]\d{1,4} | [^\s\d:;]{0,2} ) )"""
CLOCK_TIME = rf"""(?:
    (?: \d{{4}}-\d\d-\d\dT | (?:{_DATE_WORD}\ ++){{0,4}} )
    \d\d?:\d\d:\d\d (?:[.,]\d{{1,9}})? (?:Z|[+-]\d\d:?\d\d)?
    (?: \ (?: [A-Z]{{2,3}}T | UTC | MSK | WIB | [AP]M | [+-]\d\d(?::?\d\d)? | \d{{4}} ) (?=\s)
    ){{0,2}}
)"""
# dmesg's time in any of its formats.
_STAMP = r"\[ (?=[^\]]{0,64}\d[.:]\d) [^\[\]]{1,64}+ \]"
_SYSLOG = rf"""
    (?: <[0-7]> (?:1\ )? )? {_KERNEL_LEVEL}?
    (?: (?P<time> {CLOCK_TIME} | {_STAMP} | \d{{9,10}}(?:\.\d+)? ) \s+ {_KERNEL_LEVEL}{{0,2}} )?
    (?: (?! \w+\.{LEVEL}\s ) (?P<host> [\w(-][\w.:/@()-]{{0,252}}+ ) (?<!:) \s+
        (?: [\[(]? \d{{1,3}}(?:\.\d{{1,3}}){{3}} [\])]? \ + )?
        {_KERNEL_LEVEL}{{0,2}}
    )?
    kernel (?:\[0?\])?
    (?: :? (?:\ [-0]){{1,2}} \ (?: - | (?:\[[^\]]*+\])+ ) \ + \ufeff?   # RFC 5424
      | :\ +
    )
    (?: message\ repeated\ \d+\ times:\ \[\ * )?
"""
KERNEL_PREFIX = rf"""(?P<kernel_prefix>
    [0-7],\d+,(?P<microseconds>\d{{1,20}}) (?:,[^;]*)? ;            # /dev/kmsg
  | (?: {_SYSLOG}
      | <[0-7]>                                                     # dmesg -r
      | kern\ *:\ *{LEVEL}\ *:\ +                                   # dmesg -x, and Talos
    )?
    (?: (?P<iso_stamp> \d{{4}}-\d\d-\d\dT[\d:]{{8}},\d{{6}} (?:[+-][\d:]+)? ) \ + )?
    (?: (?P<stamp>{_STAMP}) :? \ * (?:{_STAMP}\ *){{0,2}} )?
    (?: \[\ *[TC]\d+\]\ * )?                                        # the calling thread or CPU
)"""
OWN_PREFIX = re.compile(KERNEL_PREFIX, re.VERBOSE)

# How a line that lacks the kernel's prefix begins if it is another program's, or a further line.
_NOT_BARE = re.compile(
    r"""[\s<\d"] | \{(?!\d)                           # indented, another facility, or JSON
      | .{0,64}? \d:\d\d:\d\d (?![.:][0-7]\b) \S*\s   # a time of day, and not a PCI address
      | [\w./@-]+ \[\d+\]:\ (?!segfault)              # a program's tag
      | (?:user|daemon|syslog|auth\w*|local\d) \ *:   # as `dmesg -x` and Talos name a facility
      | [A-Z_]+=                                      # a field of the journal
    """,
    re.VERBOSE,
)

_RECORD = re.compile(r"(?P<priority>\d{1,4}),(?P<sequence>\d{1,20}),\d+(?:,[^;]*)?;", re.ASCII)


def split_record(record: str) -> tuple[int, str | None] | None:
    """A /dev/kmsg record's sequence number and, if the kernel wrote it, its message."""
    if (header := _RECORD.match(record)) is None:
        return None
    from_kernel = int(header["priority"]) < 8
    message = record[header.end() :].partition("\n")[0]
    return int(header["sequence"]), message if from_kernel else None


def kernel_message(line: str) -> str | None:
    """What follows the kernel's prefix, whatever it says. None if the line is not the kernel's."""
    prefix = OWN_PREFIX.match(line)
    if prefix is None or not (prefix[0] or is_bare(line)):
        return None
    return message_after(prefix[0], line)


def is_bare(line: str) -> bool:
    """Whether it can be a message with no prefix at all, as `dmesg -t` prints them."""
    return not _NOT_BARE.match(line)


def message_after(prefix: str, line: str) -> str:
    """rsyslog puts a repeated message in brackets, of which the prefix has the first."""
    message = line[len(prefix) :].rstrip()
    return message.removesuffix("]") if "message repeated " in prefix else message
