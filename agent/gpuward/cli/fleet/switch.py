"""`gpuward fleet observe` and `gpuward fleet enforce`."""

from pathlib import Path

import click

from gpuward.cli.options import with_json, with_settings
from gpuward.cli.printing import echo


@click.command()
@with_json
@with_settings
def observe(as_json: bool, config_file: Path | None, assignments: tuple[str, ...]) -> None:
    """Stop every agent from adding new taints.

    It takes effect at once, with no rollout. The agents still report faults, and still lift a taint
    when its node recovers. `gpuward fleet enforce` undoes it.
    """
    effect = "No node gets a new taint. A taint that is already on lifts when its node recovers."
    _switch_to("observe", effect, as_json, config_file, assignments)


@click.command()
@with_json
@with_settings
def enforce(as_json: bool, config_file: Path | None, assignments: tuple[str, ...]) -> None:
    """Let the agents taint nodes again.

    It undoes `gpuward fleet observe`, and switches the agents back on after a cleanup. Each agent
    then follows its own setting quarantine.mode.
    """
    effect = "Each agent follows its own quarantine.mode."
    _switch_to("enforce", effect, as_json, config_file, assignments)


def _switch_to(
    mode: str, effect: str, as_json: bool, config_file: Path | None, assignments: tuple[str, ...]
) -> None:
    from gpuward import config
    from gpuward.cli.client.api_server import connected
    from gpuward.cluster.fleet import set_mode
    from gpuward.model.quarantine import Mode

    settings = config.load(config_file, assignments)
    namespace = settings.kubernetes.namespace
    with connected(settings) as api:
        set_mode(api, namespace, Mode(mode))
    text = f"The fleet in namespace {namespace} is set to {mode}. {effect}"
    echo(as_json, {"mode": mode, "namespace": namespace}, text)
