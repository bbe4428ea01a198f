"""What an agent would ask of its reconciler, without the agent."""

from gpuward.cluster.node_view import Desired
from tests.support.bench import Bench


def _desired(*xids):
    bench = Bench().run(3)
    for code in xids:
        bench.xid(0, code)
    return Desired(bench.verdict, bench.progress.record)


FAILED, WELL = _desired(79), _desired()
