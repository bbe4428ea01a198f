"""The options of `gpuward doctor`, and its exit status."""

import sys
from pathlib import Path

import click

from gpuward.cli.node_option import remote_agent, with_node_argument, with_why
from gpuward.cli.options import read_duration, with_driver_timeout, with_json, with_settings
from gpuward.cli.printing import echo_json


@click.command()
@with_driver_timeout
@with_why
@with_node_argument
@with_json
@with_settings
def doctor(
    timeout: str, as_json: bool, config_file: Path | None, assignments: tuple[str, ...]
) -> None:
    """Find out why this node's accelerators are not usable.

    It checks everything from the PCI bus and the driver up to the Kubernetes device plugin, with
    RDMA and the rules' commands, and suggests a fix for each problem. It needs no running agent,
    and changes nothing. Exits with 1 if it finds a problem.
    """
    from gpuward import config
    from gpuward.cli import layout
    from gpuward.cli.client.on_node import doctor_on
    from gpuward.cli.doctor.examine import examine
    from gpuward.cli.doctor.facts import Facts
    from gpuward.cli.doctor.findings import Outcome
    from gpuward.cli.doctor.rendering import doctor_lines

    settings = config.load(config_file, assignments)
    node = settings.node
    if remote := remote_agent(settings):
        node, findings = remote.name, doctor_on(remote, timeout)
    else:
        findings = examine(Facts(settings, read_duration("--timeout", timeout, "1s", "1h")))
    if as_json:
        echo_json({"node": node, "findings": findings})
    else:
        console = layout.open_console()
        layout.show(console, doctor_lines(node, findings, console.width))
    if any(finding.outcome is Outcome.PROBLEM for finding in findings):
        sys.exit(1)
