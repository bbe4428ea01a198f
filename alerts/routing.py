"""Makes the second routing file from the first, so that the two differ only in what pages."""

from pathlib import Path
from typing import Any

import yaml

PAGE, TICKET = "platform-page", "platform-ticket"
HEADER = """\
# Routing that pages only when a person is needed now, by the label `needs_person`. A failure on a
# node that is quarantined, or only observed, is a ticket. Use it in place of alertmanager.yaml,
# whose comments explain the rest.
# Written by `python -m dashboards`, from alertmanager.yaml and alerts/routing.py.
"""

_PAGES = {
    "matchers": ['needs_person = "true"'],
    "receiver": PAGE,
    "group_by": ["cluster", "alertname", "node", "wave", "class"],
    "group_wait": "30s",
    "group_interval": "5m",
    "repeat_interval": "4h",  # Work is still landing on a broken node.
    # Long enough for the first node's own page, which says the same and more, to inhibit it.
    "routes": [{"matchers": ['alertname = "GpuwardBudgetExhausted"'], "group_wait": "3m"}],
}
_UNTAINTED = ("GpuwardQuarantineWithheld", "GpuwardTaintMissing")
_INHIBIT_RULES = [
    {
        "source_matchers": ['alertname = "GpuwardQuarantineWithheld"', 'cause = "budget"'],
        "target_matchers": ['alertname = "GpuwardBudgetExhausted"'],
        "equal": ["cluster"],
    },
    {
        "source_matchers": ['alertname = "GpuwardManyFailed"', 'needs_person = "true"'],
        "target_matchers": [f'alertname =~ "{"|".join(_UNTAINTED)}"'],
        "equal": ["cluster", "wave"],
    },
]


def _hides_an_untainted_node(rule: dict[str, Any]) -> bool:
    return any(name in matcher for name in _UNTAINTED for matcher in rule["target_matchers"])


def by_need() -> str:
    config = yaml.safe_load(Path(__file__).with_name("alertmanager.yaml").read_text("utf-8"))
    (ours,) = config["route"]["routes"]
    for route in ours["routes"]:
        if route.get("receiver") == PAGE:
            route["receiver"] = TICKET
    ours["routes"].insert(0, _PAGES)
    kept = [rule for rule in config["inhibit_rules"] if not _hides_an_untainted_node(rule)]
    config["inhibit_rules"] = kept + _INHIBIT_RULES
    return HEADER + yaml.safe_dump(config, sort_keys=False, default_flow_style=None, width=120)
