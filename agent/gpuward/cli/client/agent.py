"""Finds the agent, and decodes its answers."""

import contextlib
import os
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import urlencode

import msgspec

from gpuward.cli import node_option
from gpuward.cli.client.channels import Channel, HttpChannel, SocketChannel
from gpuward.config import Settings
from gpuward.config.values import Address
from gpuward.daemon.admin import protocol
from gpuward.model.status import EventList, NodeStatus
from gpuward.outputs.http.paths import EVENTS, RECORDING, STATUS
from gpuward.util.errors import InputError, UserError
from gpuward.util.text import read_text

T = TypeVar("T")

LOOPBACK = {"": "127.0.0.1", "0.0.0.0": "127.0.0.1", "::": "::1"}


class AgentClient:
    """A client of one agent's read-only API. Its methods raise UserError if no agent answers."""

    def __init__(self, channel: Channel) -> None:
        self._channel = channel

    @classmethod
    def find(cls, settings: Settings, url: str | None, ca_file: Path | None) -> "AgentClient":
        url = node_option.url_unless_node(url)
        if remote := node_option.remote_agent(settings):
            return cls(remote)
        return cls(HttpChannel(url, ca_file) if url else _LocalChannel(settings, ca_file))

    @property
    def is_local(self) -> bool:
        """Whether it asks this machine's agent, whose state file can be read instead."""
        return isinstance(self._channel, _LocalChannel)

    def status(self, *, trends: bool = False) -> NodeStatus:
        return self._ask(NodeStatus, STATUS, trends="1" if trends else "")

    def status_with_json(self) -> tuple[NodeStatus, dict[str, Any]]:
        """The status, and its JSON to pass on, which keeps any members that a newer agent adds."""
        body = self._channel.get(STATUS, "")
        return self._decode(body, NodeStatus), self._decode(body, dict[str, Any])

    def events(self, after: str = "") -> EventList:
        return self._ask(EventList, EVENTS, after=after)

    def recording(self, event_id: str) -> dict[str, Any]:
        return self._ask(dict[str, Any], RECORDING, event=event_id)

    def _ask(self, kind: type[T], path: str, **query: str) -> T:
        given = {name: value for name, value in query.items() if value}
        return self._decode(self._channel.get(path, urlencode(given)), kind)

    def _decode(self, body: bytes, kind: type[T]) -> T:
        try:
            return msgspec.json.decode(body, type=kind)
        except (ValueError, msgspec.DecodeError) as error:
            raise UserError(
                f"what answers at {self._channel.where} is no agent of this version ({error})"
            ) from None


class _LocalChannel:
    """The channel to this machine's agent.

    It prefers the admin socket, which needs no password, and falls back on the HTTP port.
    """

    where = "this machine"

    def __init__(self, settings: Settings, ca_file: Path | None) -> None:
        self._settings, self._ca_file = settings, ca_file

    def get(self, path: str, query: str) -> bytes:
        channel = self._choose()  # Each time, since an agent may come and go.
        self.where = channel.where
        return channel.get(path, query)

    def _choose(self) -> Channel:
        folder = self._settings.state_dir
        host, port = self._settings.http.listen
        may_ask = os.access(folder / protocol.SOCKET_NAME, os.W_OK)
        if port == 0 or (may_ask and protocol.is_listening(folder)):
            return SocketChannel(folder)
        address = Address(LOOPBACK.get(host, host), port)
        if certificate := _certificate_in(self._settings.http.web_config_file):
            # The certificate is for the node's name, so it would not match a loopback address.
            return HttpChannel(f"https://{address}", self._ca_file or certificate, check_name=False)
        return HttpChannel(f"http://{address}", None)


def _certificate_in(web_config: Path | None) -> Path | None:
    """The server certificate that an `http.web_config_file` names, if it turns TLS on."""
    from gpuward.config import yaml_text

    with contextlib.suppress(InputError, LookupError, TypeError):
        if web_config:
            tree: Any = yaml_text.plain(yaml_text.parse(read_text(web_config, ""), "").value)
            return web_config.parent / str(tree["tls_server_config"]["cert_file"])
    return None
