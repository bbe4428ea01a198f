import sys
from pathlib import Path

import click

from gpuward.cli.options import echo_json, read_duration, with_json, with_patience, with_settings


@click.command()
@with_patience
@with_json
@with_settings
def doctor(
    timeout: str, as_json: bool, config_file: Path | None, assignments: tuple[str, ...]
) -> None:
    """Say why this node's accelerators are not usable, and what would mend it.

    It needs no agent, and changes nothing. Exits with 1 if it finds a problem.
    """
    from gpuward import config
    from gpuward.cli import layout
    from gpuward.cli.doctor.examine import examine
    from gpuward.cli.doctor.facts import Scene
    from gpuward.cli.doctor.findings import Outcome
    from gpuward.cli.doctor.rendering import lines_of

    settings = config.load(config_file, assignments)
    findings = examine(Scene(settings, read_duration("--timeout", timeout, "1s", "1h")))
    if as_json:
        echo_json({"node": settings.node, "findings": findings})
    else:
        console = layout.open_console()
        layout.show(console, lines_of(settings.node, findings, console.width))
    sys.exit(any(finding.outcome is Outcome.PROBLEM for finding in findings))
