"""Keeps the state file up to date, and the agent going when it cannot."""

import logging
from collections.abc import Callable
from pathlib import Path

from gpuward.daemon.store.database import CorruptError, Database, NewerFormatError, Saved
from gpuward.daemon.store.reserve import Reserve
from gpuward.model.cards import Clearing
from gpuward.model.metrics import STATE_SET_ASIDE, STATE_UP, Measurement
from gpuward.model.problems import Problem, ProblemCode
from gpuward.util.service import ProblemLog, Service

log = logging.getLogger(__name__)


class StateStore(Service):
    """The node's stored state. `load` and `save` block."""

    def __init__(self, folder: Path) -> None:
        self._database = Database(folder)
        self._reserve = Reserve(folder)
        self._problems = ProblemLog(log)
        self._set_aside = 0
        self._may_write = True

    def problems(self) -> tuple[Problem, ...]:
        return self._problems.current

    @property
    def is_saving(self) -> bool:
        return not self.problems()

    def measurements(self) -> list[Measurement]:
        return [(STATE_UP, {}, self.is_saving), (STATE_SET_ASIDE, {}, self._set_aside)]

    def load(self) -> Saved | None:
        try:
            return self._setting_corrupt_file_aside(self._database.load)
        except OSError as error:
            # What could not be read must not be overwritten.
            self._may_write = False
            self._report_failure("read", error, "until the agent restarts")
            return None

    def unsaved_clearings(self) -> list[Clearing]:
        """The faults that an earlier run cleared while it could not save."""
        return self._reserve.read()

    def save(self, state: Saved) -> bool:
        """False if it is worth trying again."""
        is_done = not self._may_write or self._save(state)
        self._reserve.write([] if self.is_saving else list(state.memory.clearings.values()))
        return is_done

    def _save(self, state: Saved) -> bool:
        try:
            self._setting_corrupt_file_aside(lambda: self._database.save(state))
        except (OSError, CorruptError, NewerFormatError) as error:
            self._report_failure("write", error, "for now")
            return False
        self._problems.resolve(f"State is being saved to {self._database.path} again")
        return True

    def _setting_corrupt_file_aside(self, work: Callable[[], Saved | None]) -> Saved | None:
        try:
            result = work()
        except CorruptError as error:
            path = self._database.set_aside()
            log.error("The state file is corrupt (%s). It is set aside as %s", error, path)
            result = work()
        self._set_aside = self._database.count_set_aside()
        return result

    def _report_failure(self, verb: str, error: Exception, how_long: str) -> None:
        cause = getattr(error, "strerror", None) or error
        text = (
            f"Cannot {verb} {self._database.path} ({cause}). Faults are still detected, "
            f"but are kept only in memory {how_long}"
        )
        problem = Problem("state", ProblemCode.STATE_NOT_SAVED, text)
        self._problems.report(problem, level=logging.ERROR)
