"""A report leaves the company, so it hides more than `config show` does."""

import re
from typing import Any

from msgspec.structs import replace

from gpuward.config import Settings
from gpuward.config.loader import without_logins
from gpuward.model.secrets import HIDDEN, program_of

# As the first release quoted a command that had failed. Its events may still be in the history.
_COMMAND = re.compile(r"`(\S+) .*`(?= ended with| did not end| cannot start)")


def without_arguments(settings: Settings) -> Settings:
    """Any argument of a validation command may be a token."""
    commands = settings.validation.commands
    commands = commands and [
        [program_of(words), HIDDEN] if words[1:] else [program_of(words)] for words in commands
    ]
    return replace(settings, validation=replace(settings.validation, commands=commands))


def scrubbed(thing: Any) -> Any:
    """Decoded JSON, with no login in a URL and no argument of a validation command."""
    if isinstance(thing, dict):
        return {name: scrubbed(part) for name, part in thing.items()}
    if isinstance(thing, list | tuple):
        return list(map(scrubbed, thing))
    if isinstance(thing, str):
        return without_logins(_COMMAND.sub(rf"`\1 {HIDDEN}`", thing))
    return thing
