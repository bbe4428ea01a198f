"""`gpuward loadtest`: prove idle devices under load."""

import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

import click

from gpuward.cli.node_option import node_name, runnable, with_node_argument, with_why
from gpuward.cli.options import read_duration, with_json, with_settings
from gpuward.cli.printing import echo, echo_text
from gpuward.util.errors import InputError, RefusedError, UserError

if TYPE_CHECKING:
    from gpuward.config import Settings
    from gpuward.daemon.admin.protocol import Unsigned
    from gpuward.model.load_test import Outcome, Request

    Ask = Callable[[Unsigned], Request]

POLL_SECONDS = 0.2
PROGRESS_SECONDS = 30.0  # Between two lines about the same step.
API_PATIENCE = 60.0  # The test goes on while the API server is away.


@click.command()
@click.option(
    "--device",
    metavar="DEVICE",
    help="Only this one: an index, a UUID, a PCI address or a MIG instance's UUID.",
)
@click.option(
    "--duration",
    metavar="DURATION",
    help="How long each device is under load, such as 10m. By default load_test.duration.",
)
@click.option("--stop", is_flag=True, help="Call off a test that this command has started.")
@with_why
@with_node_argument
@with_json
@with_settings
def loadtest(
    device: str | None,
    duration: str | None,
    stop: bool,
    as_json: bool,
    config_file: Path | None,
    assignments: tuple[str, ...],
) -> None:
    """Test idle devices' memory, arithmetic and links under load.

    The running agent tests each device that nothing holds and that no pod can be given. So in a
    cluster, first cordon the node or run `gpuward maintenance start`. Wrong results fail a card.
    Outside a cluster, if no agent is running, the command runs the test itself.

    Exits with 0 only if every device has passed. Ctrl-C calls the test off.
    """
    from gpuward import config
    from gpuward.daemon.admin.protocol import StartLoadTest, StopLoadTest, is_listening
    from gpuward.model.load_test import Result

    if stop and (device or duration):
        raise InputError("--stop calls off the whole test, and takes no --device or --duration")
    if device is not None and not device.strip():  # As from a shell variable that is not set.
        raise InputError("--device is empty: name a device, or leave it out to test them all")
    seconds = None if duration is None else read_duration("--duration", duration, "100ms")
    settings = config.load_to_reach_agent(config_file, assignments)
    given = {assignment.partition("=")[0].strip() for assignment in assignments}
    if seconds is None and "load_test.duration" in given:
        seconds = settings.load_test.duration
    # In a cluster only the node's agent can tell that no pod will come.
    has_agent = node_name() or settings.kubernetes.is_in_cluster or is_listening(settings.state_dir)
    if has_agent or stop:
        command = StopLoadTest() if stop else StartLoadTest(device, seconds)
        outcomes = _test_by_agent(command, settings, given, is_quiet=as_json or stop)
    else:
        outcomes = _test_without_agent(config.load(config_file, assignments), device, seconds)
    lines = [f"{outcome.name}: {outcome.summary}" for outcome in outcomes]
    if has_agent and any(outcome.result in (Result.FAILED, Result.SLOW) for outcome in outcomes):
        lines.append("`gpuward status` says what to do.")
    echo(as_json, {"devices": outcomes}, runnable("\n".join(lines)))
    sys.exit(0 if stop or all(outcome.result is Result.PASSED for outcome in outcomes) else 1)


def _test_by_agent(
    command: "Unsigned", settings: "Settings", given: set[str], *, is_quiet: bool
) -> "list[Outcome]":
    """Send the command, and follow the test to its end. `given` are the keys of `--set`."""
    import msgspec

    from gpuward.cli.client.admin import send_to_agent
    from gpuward.daemon.admin.protocol import StopLoadTest
    from gpuward.model.load_test import Request

    def ask(command: "Unsigned") -> Request:
        return msgspec.json.decode(send_to_agent(command, settings).text, type=Request)

    request = ask(command)
    for key, ours in settings.load_test.libraries.items():
        if key in given and (theirs := request.libraries.get(key, ours)) != ours:
            echo_text(f"--set {key} has no effect: the running agent uses {theirs}.", err=True)
    try:
        return _follow(ask, request, is_quiet=is_quiet)
    except (KeyboardInterrupt, SystemExit):
        echo_text("Calling the test off.", err=True)
        return _follow(ask, ask(StopLoadTest(request.id)), is_quiet=True)


def _test_without_agent(
    settings: "Settings", device: str | None, seconds: float | None
) -> "list[Outcome]":
    import asyncio

    from msgspec.structs import replace

    from gpuward.cli.client.temporary_agent import temporary_agent, until_ready
    from gpuward.util import tasks

    echo_text(
        f"No agent is using {settings.state_dir}, so this command tests this machine by itself, "
        "and the results are not recorded.",
        err=True,
    )
    validation = replace(settings.validation, load_test="none", commands=None)
    with temporary_agent(replace(settings, validation=validation)) as agent:
        tester, name = agent.load_tests.tester, ""

        async def until_tested() -> None:
            nonlocal name
            await until_ready(agent)
            name = tester.start(device, seconds).id
            while tester.progress(name).devices is None:  # noqa: ASYNC110
                await asyncio.sleep(POLL_SECONDS)
            agent.stop()

        tasks.run(agent.run(until_tested))  # Ctrl-C stops the agent, which calls the test off.
        if (outcomes := tester.progress(name).devices) is None:
            raise UserError("the load test was called off")
        return outcomes


def _follow(ask: "Ask", request: "Request", *, is_quiet: bool) -> "list[Outcome]":
    """A test can outlast any one request, so the agent is asked again until it has ended."""
    from gpuward.daemon.admin.protocol import GetLoadTest

    began = heard = shown_at = time.monotonic()
    shown = ""
    while request.devices is None:
        now = time.monotonic()
        if not is_quiet and (request.step != shown or now - shown_at >= PROGRESS_SECONDS):
            echo_text(
                f"{now - began:4.0f} s  {request.step[:1].upper()}{request.step[1:]}", err=True
            )
            shown, shown_at = request.step, now
        time.sleep(POLL_SECONDS)
        try:
            request, heard = ask(GetLoadTest(request.id)), time.monotonic()
        except UserError as error:
            if not node_name() or isinstance(error, RefusedError) or now - heard > API_PATIENCE:
                raise UserError(f"the load test's result is not known: {error}") from None
        if request.is_forgotten:
            raise UserError("the agent has restarted, which called the load test off")
    return request.devices
