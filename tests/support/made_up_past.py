"""Agents' series over days that never were. Times are hours from the start of that past.

It is for what takes too long to play for real. tests/monitoring/test_week.py has real agents.
"""

import time

from tests.support.prometheus import series_text

HOURS, SCRAPE = 60, 180
ORIGIN = (int(time.time()) // 3600 - HOURS) * 3600
SHOWN_AFTER_END = 1
DEVICES = 4


def at(hour):
    return ORIGIN + round(hour * 3600, 3)


def during(spans):
    return lambda hour: int(any(start <= hour < end for start, end in spans))


class Node:
    """A node that is scraped from `start` to `end`, except in `off`."""

    def __init__(self, name, start=0, end=HOURS, *, off=(), job="agents", is_old=False, pid=1):
        self.name, self.job, self.off = name, job, list(off)
        self.new_pod_at = None
        self.held, self.maintenance, self.starts = [], [], []
        self.dry_run = self.by_device = False
        self.use = {gpu: lambda _: 0.9 for gpu in range(DEVICES)}
        self._life, self._is_old, self._pid, self._series = (start, end), is_old, pid, []

    def add(self, metric, value, start=0, end=HOURS, **labels):
        """`value` is a number, or a function of the hour."""
        self._series.append((metric, value, start, end, labels))

    def card(self, gpu):
        return {"vendor": "nvidia", "gpu": gpu, "uuid": f"GPU-{self.name}-{gpu}"}

    def incident(self, reason, start, end=None, *, gpu=0, phases=(), name=None, **labels):
        """`phases` has (hour, labels) for each change. The label `now` is its present severity."""
        its = {"incident": name or f"{self.name}-{start}"}
        labels = {
            "reason": reason,
            "class": "bus",
            "severity": "failed",
            "action": "reset",
        } | labels
        if gpu is not None:
            card = {**self.card(gpu), "serial": f"S-{self.name}-{gpu}", "device": f"0000:3{gpu}:00"}
            labels = card | labels
        gone = HOURS if end is None else end + SHOWN_AFTER_END
        changes = [(start, {}), *phases]
        for (since, change), (until, _) in zip(changes, [*phases, (gone, {})], strict=True):
            labels = labels | change
            present = labels.pop("now", labels["severity"])
            self.add("incident_info", at(start), since, until, **its, **labels)
            self.add("incident_active", 1, since, min(until, end or HOURS), **its, severity=present)
        if end is not None:
            self.add("incident_end_timestamp_seconds", at(end), end, gone, **its)
        self.starts.append(start)

    def pod(self, namespace, name, gpu, start, end, use, share=1):
        its = {**self.card(gpu), "workload_namespace": namespace, "workload_pod": name}
        self.add("allocation_info", 1, start, end, **its)
        self.add(
            "workload_allocated_seconds_total",
            lambda hour: (hour - start) * 3600 * share,
            start,
            end,
            **its,
        )
        if use is not None:
            self.add("workload_utilization_ratio", use, start, end, **its)

    def _standard_series(self):
        yield "build_info", 1, {}
        yield "agent_start_time_seconds", self._pid, {}
        if self.job == "agents":
            mode = {"dry_run": str(self.dry_run).lower()}
            yield "quarantine_mode", 1, {}
            yield "quarantine_applied", during(self.held), mode
            if self.by_device:
                yield "quarantine_by_device", during(self.held), mode
        if self.maintenance:
            yield "maintenance", during(self.maintenance), {}
        if not self._is_old:
            yield (
                "incidents_total",
                lambda hour: sum(one <= hour for one in self.starts),
                {"class": "bus"},
            )
        for gpu, use in self.use.items():
            yield "device_info", 1, self.card(gpu) | {"serial": f"S-{self.name}-{gpu}"}
            yield "utilization_ratio", use, self.card(gpu)

    def lines(self, outages):
        """Scrapes fall between the round times at which things happen."""
        is_alive, is_off = during([self._life]), during([*self.off, *outages])
        every = ((number + 0.5) * SCRAPE / 3600 for number in range(HOURS * 3600 // SCRAPE))
        scrapes = [hour for hour in every if is_alive(hour) and not is_off(hour)]
        standard = [(name, value, 0, HOURS, its) for name, value, its in self._standard_series()]
        change = self.new_pod_at or HOURS
        for metric, value, start, end, labels in standard + self._series:
            for pod, since, until in (
                ("a", start, min(end, change)),
                ("b", max(start, change), end),
            ):
                target = {"job": self.job, "node": self.name, "pod": f"gpuward-{pod}"}
                name = series_text(
                    metric if metric == "up" else f"gpuward_{metric}", target | labels
                )
                for hour in scrapes:
                    if since <= hour < until:
                        yield f"{name} {value(hour) if callable(value) else value} {at(hour)}"
