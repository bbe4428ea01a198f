"""What NICs, PCIe paths and the site's patterns cost, beside the same node without them."""

import contextlib
import json

from tests.benchmarks.exporters import moving_node, running
from tests.benchmarks.measuring import Exporter, costs_while_scraped

RULES = 20
# Long enough for several rounds of the counters.
WINDOW = 120


def _start(stack, folder, *, has_rails):
    node, gpus = moving_node(folder)
    rules = []
    if has_rails:
        node.add_rails(gpus)
        node.host.add_memory()
        pattern = "LustreError: .*OST{:04x}.* was evicted"
        rules = [{"reason": f"site-{n}", "log": pattern.format(n)} for n in range(RULES)]
    # Both read YAML, as an agent with a settings file does. Its parser is no cost of the rules.
    return stack.enter_context(running(node, f"health.rules={json.dumps(rules)}"))


def rails_and_rules(folder):
    with contextlib.ExitStack() as stack:
        plain = _start(stack, folder / "plain", has_rails=False)
        full = _start(stack, folder / "full", has_rails=True)
        without, with_them = Exporter.of(plain), Exporter.of(full)
        less, more = costs_while_scraped([without, with_them], seconds=WINDOW)
        assert full.scrape().values("rdma_port_up") == [1] * 8
        assert len(full.json("/api/v1/status")["rules"]) == RULES
        assert not plain.json("/api/v1/status")["rules"]
        yield "8 H100", without.footprint(less)
        yield f"8 H100, 8 NICs, {RULES} log rules", with_them.footprint(more)
        added = f"{more.cpu - less.cpu:+.2f} ms/s, {more.memory - less.memory:+.1f} MiB"
        yield "What the NICs and the rules add", added
