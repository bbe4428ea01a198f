"""The `gpuward fleet` group of commands."""

import click

from gpuward.cli.fleet.cards.command import cards
from gpuward.cli.fleet.cleanup.command import cleanup
from gpuward.cli.fleet.events.command import events
from gpuward.cli.fleet.job.command import job
from gpuward.cli.fleet.report.command import report
from gpuward.cli.fleet.status.command import status
from gpuward.cli.fleet.switch import enforce, observe
from gpuward.cli.kubectl import with_cluster

COMMANDS = (status, events, cards, job, report, observe, enforce, cleanup)


@click.group(commands=[with_cluster(command) for command in COMMANDS])
def fleet() -> None:
    """See or control the agents of a whole cluster.

    These commands talk to no agent: only to the Kubernetes API server and, for job and report, to
    Prometheus. They use the setting kubernetes.kubeconfig, or else your own, as kubectl does.
    """
