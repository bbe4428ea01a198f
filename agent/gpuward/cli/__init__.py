"""The `gpuward` command-line tool.

Each command has a module or a folder of its own name, and one line in `tool`. They share:

- `options`: the options and completions that several commands have;
- `kubectl`: the options that choose a cluster;
- `times`: the moments that options name;
- `node_option`: `--node`, which sends a command to another node's agent;
- `printing`: plain text and JSON output;
- `layout`: tables and wrapped text for a terminal;
- `phrases`: times, counts and lists in words;
- `interventions` and `card_history`: silences, maintenance and a card's record, as text;
- `client`: the ways to ask a running agent, and the connection to the API server.

So that `--help` and shell completion start quickly, a module that defines a command imports only
click at its top, and the rest when the command runs.

Only `main` is public, and no other package imports this one.
"""

from gpuward.cli.tool import main

__all__ = ["main"]
