"""Hides secrets. A report is sent to other companies, so it hides more than `config show` does."""

import re
from collections.abc import Sequence
from typing import Any

from msgspec.structs import replace

from gpuward.config import Settings
from gpuward.config.loader import without_logins
from gpuward.model.secrets import HIDDEN, program_of

# Only for events that the first release stored, which quote a failed command with its arguments.
# That wording can no longer change, and newer events name only the program.
_COMMAND_IN_OLD_EVENT = re.compile(r"`(\S+) .*`(?= ended with| did not end| cannot start)")


def without_arguments(settings: Settings) -> Settings:
    """The settings with each command's arguments hidden: any of them may be a token."""
    changes: dict[str, object] = {}
    if commands := settings.validation.commands:
        changes["validation.commands"] = [list(_program_only(words)) for words in commands]
    for name in ("reset_command", "reboot_command"):
        if words := getattr(settings.repair, name):
            changes[f"repair.{name}"] = list(_program_only(words))
    if rules := settings.health.rules:
        changes["health.rules"] = [
            replace(one, command=_program_only(one.command)) for one in rules
        ]
    if pools := settings.pools:
        changes["pools"] = [replace(pool, given=_without_commands(pool.given)) for pool in pools]
    return settings.changed(changes)


def _program_only(words: Sequence[str]) -> tuple[str, ...]:
    if not words:
        return ()
    return (program_of(words), HIDDEN) if words[1:] else (program_of(words),)


def _without_commands(given: Any) -> Any:
    """A pool's settings are as they were written, so its commands are hidden whole."""
    if isinstance(given, dict):
        return {
            key: HIDDEN if key.endswith(("command", "commands")) else _without_commands(part)
            for key, part in given.items()
        }
    return list(map(_without_commands, given)) if isinstance(given, list) else given


def scrubbed(thing: Any) -> Any:
    """A copy of decoded JSON, with no login in a URL and no argument of a validation command."""
    if isinstance(thing, dict):
        return {name: scrubbed(part) for name, part in thing.items()}
    if isinstance(thing, list | tuple):
        return list(map(scrubbed, thing))
    if isinstance(thing, str):
        return without_logins(_COMMAND_IN_OLD_EVENT.sub(rf"`\1 {HIDDEN}`", thing))
    return thing
