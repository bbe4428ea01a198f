"""Writes a conversion as a settings file, as a summary, or for --json."""

import math
import textwrap
from collections.abc import Iterator
from typing import Any

import yaml

from gpuward.cli.compat.npd.conversion import Conversion, Converted
from gpuward.cli.phrases import counted
from gpuward.util.errors import InputError
from gpuward.util.logs import printable
from gpuward.util.text import LARGEST_FILE

WIDTH = 100
INDENT = "    "


def as_json(conversion: Conversion) -> dict[str, object]:
    return {
        "settings": {"health": {"rules": list(map(_entry, conversion.rules))}},
        "converted": [
            {"reason": rule.reason, "from": rule.origins, "notes": rule.notes}
            for rule in conversion.rules
        ],
        "left_out": conversion.left_out,
    }


def settings_file(conversion: Conversion) -> str:
    lines = list(_lines(conversion))
    for kept in (lines, [line for line in lines if not line.lstrip().startswith("#")]):
        text = "\n".join(kept)
        if len(text.encode()) < LARGEST_FILE:
            return text
    raise InputError(
        f"the rules would not fit in a settings file of {LARGEST_FILE // 1024} KiB; give fewer"
    )


def summary(conversion: Conversion) -> str:
    carried = sum(len(rule.origins) for rule in conversion.rules)
    total = carried + sum(bool(one.reason) for one in conversion.left_out)
    lines = [
        *_left_out(conversion),
        f"Carried over {carried} of {counted(total, 'rule')}, as {len(conversion.rules)}.",
    ]
    if noted := [rule.reason for rule in conversion.rules if rule.notes]:
        lines.append(f"Read the comments on {', '.join(noted)}.")
    if any("command" in rule.check for rule in conversion.rules):
        lines.append("Commands must be where the agent runs: `gpuward doctor` checks that.")
    return "\n".join(lines)


def _lines(conversion: Conversion) -> Iterator[str]:
    yield "# Converted from node-problem-detector (NPD) by `gpuward compat npd`."
    for line in _left_out(conversion):
        yield from _comment(line, "")
    yield "health:"
    yield "  rules:" if conversion.rules else "  rules: []"
    for rule in conversion.rules:
        for note in rule.notes:
            yield from _comment(note, INDENT)
        text = yaml.safe_dump([_entry(rule)], sort_keys=False, width=math.inf)
        yield textwrap.indent(text.rstrip("\n"), INDENT)


def _entry(rule: Converted) -> dict[str, Any]:
    entry = rule.written
    if len(entry.get("log", ())) == 1:
        entry["log"] = entry["log"][0]
    if "repeats" in entry:
        entry["repeats"] = int(entry["repeats"])
    return entry


def _left_out(conversion: Conversion) -> Iterator[str]:
    """The rules of one file that share a cause share a line."""
    alike: dict[tuple[str, str], list[str]] = {}
    for one in conversion.left_out:
        alike.setdefault((one.file, one.why), []).append(one.reason)
    for (file, why), reasons in alike.items():
        what = " in ".join(filter(None, (", ".join(dict.fromkeys(reasons)), file)))
        yield printable(f"Left out {what}: {why}.")


def _comment(text: str, indent: str) -> list[str]:
    return textwrap.wrap(
        printable(text),
        WIDTH,
        initial_indent=f"{indent}# ",
        subsequent_indent=f"{indent}#   ",
        break_long_words=False,
        break_on_hyphens=False,
    )
