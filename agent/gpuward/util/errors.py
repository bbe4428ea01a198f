class UserError(Exception):
    """A problem that the user can fix. It is shown without a traceback."""

    exit_status = 1


class InputError(UserError):
    """Wrong settings or input."""

    exit_status = 2
