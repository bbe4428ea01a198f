"""The errors that the tool shows to its user as one line, each with an exit status."""


class UserError(Exception):
    """A problem that the user can fix. It is shown without a traceback."""

    exit_status = 1


class RefusedError(UserError):
    """The caller lacks a right, so waiting and asking again will not help."""


class InputError(UserError):
    """A mistake in the settings, the arguments or an input file."""

    exit_status = 2


class SettingError(InputError):
    """A setting that is unknown, repeated or has a bad value."""

    def __init__(self, origin: str, cause: str) -> None:
        super().__init__(f"{origin}: {cause}")
        self.origin = origin  # Where it was given, as in "--set log.level" or "a.yaml, line 3".
        self.cause = cause  # What is wrong, and how to mend it.
