"""Describes the agent's readers of settings as data, which the chart's _check.tpl applies.

A JSON schema cannot add up a duration, look inside a string of YAML, or say how to fix a value.
So the schema checks names and types, and these rules check the text that the agent would get.
Patterns are in the syntax of Go's regexp.
"""

import inspect
import re
from collections import defaultdict
from collections.abc import Callable
from itertools import permutations
from typing import Any

from gpuward.config import outputs, overrides, pools, repair, values
from gpuward.config import rules as site_rules
from gpuward.config.values import Key
from gpuward.health import catalogue
from gpuward.model.faults import Clears
from gpuward.model.metrics import READINGS
from gpuward.outputs.dcgm import counters
from gpuward.outputs.dcgm.fields import BY_NAME, other_names
from gpuward.util.linear_regex import LONGEST_PATTERN

Rule = dict[str, Any]
Reader = Callable[[Any], object]

PRINTABLE = r"[\pL\pM\pN\pP\pS ]*"
PORT = r"(6553[0-5]|655[0-2]\d|65[0-4]\d\d|6[0-4]\d{3}|[1-5]\d{4}|[1-9]\d{0,3})"  # 1 to 65535.
HOST = r"(\[[0-9a-f:.]+(%[^\]]+)?\]|[^/:?#@\[\] ]+)"
SHELL_WORD = r"""([^\s'"\\]|\\.|'[^']*'|"([^"\\]|\\.)*")+"""
SHELL_OPERATOR = r"(\|\|?|&&|[;<>])"
ANY_TEXT = (values.text, values.path, values.path_or_none, values.library)


def reader_arguments(read: Reader) -> dict[str, Any]:
    """The arguments of the function that made this reader, such as a choice's options."""
    return dict(inspect.getclosurevars(read).nonlocals) if inspect.isfunction(read) else {}


def error_message(read: Reader, wrong: object) -> str:
    """The reader's message for a wrong value, so that Helm says what the agent would say."""
    try:
        read(wrong)
    except ValueError as error:
        return str(error)
    raise AssertionError(f"{wrong!r} was meant to be refused")


def text(*requirements: tuple[str, str]) -> Rule:
    """Each requirement is a pattern for the whole value, and what to say if it does not match."""
    listed = [{"pattern": f"^(?:{pattern})$", "fix": fix} for pattern, fix in requirements]
    return {"kind": "text", "requirements": listed}


def printable(*requirements: tuple[str, str]) -> Rule:
    return text((PRINTABLE, error_message(values.text, "\0")), *requirements)


def duration(read: Any) -> Rule:
    shortest, longest = read.args
    return {
        "kind": "duration",
        "shortest": read(shortest),
        "longest": read(longest),
        "fix": f"write a duration such as 1m30s, from {shortest} to {longest}",
    }


def device_selection() -> str:
    number = r"(\d *){1,4}"  # The agent ignores spaces, wherever they are.
    span = f"{number}(- *{number})?"
    part = f"[gi] *(: *{span}(, *{span})*)?"
    return rf"(?i)f|{part}(\+ *{part})?"


def taint_key() -> Rule:
    fix = error_message(values.taint_key, "")
    foreign = {
        "pattern": f"^(?:{values.FOREIGN_TAINTS})$",
        "fix": error_message(values.taint_key, "nvidia.com/gpu"),
    }
    rule = text((r"(?:[^/]{0,253}/)?[^/]*", fix), (values.QUALIFIED_NAME, fix))
    return rule | {"bans": [foreign]}


def some_of(*options: str) -> Rule:
    return {"kind": "words", "word": rule_for(values.choice(*options))}


def commands() -> Rule:
    operator = rf"""(\\?{SHELL_OPERATOR}|'{SHELL_OPERATOR}'|"{SHELL_OPERATOR}")"""
    empty_quotes = """(''|"")*"""
    return {
        "kind": "commands",
        "line": rf"(?s)^\s*{SHELL_WORD}(\s+{SHELL_WORD})*\s*$",
        "fix": "write each command as a line whose quotes close, or as a list of words",
        "needsShell": rf"(?s)^\s*({SHELL_WORD}\s+)*{empty_quotes}{operator}{empty_quotes}(\s|$)",
        "shellFix": error_message(values.commands, "a | b"),
    }


def fault_fields() -> dict[str, Rule]:
    fields = {name: rule_for(read) for name, read in overrides.FIELDS.items() if name != "clears"}
    return fields | {"clears": some_of(*Clears)}


def fault_overrides() -> Rule:
    return {
        "kind": "overrides",
        "fix": error_message(overrides.read_overrides, ""),
        "faults": catalogue.reasons(),
        "numbered": rf"^(?:0*\d{{1,6}}|{catalogue.CODED_REASON.pattern})$",
        "fields": fault_fields(),
    }


def rule_reason() -> Rule:
    read = site_rules.SINGLE_KEYS["reason"]
    taken = "|".join([*catalogue.reasons(), catalogue.CODED_REASON.pattern, *site_rules._TAKEN])
    return text((site_rules.REASON, error_message(read, ""))) | {
        "bans": [
            {"pattern": "^drill-", "fix": "only a drill's taint starts with drill-"},
            {"pattern": f"^(?:{taken})$", "fix": "the agent has that name; choose another"},
        ]
    }


def reading_key() -> Rule:
    """A reading's name, and each of its labels once, in any order."""
    names_by_labels = defaultdict(list)
    for metric in READINGS:
        pairs = []
        for name, options in metric.labels.items():
            allowed = "|".join(map(re.escape, options))
            allowed += r"|\d+" if name in site_rules._IDS else ""
            pairs.append(rf"""{name}\s*=\s*["']*(?:{allowed})["']*""")
        orders = "|".join(r"\s*,[\s,]*".join(order) for order in permutations(pairs))
        labels = rf"\s*\{{[\s,]*(?:{orders})[\s,]*\}}"
        names_by_labels[labels if pairs else f"(?:{labels})?"].append(metric.name)
    keys = "|".join(f"(?:{'|'.join(names)}){labels}" for labels, names in names_by_labels.items())
    fix = "write a key of a device's `readings` in `gpuward status --json`, with all its labels"
    return text((f"(?:gpuward_)?(?:{keys})", fix))


def health_rules() -> Rule:
    single = site_rules.SINGLE_KEYS
    number = rf"[-+]?{values.NUMBER}(?:[eE][-+]?\d{{1,2}})?"
    special = {
        "reason": rule_reason(),
        "reading": reading_key(),
        **dict.fromkeys(("above", "below"), text((number, error_message(single["above"], "")))),
        "repeats": text((r"0*[1-9]\d{0,8}", error_message(single["repeats"], "0"))),
        "command": commands() | {"isOne": True},
        "log": {
            "kind": "patterns",
            "longest": LONGEST_PATTERN,
            "unlikeLines": site_rules._UNLIKE_LINES,
            "tooWide": error_message(site_rules._patterns, ".*"),
        },
    }
    plain = {name: rule_for(read) for name, read in single.items() if name not in special}
    return {
        "kind": "rules",
        "keys": special | plain | fault_fields(),
        "keysOfKind": site_rules.KEYS_OF_KIND,
    }


def rule_for(read: Reader) -> Rule:
    """The rule that accepts the same values as this reader."""
    arguments = reader_arguments(read)
    if read is values.flag:
        return text()  # The schema takes only true and false.
    if read in ANY_TEXT:
        return printable()
    if getattr(read, "func", None) is values._duration:
        return duration(read)
    if read.__qualname__.startswith(values.some_of.__name__):
        return some_of(*arguments["options"])
    if options := arguments.get("options"):
        return text((f"(?i){'|'.join(map(re.escape, options))}", error_message(read, "")))
    if schemes := arguments.get("schemes"):
        url = rf"(?i)({'|'.join(schemes)})://{HOST}(:0*{PORT}?)?(/[^@?# ]*)?\??#?"
        return printable((url, error_message(read, "")))
    if read is values.count:
        return text((r"\d{1,9}", error_message(read, "")))
    if read is values.percent:  # The schema has the range.
        return text((rf"{values.NUMBER}\s*%?", error_message(read, "")))
    if read is values.address:  # The schema has the host.
        return text((f"(.*:)?{PORT}", "write :PORT, with a port from 1 to 65535"))
    if read is values.taint_key:
        return taint_key()
    if read is outputs.topic:
        return printable((r"([^$+#/]|/+[^+#/])[^+#]*", error_message(read, "")))
    if read is outputs.device_selection:
        return text((device_selection(), error_message(read, "")))
    if read is outputs.patterns:
        return {"kind": "expressions"}
    if read is values.commands:
        return commands()
    if read in (values.command, repair.reset_command):
        return commands() | {"isOne": True}
    if read is values.port_names:
        return {"kind": "words", "word": text((values.PORT_NAMES, error_message(read, [[]])))}
    if read is site_rules.read_rules:
        return health_rules()
    if read is pools.read_pools:
        return {"kind": "pools"}
    if read is overrides.read_overrides:
        return fault_overrides()
    raise SystemExit(
        f"scripts/setting_rules.py has no rule for the reader {read.__name__}: add one"
    )


def counters_list() -> dict[str, Any]:
    """The rules for templates/_counters.tpl. In a field's name, `#` is any number."""
    names = {name.upper() for name in (*BY_NAME, *other_names())}
    return {
        "row": counters.LOOSE_ROW.pattern,
        "types": list(counters.TYPES),
        "fields": sorted(names),
    }


def rules(keys: dict[str, Key]) -> dict[str, Any]:
    return {
        "counters": counters_list(),
        "durations": {
            "number": values.NUMBER,
            "span": values.SPAN,
            "unitInWords": values.UNIT_IN_WORDS,
            "seconds": values.SECONDS,
        },
        "settings": {
            name: {**rule_for(key.read), "nested": key.nested, "isPolicy": pools.is_policy(name)}
            for name, key in keys.items()
        },
    }
