"""`gpuward validate`: whether the node is fit for work, as an exit status."""

import contextlib
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import click

from gpuward.cli import node_option
from gpuward.cli.node_option import with_node_argument, with_why
from gpuward.cli.options import read_duration, with_agent, with_json, with_settings
from gpuward.cli.printing import echo
from gpuward.util.errors import RefusedError, UserError

if TYPE_CHECKING:
    from gpuward.cli.client.remote import RemoteAgent
    from gpuward.config import Settings
    from gpuward.model.interventions import Silence
    from gpuward.model.validation import Validation, ValidationStatus

    # With the silences, since a node can pass with a fault that one of them covers.
    Result = tuple[ValidationStatus, Sequence[Silence]]

POLL_SECONDS = 0.5


@click.command()
@click.option(
    "--wait",
    metavar="DURATION",
    default="0s",
    help="Wait this long for the node to pass, such as 10m.",
)
@click.option("--again", is_flag=True, help="Validate the node again, even if it has passed.")
@with_agent
@with_why
@with_node_argument
@with_json
@with_settings
def validate(
    wait: str,
    again: bool,
    url: str | None,
    ca_file: Path | None,
    as_json: bool,
    config_file: Path | None,
    assignments: tuple[str, ...],
) -> None:
    """Check that this node is fit for work.

    Exits with 0 if the node passes validation, and with 1 if it does not. It asks the running
    agent. If there is none, it checks the devices and runs its tests itself.
    """
    from gpuward import config
    from gpuward.cli.client.admin import send_to_agent
    from gpuward.daemon.admin import protocol
    from gpuward.model.validation import Stage

    deadline = time.monotonic() + read_duration("--wait", wait, "0s")
    settings = config.load(config_file, assignments)
    url = node_option.url_unless_node(url)
    if url and again:
        raise click.UsageError("--again needs the admin socket: HTTP is read-only")
    if url:
        result, silences = _poll(_asker_over_http(url, ca_file), deadline)
    elif remote := node_option.remote_agent(settings):
        result, silences = _poll(_asker_through_cluster(remote, again=again), deadline)
    elif protocol.is_listening(settings.state_dir):
        send_to_agent(protocol.Validate(retry=True, again=again), settings)
        result, silences = _poll(_asker_over_socket(settings.state_dir), deadline)
    else:
        result, silences = _validate_without_agent(settings, deadline)
    why = f": {result.check}: {result.detail}" if result.check else "."
    if result.detail and not result.check:
        why = f": {result.detail}"
    advice = f"\n{node_option.runnable(result.way_out)}" if result.way_out else ""
    state = "is pending" if result.state is Stage.PENDING else result.state
    silenced = [f"\nSilenced: {silence.what}{silence.signature}" for silence in silences]
    text = f"Validation {state}{why}{advice}{''.join(silenced)}"
    echo(as_json, result.as_dict() | ({"silences": silences} if silences else {}), text)
    sys.exit(0 if result.state is Stage.PASSED else 1)


def _poll(ask: Callable[[], "Result"], deadline: float) -> "Result":
    """Ask until the node passes or the time is up. An agent that is restarting is asked again."""
    from gpuward.model.validation import Stage

    while True:
        is_last = time.monotonic() >= deadline
        try:
            result = ask()
            if result[0].state is Stage.PASSED or is_last:
                return result
        except UserError as error:
            if is_last or isinstance(error, RefusedError):
                raise
        time.sleep(POLL_SECONDS)


def _asker_over_http(url: str, ca_file: Path | None) -> Callable[[], "Result"]:
    from gpuward.cli.client.agent import AgentClient
    from gpuward.cli.client.channels import HttpChannel

    agent = AgentClient(HttpChannel(url, ca_file))

    def ask() -> "Result":
        status = agent.status()
        return status.validation, status.silences

    return ask


def _asker_over_socket(state_dir: Path) -> Callable[[], "Result"]:
    from gpuward.daemon.admin import protocol

    def ask() -> "Result":
        reply = protocol.send(state_dir, protocol.Validate())
        return reply.validation, reply.silences

    return ask


def _asker_through_cluster(agent: "RemoteAgent", *, again: bool) -> Callable[[], "Result"]:
    """A retry needs the operator's role, so it is asked for only if something has failed."""
    from gpuward.daemon.admin.protocol import Validate

    why, may_retry = node_option.why(), not again
    if again:
        agent.send(Validate(retry=True, again=True), why)

    def ask() -> "Result":
        nonlocal may_retry
        reply = agent.send(Validate())
        should_retry, may_retry = may_retry, False
        if should_retry and _can_be_retried(reply.record):
            with contextlib.suppress(RefusedError):  # A viewer only sees how it stands.
                reply = agent.send(Validate(retry=True), why)
        return reply.validation, reply.silences

    return ask


def _can_be_retried(record: "Validation") -> bool:
    from gpuward.model.validation import LOAD_TEST_CHECK, Stage

    if record.check == LOAD_TEST_CHECK:
        return bool(record.way_out)  # One that is running has none.
    return (record.stage, record.check) == (Stage.FAILED, "commands")


def _validate_without_agent(settings: "Settings", deadline: float) -> "Result":
    import asyncio

    from msgspec.structs import replace

    from gpuward.cli.client.temporary_agent import temporary_agent, until_ready
    from gpuward.model.validation import Stage
    from gpuward.util import tasks

    settle = min(settings.validation.settle, max(deadline - time.monotonic(), 0) / 2)
    settings = replace(settings, validation=replace(settings.validation, settle=settle))
    with temporary_agent(settings) as agent:

        async def until_decided() -> None:
            await until_ready(agent)
            # It takes two more cycles to confirm a latched error flag. A command or a load test
            # has a timeout of its own, so it is waited for beyond the end.
            end = max(deadline, time.monotonic() + 2.5 * settings.sampling.interval)
            while agent.state.validation.stage is not Stage.PASSED and (  # noqa: ASYNC110
                time.monotonic() < end or agent.state.test_run or agent.state.load_run.subjects
            ):
                await asyncio.sleep(0.05)
            agent.stop()

        tasks.run(agent.run(until_decided))
        return agent.state.validation.status, agent.state.health.verdict.silences
