"""Hides secrets. A report is sent to other companies, so it hides more than `config show` does."""

import re
from typing import Any

from msgspec.structs import replace

from gpuward.config import Settings
from gpuward.config.loader import without_logins
from gpuward.model.secrets import HIDDEN, program_of

# Only for events that the first release stored, which quote a failed command with its arguments.
# That wording can no longer change, and newer events name only the program.
_COMMAND_IN_OLD_EVENT = re.compile(r"`(\S+) .*`(?= ended with| did not end| cannot start)")


def without_arguments(settings: Settings) -> Settings:
    """The settings with the validation commands' arguments hidden: any of them may be a token."""
    if not settings.validation.commands:
        return settings
    commands = [
        [program_of(words), HIDDEN] if words[1:] else [program_of(words)]
        for words in settings.validation.commands
    ]
    return replace(settings, validation=replace(settings.validation, commands=commands))


def scrubbed(thing: Any) -> Any:
    """A copy of decoded JSON, with no login in a URL and no argument of a validation command."""
    if isinstance(thing, dict):
        return {name: scrubbed(part) for name, part in thing.items()}
    if isinstance(thing, list | tuple):
        return list(map(scrubbed, thing))
    if isinstance(thing, str):
        return without_logins(_COMMAND_IN_OLD_EVENT.sub(rf"`\1 {HIDDEN}`", thing))
    return thing
