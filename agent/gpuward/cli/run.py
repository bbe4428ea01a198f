"""`gpuward run`: starts the agent."""

from pathlib import Path

import click

from gpuward.cli.options import with_settings


@click.command()
@with_settings
def run(config_file: Path | None, assignments: tuple[str, ...]) -> None:
    """Run the agent on this machine.

    The agent reads the accelerators and the kernel's log, serves metrics and a status page on port
    9400 (the setting http.listen), and in Kubernetes taints the node when a device fails. It runs
    until it is stopped, and takes up changes of policy in its --config file as they are made.
    """
    from gpuward import config
    from gpuward.daemon.settings import file as settings_file
    from gpuward.util import logs

    file = settings_file.follow(config_file, assignments) if config_file else None
    settings = file.value if file else config.load(None, assignments)
    logs.configure(settings.log.level, settings.log.format)
    settings_file.log_warnings(config_file, assignments)

    from gpuward.daemon.agent import Agent
    from gpuward.util import tasks

    words = [f"--config={config_file}"] if config_file else []
    words += [f"--set={assignment}" for assignment in assignments]
    tasks.run(Agent(settings, file=file, settings_words=words).run())
