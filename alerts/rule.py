"""The two kinds of rule, and the file that Prometheus reads them from.

A rule names scraped series with no `job`. The agents' job is added as the file is written.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from textwrap import indent
from typing import Literal

import yaml

from alerts.fragments import IN_MAINTENANCE
from alerts.job import from_agents

HEADER = "# Written by `python -m dashboards`, from alerts/*.py.\n"
# Every agent serves its runbooks. This is the chart's Service, which `prometheusRule.runbookUrl`
# replaces.
RUNBOOKS = "http://gpuward.gpuward.svc:9400/runbooks"


@dataclass(frozen=True)
class Record:
    """A recording rule."""

    name: str
    expr: str

    def as_data(self) -> dict[str, object]:
        return {"record": self.name, "expr": _tidy(self.expr)}


@dataclass(frozen=True, kw_only=True)
class Alert:
    """An alerting rule."""

    name: str
    severity: Literal["critical", "warning", "info"]
    needs_person: bool | str = False  # Whether one is needed now. It may be a template.
    expr: str
    summary: str
    description: str
    after: str | None = None  # Prometheus's `for`.
    labels: dict[str, str] = field(default_factory=dict)
    spares_maintenance: bool = True  # An alert with no `node` label must see to that itself.

    def as_data(self) -> dict[str, object]:
        expr = _tidy(self.expr)
        if self.spares_maintenance:
            expr = f"(\n{indent(expr, '  ')}\n) unless on (node) {IN_MAINTENANCE}"
        needs_person = self.needs_person
        if isinstance(needs_person, bool):
            needs_person = str(needs_person).lower()
        return {
            "alert": self.name,
            "expr": expr,
            **({"for": self.after} if self.after else {}),
            "labels": {"severity": self.severity, "needs_person": needs_person, **self.labels},
            "annotations": {
                "summary": from_agents(self.summary),
                "description": from_agents(self.description),
                "runbook": f"docs/runbooks.md#{self.name.lower()}",
                "runbook_url": f"{RUNBOOKS}#{self.name.lower()}",
            },
        }


Rule = Record | Alert


def _tidy(expr: str) -> str:
    """Indents each line by its depth in brackets, however the pieces were put together."""
    lines, depth = [], 0
    for line in map(str.strip, expr.strip().splitlines()):
        lines.append("  " * (depth - line.startswith(")")) + line)
        depth += line.count("(") - line.count(")")
    return from_agents("\n".join(lines))


class _Dumper(yaml.SafeDumper):
    """A YAML writer that puts long queries and templates in blocks, which are easier to read."""

    def represent_text(self, text: str) -> yaml.ScalarNode:
        style = None
        if "\n" in text:
            style = "|"
        elif "{{" in text and len(text) > 80:
            style = ">"
        return self.represent_scalar("tag:yaml.org,2002:str", text, style)


_Dumper.add_representer(str, _Dumper.represent_text)


def rule_file(group: str, rules: Sequence[Rule]) -> str:
    """The file has one group, so that each rule sees what those above it have just recorded."""
    data = {"groups": [{"name": group, "rules": [rule.as_data() for rule in rules]}]}
    return HEADER + yaml.dump(data, Dumper=_Dumper, sort_keys=False, width=100, allow_unicode=True)
