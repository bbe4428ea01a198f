"""Opens the settings file for an agent to follow.

A fleet shares the file that $GPUWARD_CONFIG names, so one bad edit would stop each agent at its
next start, and leave a rebooted node tainted. So each keeps a copy of the last good one.
"""

import contextlib
import logging
import os
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from gpuward import config
from gpuward.config.loader import has_only_policy, is_from_variable, load_as_given
from gpuward.model.quarantine import Mode
from gpuward.util.errors import InputError, SettingError
from gpuward.util.reload import Reloaded, refuse_if_empty

log = logging.getLogger(__name__)

LAST_GOOD = "last-good-policy.yaml"


def follow(file: Path, assignments: Sequence[str]) -> Reloaded[config.Settings]:
    """Raises InputError if it is not valid, and there is no good copy."""
    return Reloaded(
        file,
        _Reader(assignments).read,
        may_be_emptied=False,  # With every default back, an agent that observes would enforce.
        stand_in=partial(_last_good, file, assignments),
    )


def log_warnings(file: Path | None, assignments: Sequence[str]) -> None:
    """For the start, once the log is set up. A bad file is reported by what follows it."""
    with contextlib.suppress(InputError):
        for warning in load_as_given(file, assignments).warnings():
            log.warning("%s", warning)


class _Reader:
    """Reads each version of the file, and keeps a copy of the fleet's."""

    def __init__(self, assignments: Sequence[str]) -> None:
        self._assignments = assignments
        self._last_read: config.Settings | None = None

    def read(self, file: Path) -> config.Settings:
        if not is_from_variable(file):
            return self._load(file)
        content = _content(file)
        refuse_if_empty(file)
        settings = self._load(file)
        # Other settings may hold passwords, or say where the copy is.
        if has_only_policy(file) and content == _content(file):
            _keep(content, settings.state_dir / LAST_GOOD)
        return settings

    def _load(self, file: Path) -> config.Settings:
        """A half-written line must not turn an agent that observes into one that enforces."""
        loaded = load_as_given(file, self._assignments)
        if origin := loaded.empty_mode_at:
            before = self._last_read or _last_good(file, self._assignments)
            if before and before.quarantine.mode == Mode.OBSERVE:
                cause = "quarantine.mode was observe, and is now empty; write enforce or observe"
                raise SettingError(origin, cause)
        self._last_read = loaded.settings
        return loaded.settings


def _content(file: Path) -> bytes:
    try:
        return file.read_bytes() if file.is_file() else b""
    except OSError:
        return b""


def _keep(content: bytes, copy: Path) -> None:
    if _content(copy) == content:
        return
    with contextlib.suppress(OSError):  # The state file is beside it, and reports a bad disk.
        copy.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        draft = copy.with_suffix(".new")
        with open(draft, "wb", opener=partial(os.open, mode=0o600)) as output:
            output.write(content)
            output.flush()
            os.fsync(output.fileno())
        draft.replace(copy)


def _last_good(file: Path, assignments: Sequence[str]) -> config.Settings | None:
    if not is_from_variable(file):
        return None
    try:
        state_dir = config.load_to_reach_agent(file, assignments).state_dir
        settings = config.load(state_dir / LAST_GOOD, assignments)
    except InputError:
        return None
    return settings if settings.state_dir == state_dir else None  # Or the bad file named it.
