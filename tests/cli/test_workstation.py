"""The commands that an agent in a cluster prints."""

import click
import pytest

from gpuward.cli import tool
from gpuward.model.workstation import NODE_COMMANDS, for_node
from tests.support.commands import context_of


@pytest.mark.parametrize(
    ("written", "shown"),
    [
        ("Run `gpuward clear --device 3`.", "Run `gpuward clear --device 3 --node gpu-02`."),
        (
            "`nvidia-smi -r`, `gpuward resume`",
            "`nvidia-smi -r` on the node, `gpuward resume --node gpu-02`",
        ),
        ("See `gpuward explain 79` and `gpuward fleet status`.", None),
        ("gpuward clear, with no backticks", None),
    ],
)
def test_a_command_gets_its_node_once(written, shown):
    assert for_node(written, "gpu-02") == (shown or written)
    assert for_node(shown or written, "gpu-02") == (shown or written)


def test_just_the_commands_that_take_a_node_are_given_one():
    def takes_it(command):
        if isinstance(command, click.Group):
            context = context_of(command)
            inner = (command.get_command(context, name) for name in command.list_commands(context))
            return all(map(takes_it, inner))
        return any(one.name == "request_timeout" for one in command.params)

    taking = {name for name in tool.COMMANDS if takes_it(tool.gpuward.commands[name])}
    assert taking == set(NODE_COMMANDS)
