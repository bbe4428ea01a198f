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

    It needs no GPU and changes no cluster. A scripted fault and recovery play out, which you can
    follow on the page whose address it prints.
    """
    import os
    import tempfile
    from functools import partial

    from gpuward import config
    from gpuward.daemon.agent import Agent
    from gpuward.sim import story
    from gpuward.util import logs, tasks
    from gpuward.util.errors import InputError, UserError

    # Simulated faults must not reach a real collector that the shell's variables name.
    environment = {name: value for name, value in os.environ.items() if "OTEL_" not in name}
    with tempfile.TemporaryDirectory(prefix="gpuward-demo-") as folder:
        node = story.build_node(Path(folder))

        def start(address: str) -> Agent:
            settings = config.load(
                config_file,
                (*assignments, *node.assignments()),
                environment,
                defaults=("node=demo", address),
            )
            logs.configure(settings.log.level, settings.log.format)
            return Agent(settings, writes_to_cluster=False)

        try:
            agent = start(USUAL_ADDRESS)
        except InputError:
            raise
        except UserError:  # The usual port is taken.
            agent = start(ANY_PORT)
        click.echo(story.introduction(agent.url))
        tasks.run(agent.run(partial(story.play, node, click.echo)))
