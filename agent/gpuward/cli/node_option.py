"""`--node` and `--why`.

`@with_node` is all that a command needs. It passes no argument: `client.admin.send_command` and
`AgentClient.find` look here for where to send what they are given.
"""

from typing import TYPE_CHECKING, Any

import click
from click.core import ParameterSource

from gpuward.cli import kubectl
from gpuward.cli.options import Command, read_duration
from gpuward.util.errors import InputError

if TYPE_CHECKING:
    from gpuward.cli.client.remote import RemoteAgent
    from gpuward.config import Settings

_KEY, _AGENT = "gpuward.node", "gpuward.remote"
DEFAULT_TIMEOUT = "10s"


def _given() -> dict[str, str]:
    context = click.get_current_context(silent=True)
    return context.meta.get(_KEY, {}) if context else {}


def _remember(context: click.Context, parameter: click.Parameter, value: str | None) -> None:
    if value is not None:
        context.meta.setdefault(_KEY, {})[parameter.name] = value


_REMEMBERED: dict[str, Any] = {"callback": _remember, "expose_value": False}


def with_node(command: Command) -> Command:
    """Add `--node`, and the options that choose its cluster."""
    command = click.option(
        "--request-timeout",
        metavar="DURATION",
        help=f"With --node, how long its agent has to take the request: {DEFAULT_TIMEOUT}.",
        **_REMEMBERED,
    )(command)
    return click.option(
        "--node",
        metavar="NAME",
        help="Ask this node's agent, through the Kubernetes API server and with your own rights.",
        **_REMEMBERED,
    )(kubectl.with_cluster(command))


def with_node_argument(command: Command) -> Command:
    """As `with_node`, for a command with no argument of its own: NODE then means the same."""
    argument = click.argument("node_argument", metavar="[NODE]", required=False, **_REMEMBERED)
    return argument(with_node(command))


def with_why(command: Command) -> Command:
    """Add `--why`, for an order that needs no reason of its own."""
    text = "The reason, which goes into the node's events with your name."
    return click.option("--why", metavar="TEXT", help=text, **_REMEMBERED)(command)


def why() -> str:
    """The text of `--why`, or "" if none was given. Raises InputError."""
    from gpuward.daemon.admin.protocol import checked_why

    return checked_why(_given()["why"]) if "why" in _given() else ""


def runnable(text: str) -> str:
    """Add this command's `--node` to each command in the text, so that it can be pasted."""
    from gpuward.model.workstation import for_node

    name = node_name()
    return for_node(text, name) if name else text


def node_name() -> str | None:
    """The node that `--node` or NODE names, or None for this machine. Raises InputError."""
    found = {_given()[key].strip() for key in ("node", "node_argument") if key in _given()}
    if len(found) > 1:
        raise InputError(f"give one node, and not {' and '.join(sorted(found))}")
    if not found:
        # Refused, since `clear --context prod` would otherwise clear this machine's faults.
        if options := [*kubectl.given(), *_given().keys() & {"request_timeout"}]:
            raise InputError(f"--{options[0].replace('_', '-')} needs --node NAME")
        return None
    name = found.pop().removeprefix("node/").removeprefix("nodes/")
    if not name.strip("."):  # As from a shell variable that is not set.
        raise InputError("--node is empty: name a node, or leave it out to mean this machine")
    if not name.isascii():
        raise InputError(f"{name!a} is not a Node's name")
    return name


def url_unless_node(url: str | None) -> str | None:
    """`--node` goes before $GPUWARD_URL. Raises InputError if `--url` is given too."""
    if not (url and node_name()):
        return url
    if click.get_current_context().get_parameter_source("url") is ParameterSource.COMMANDLINE:
        raise InputError("give --node or --url, not both")
    return None


def remote_agent(settings: "Settings") -> "RemoteAgent | None":
    """The agent that `--node` names, or None where the command is for this machine's."""
    from gpuward.daemon.admin import protocol

    name = node_name()
    if name is None:
        return None
    # A command that the agent has printed with --node must also run on its own node.
    if name == settings.node and not kubectl.given() and protocol.is_listening(settings.state_dir):
        return None
    context = click.get_current_context()
    if _AGENT not in context.meta:
        context.meta[_AGENT] = context.with_resource(_connect(settings, name))
    agent: RemoteAgent = context.meta[_AGENT]
    return agent


def _connect(settings: "Settings", name: str) -> "RemoteAgent":
    from gpuward.cli.client.admin import operator_name
    from gpuward.cli.client.api_server import chosen_namespace
    from gpuward.cli.client.remote import RemoteAgent

    text = _given().get("request_timeout", DEFAULT_TIMEOUT)
    timeout = read_duration("--request-timeout", text, "1s", "5m")
    return RemoteAgent(settings, name, chosen_namespace(settings), timeout, operator_name())
