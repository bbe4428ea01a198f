"""What an agent would ask of its reconciler, without the agent."""

from gpuward.cluster.node_view import Desired
from gpuward.health.debounce import Evidence
from gpuward.model.components import Component
from tests.support.bench import Bench


def _desired(*xids, is_port_down=False):
    bench = Bench(overrides={"rdma-port-down": {"severity": "failed", "raise_after": 0}}).run(3)
    for _ in range(3 if is_port_down else 0):
        bench.tick()
        bench.find({Component("rdma-port", "mlx5_0/1"): {"rdma-port-down": Evidence("DOWN")}})
    for code in xids:
        bench.xid(0, code)
    return Desired(bench.verdict, bench.progress.record)


FAILED, WELL = _desired(79), _desired()
ONE_CARD_FAILED = _desired(48)
CUT_OFF, CUT_OFF_AND_FAILED = _desired(is_port_down=True), _desired(79, is_port_down=True)
