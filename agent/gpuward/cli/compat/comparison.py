"""Scrapes two Prometheus exporters, and lists how the new one differs from the old."""

import re
from collections.abc import Iterator
from math import isclose, isnan
from pathlib import Path
from typing import NamedTuple

from prometheus_client.parser import text_string_to_metric_families

from gpuward.cli.client.channels import HttpChannel
from gpuward.util.errors import UserError

# An exporter's metrics about itself, which no dashboard of GPUs depends on.
OWN_PREFIXES = (
    "go_",
    "process_",
    "promhttp_",
    "python_",
    "gpuward_agent_",
    "gpuward_sample_age",
    "gpuward_reading_",
)
# By a name's ending, a difference that is too small to count. The two scrapes are a moment apart,
# so an idle GPU may show 0% in one and 1% in the other.
NOISE = {"_UTIL": 2, "_utilization": 2, "utilizationrate": 2, "_ACTIVE": 0.02, "_ratio": 0.02}

Labels = dict[str, str]


class Family(NamedTuple):
    """All the series of one metric name."""

    kind: str
    series: list[tuple[Labels, float]]

    @property
    def label_names(self) -> set[str]:
        return {name for labels, _ in self.series for name in labels}


class Difference(NamedTuple):
    """One thing that the new exporter lacks or changes."""

    metric: str
    kind: str
    detail: str


class Comparison(NamedTuple):
    """The whole result. It is public, as `compat diff --json`."""

    equal_series: int
    differences: list[dict[str, str]]
    added_metrics: list[str]
    added_labels: list[str]

    @property
    def text(self) -> str:
        lines = ["{metric}: {detail}".format(**found) for found in self.differences]
        lines.append(
            f"{self.equal_series} series agree, with {len(self.differences)} differences. "
            f"The new exporter adds {len(self.added_metrics)} metrics"
            + (f", and the labels {', '.join(self.added_labels)}." if self.added_labels else ".")
        )
        return "\n".join(lines)


def scrape(url: str, ca_file: Path | None) -> dict[str, Family]:
    channel = HttpChannel(url, ca_file)
    text = channel.get("/metrics", "").decode(errors="replace")
    kinds = dict(re.findall(r"^# TYPE (\S+) (\w+)", text, re.MULTILINE))
    # The parser would add _total to counters, where we need the names as Prometheus stores them.
    bare = re.sub(r"^#.*", "", text, flags=re.MULTILINE)
    found: dict[str, Family] = {}
    try:
        for family in text_string_to_metric_families(bare):
            for name, labels, value, *_ in family.samples:
                series = found.setdefault(name, Family(kinds.get(name, "untyped"), [])).series
                series.append(({key: text for key, text in labels.items() if text}, value))
    except (ValueError, IndexError):
        raise UserError(f"{channel.where} does not serve Prometheus's text format") from None
    found = {name: family for name, family in found.items() if not name.startswith(OWN_PREFIXES)}
    if not found:
        raise UserError(f"{channel.where} serves no metric yet")
    return found


def compare(old: dict[str, Family], new: dict[str, Family], *, tolerance: float) -> Comparison:
    differences: list[Difference] = []
    equal = 0
    added_labels: set[str] = set()
    for name, family in old.items():
        if name not in new:
            differences.append(Difference(name, "name", "only the old exporter has it"))
            continue
        added_labels |= new[name].label_names - family.label_names
        for found in _compare_family(name, family, new[name], tolerance):
            if found is None:
                equal += 1
            else:
                differences.append(found)
    added = sorted(new.keys() - old.keys())
    return Comparison(
        equal, [found._asdict() for found in differences], added, sorted(added_labels)
    )


def _compare_family(
    name: str, old: Family, new: Family, tolerance: float
) -> Iterator[Difference | None]:
    """Yield each difference, and None for each series that agrees."""
    if old.kind != new.kind:
        yield Difference(name, "type", f"was a {old.kind}, is a {new.kind}")
    if lost := old.label_names - new.label_names:
        yield Difference(name, "labels", f"has lost the labels {', '.join(sorted(lost))}")
    noise = next((room for ending, room in NOISE.items() if name.endswith(ending)), 0)
    for labels, before in old.series:
        wanted = {key: value for key, value in labels.items() if key not in lost}.items()
        nearest, after = max(new.series, key=lambda series: len(wanted & series[0].items()))
        which = ",".join(f"{key}={labels[key]}" for key in _identifying_labels(old, labels))
        if changed := sorted(wanted - nearest.items()):
            detail = "; ".join(
                f"{key} was {was!r}, is {nearest.get(key, '')!r}" for key, was in changed
            )
            yield Difference(name, "series", f"{{{which}}} has no twin. In the nearest, {detail}")
        elif isclose(before, after, rel_tol=tolerance, abs_tol=noise) or (
            isnan(before) and isnan(after)
        ):
            yield None
        else:
            yield Difference(name, "value", f"{{{which}}} was {before:.15g}, is {after:.15g}")


def _identifying_labels(family: Family, labels: Labels) -> list[str]:
    """A few labels, short ones first, that are enough to tell this series from the others."""
    rivals = [other for other, _ in family.series if other != labels]
    chosen = []
    for key in sorted(labels, key=lambda key: len(labels[key])):
        alike = [other for other in rivals if other.get(key) == labels[key]]
        if len(alike) < len(rivals):
            rivals = alike
            chosen.append(key)
    return chosen
