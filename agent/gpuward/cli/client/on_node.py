"""`doctor --node` and `report --node`: the agent runs the tool on its node and sends the output."""

import base64
import io
import tarfile
from typing import TYPE_CHECKING, Literal, NamedTuple

import msgspec
from msgspec.structs import replace

from gpuward.cli import node_option
from gpuward.cli.doctor.findings import Finding
from gpuward.cli.options import read_duration
from gpuward.daemon.admin import protocol
from gpuward.model.workstation import for_node
from gpuward.util.errors import UserError

if TYPE_CHECKING:
    from gpuward.cli.client.remote import RemoteAgent


class _Examination(msgspec.Struct):
    findings: list[Finding]


class Report(NamedTuple):
    """An archive, the names of its files, and what it lacks."""

    content: bytes
    files: list[str]
    gaps: list[str]


def doctor_on(agent: "RemoteAgent", timeout: str) -> list[Finding]:
    try:
        found = msgspec.json.decode(_run(agent, "doctor", timeout)[0], type=_Examination).findings
    except ValueError as error:
        raise UserError(f"the findings from {agent.name} cannot be read: {error}") from None
    return [replace(finding, fix=for_node(finding.fix, agent.name)) for finding in found]


def report_on(agent: "RemoteAgent", timeout: str, device: str | None = None) -> Report:
    try:
        content, said = _run(agent, "report", timeout, device)
        with tarfile.open(fileobj=io.BytesIO(content)) as archive:
            files = [name.partition("/")[2] for name in archive.getnames()]
    except (ValueError, EOFError, tarfile.TarError) as error:
        raise UserError(f"the archive from {agent.name} cannot be read: {error}") from None
    return Report(content, files, [line.removeprefix("Missing. ") for line in said.splitlines()])


def _run(
    agent: "RemoteAgent", tool: Literal["doctor", "report"], timeout: str, device: str | None = None
) -> tuple[bytes, str]:
    """What it has printed on stdout, and on stderr. `timeout` is the text of `--timeout`."""
    seconds = read_duration("--timeout", timeout, "1s", f"{protocol.LONGEST_DRIVER_TIMEOUT}s")
    reply = agent.send(protocol.RunTool(tool, seconds, device), node_option.why())
    return base64.b64decode(reply.text), reply.warning
