"""Requests of `--node`, made by hand, and the tool as it runs on a workstation."""

import json
from typing import NamedTuple

import msgspec
from click.testing import CliRunner

from gpuward.cli import tool
from gpuward.cluster.requests import objects
from gpuward.daemon.admin.protocol import Clear
from gpuward.util.errors import UserError
from tests.support.commands import prose

REQUESTS = objects.requests_path("gpuward")


def request_for(cluster, node, command=None, by="admin"):
    text = msgspec.json.encode(command or Clear()).decode()
    return objects.request_object(objects.Request(text, by), cluster.node(node), "a-caller")


def without_caller(request):
    del request["metadata"]["labels"][objects.CALLER_LABEL]
    return request


class Outcome(NamedTuple):
    status: int
    text: str  # All that it has printed, and its error.
    stdout: str

    @property
    def json(self):
        return json.loads(self.stdout)


def workstation(kubeconfig):
    """Runs a command line in this process, with nothing but that kubeconfig."""

    def run(line, *more):
        words = [*line.split(), *map(str, more)]
        result = CliRunner().invoke(tool.gpuward, words, env={"KUBECONFIG": str(kubeconfig)})
        if isinstance(result.exception, UserError):
            return Outcome(result.exception.exit_status, str(result.exception), "")
        assert not isinstance(result.exception, Exception), result.exc_info
        return Outcome(result.exit_code, prose(result.output), result.stdout)

    return run
