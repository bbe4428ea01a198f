"""The options of `gpuward fleet job`, and its exit status."""

import contextlib
import re
import sys
import time
from pathlib import Path
from typing import TYPE_CHECKING

import click

from gpuward.cli.fleet.prometheus.options import with_labels, with_optional_prometheus
from gpuward.cli.options import with_json, with_settings
from gpuward.cli.printing import echo_json
from gpuward.cli.times import read_moment
from gpuward.util.errors import InputError

if TYPE_CHECKING:
    from gpuward.cli.fleet.prometheus.client import Prometheus

_LABEL = "[a-z0-9](?:[-a-z0-9]*[a-z0-9])?"
_JOB = re.compile(rf"(?=[^/]{{1,63}}/.{{1,253}}$)({_LABEL})/({_LABEL}(?:\.{_LABEL})*)")


@click.command()
@click.argument("which", metavar="NAMESPACE/NAME")
@click.option(
    "--at",
    metavar="TIME",
    help="Take the run that was under way then, or is nearest: 2026-03-01T02:30Z, "
    "'2026-03-01 02:30' in local time, or how long ago, as in 3h. Default: the latest.",
)
@click.option("--no-events", is_flag=True, help="Put no Event on the job's pods.")
@with_labels
@with_optional_prometheus
@with_json
@with_settings
def job(
    which: str,
    at: str | None,
    no_events: bool,
    matchers: list[str],
    prometheus: "Prometheus | None",
    as_json: bool,
    config_file: Path | None,
    assignments: tuple[str, ...],
) -> None:
    """Tell whether code or hardware hit a job.

    It looks at all of the job's nodes, names the first cause, and finds slow devices and nodes.
    NAME is that of a Job, JobSet, PyTorchJob, MPIJob, Volcano job, RayCluster, StatefulSet,
    LeaderWorkerSet, Deployment or pod. The job's pods get the answer as an Event, if you may create
    one. Exits with 0 if all was seen and nothing was wrong or slow, and otherwise with 1.
    """
    namespace, name = read_job(which)
    moment = None if at is None else read_time(at, time.time())

    from msgspec.structs import replace

    from gpuward import config
    from gpuward.cli import layout
    from gpuward.cli.client.api_server import connected
    from gpuward.cli.fleet.job.answer import Unseen
    from gpuward.cli.fleet.job.inquiry import Inquiry
    from gpuward.cli.fleet.job.rendering import answer_lines
    from gpuward.cli.fleet.job.telling import tell
    from gpuward.health.catalogue import Catalogue

    settings = config.load(config_file, assignments)
    catalogue = Catalogue(settings.health.overrides, settings.health.rules)
    with contextlib.ExitStack() as stack:
        api, unseen = None, []
        try:
            api = stack.enter_context(connected(settings))
        except InputError as error:  # There is no kubeconfig.
            if prometheus is None:
                raise
            unseen.append(Unseen(why=f"could not read pods, Nodes or Events: {error}"))
        inquiry = Inquiry(namespace, api, prometheus, matchers, unseen)
        answer = inquiry.answer(name, moment, catalogue)
        if inquiry.api and not no_events:
            answer = replace(answer, events=tell(inquiry.api, answer, inquiry.run, inquiry.told))
    if as_json:
        echo_json(answer)
    else:
        console = layout.open_console()
        layout.show(console, answer_lines(answer, console.width))
    if not answer.is_fine:
        sys.exit(1)


def read_job(text: str) -> tuple[str, str]:
    if match := _JOB.fullmatch(text):
        return match[1], match[2]
    raise InputError(
        f"{text!r} names no job: write NAMESPACE/NAME as Kubernetes does, such as ml/train, "
        "in lower-case letters, digits, hyphens and dots"
    )


def read_time(text: str, now: float) -> float:
    """The Unix time that `--at` stands for."""
    moment = read_moment("--at", text, now)
    if moment > now + 86400:
        raise InputError(f"--at {text!r} is in the future")
    return moment
