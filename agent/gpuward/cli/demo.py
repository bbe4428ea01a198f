"""`gpuward demo`: the real agent, on simulated devices."""

from pathlib import Path

import click

from gpuward.cli.options import with_settings

USUAL_ADDRESS = "http.listen=127.0.0.1:9400"
ANY_PORT = "http.listen=127.0.0.1:0"


@click.command()
@with_settings
def demo(config_file: Path | None, assignments: tuple[str, ...]) -> None:
    """Try the agent on a simulated node.

    It needs no GPU, no cluster and no root. A GPU fails under a job, and the node is tainted. The
    agent evicts the job, resets the GPU and tests it, and the node returns to service. You can
    follow that on the page whose address it prints.
    """
    import contextlib
    import os
    import shlex
    import tempfile

    from gpuward import config
    from gpuward.daemon.agent import Agent
    from gpuward.sim import story
    from gpuward.sim.cluster import SimulatedCluster
    from gpuward.sim.kubelet import SimulatedKubelet
    from gpuward.util import logs, tasks
    from gpuward.util.errors import InputError, UserError

    # Simulated faults must not reach a real collector that the shell's variables name.
    environment = {name: value for name, value in os.environ.items() if "OTEL_" not in name}
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="gpuward-demo-")))
        node, kubelet = story.build_node(folder), SimulatedKubelet()
        simulated = node.assignments(stack.enter_context(kubelet.serving(folder)))

        def start(address: str) -> tuple[Agent, SimulatedCluster]:
            settings = config.load(
                config_file,
                (*assignments, *simulated, *story.harmless_repairs(node)),
                environment,
                defaults=(*story.DEFAULTS, address),
            )
            logs.configure(settings.log.level, settings.log.format)
            # Without them, a command from the demo's page would go to this machine's real agent.
            options = shlex.join(["--set", f"state_dir={settings.state_dir}"])
            agent = Agent(
                settings, writes_to_cluster=False, banner=story.BANNER, command_options=options
            )
            cluster = SimulatedCluster(settings, kubelet, lambda: agent.state, agent.observe)
            agent.repairs.open(cluster)
            return agent, cluster

        try:
            agent, cluster = start(USUAL_ADDRESS)
        except InputError:
            raise
        except UserError:  # The usual port is taken.
            agent, cluster = start(ANY_PORT)
        click.echo(story.introduction(agent.url))
        told = story.Story(node, kubelet, cluster, lambda: agent.state, click.echo)
        tasks.run(agent.run(cluster.run, told.play))
