"""The options that say where Prometheus is. Apart from the client, so that `--help` stays quick."""

import functools
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from gpuward.cli.fleet.prometheus.promql import string
from gpuward.cli.options import read_duration
from gpuward.util.errors import InputError

OPTIONS = [
    click.option(
        "--prometheus",
        "prometheus_url",
        metavar="URL",
        envvar="GPUWARD_PROMETHEUS",
        help="The Prometheus that scrapes the agents, such as http://localhost:9090 or "
        "https://USER:PASSWORD@HOST/PREFIX. Default: $GPUWARD_PROMETHEUS.",
    ),
    click.option(
        "--prometheus-token-file",
        metavar="FILE",
        envvar="GPUWARD_PROMETHEUS_TOKEN_FILE",
        type=click.Path(path_type=Path),
        help="Log in to Prometheus with the bearer token in this file.",
    ),
    click.option(
        "--prometheus-ca-file",
        metavar="FILE",
        envvar="GPUWARD_PROMETHEUS_CA_FILE",
        type=click.Path(path_type=Path),
        help="For an https URL, trust the certificate authority in this PEM file.",
    ),
    click.option(
        "--prometheus-timeout",
        metavar="DURATION",
        default="1m",
        show_default=True,
        help="How long to wait for each query.",
    ),
]


def _matcher(assignment: str) -> str:
    name, equals, value = assignment.partition("=")
    if not (equals and re.fullmatch(r"(?!__)[A-Za-z_]\w*", name, re.ASCII)):
        raise InputError(f"--label {assignment}: write NAME=VALUE, such as cluster=east")
    return f"{name}={string(value)}"


# Adds the argument `matchers`, which every selector must get.
with_labels = click.option(
    "--label",
    "matchers",
    metavar="NAME=VALUE",
    multiple=True,
    callback=lambda _context, _option, given: list(map(_matcher, given)),
    help="Read only the series with this label, such as cluster=east. May be repeated.",
)


def with_prometheus(command: Callable[..., None]) -> Callable[..., None]:
    """Add the argument `prometheus`: a client, which has not asked anything yet."""
    return _with_client(command, is_optional=False)


def with_optional_prometheus(command: Callable[..., None]) -> Callable[..., None]:
    """As `with_prometheus`, but the argument is None where no URL is given."""
    return _with_client(command, is_optional=True)


def _with_client(command: Callable[..., None], *, is_optional: bool) -> Callable[..., None]:
    @functools.wraps(command)
    def with_client(
        prometheus_url: str | None,
        prometheus_token_file: Path | None,
        prometheus_ca_file: Path | None,
        prometheus_timeout: str,
        **arguments: Any,
    ) -> None:
        from gpuward.cli.fleet.prometheus.client import Prometheus

        timeout = read_duration("--prometheus-timeout", prometheus_timeout, "1s", "1h")
        if is_optional and not prometheus_url:
            command(prometheus=None, **arguments)
            return
        client = Prometheus(prometheus_url, prometheus_token_file, prometheus_ca_file, timeout)
        with client:
            command(prometheus=client, **arguments)

    for option in reversed(OPTIONS):
        option(with_client)
    return with_client
