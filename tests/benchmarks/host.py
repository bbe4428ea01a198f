"""What NICs, PCIe paths and the site's patterns cost, beside the same node without them."""

import contextlib
import json
import time

from gpuward.sim.node import SimulatedNode
from tests.benchmarks.measuring import WARM_UP, Exporter, cpu_while_scraped, running

RULES = 20
# Long enough for several rounds of the counters.
WINDOW = 120


def _start(stack, folder, *, has_rails):
    node = SimulatedNode(folder)
    gpus = node.add("h100", 8)
    node.set_in_motion()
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
        time.sleep(WARM_UP)
        assert full.scrape().values("rdma_port_up") == [1] * 8
        assert len(full.json("/api/v1/status")["rules"]) == RULES
        assert not plain.json("/api/v1/status")["rules"]
        without, with_them = Exporter.of(plain), Exporter.of(full)
        cpu = cpu_while_scraped(without, with_them, seconds=WINDOW)
        yield "8 H100", f"{without.page()}; {cpu[0]:.2f} ms/s; {without.size()}"
        yield (
            f"8 H100, 8 NICs, {RULES} log rules",
            f"{with_them.page()}; {cpu[1]:.2f} ms/s; {with_them.size()}",
        )
        memory = with_them.memory() - without.memory()
        yield "What the NICs and the rules add", f"{cpu[1] - cpu[0]:+.2f} ms/s, {memory:+.1f} MiB"
