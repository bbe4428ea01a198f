"""Keeps the state file up to date, and the agent going when it cannot."""

import logging
from collections.abc import Callable
from pathlib import Path

from gpuward.daemon.store.database import CorruptError, Database, NewerFormatError, Saved
from gpuward.daemon.store.reserve import Reserve
from gpuward.model.cards import Clearing
from gpuward.model.metrics import STATE_SET_ASIDE, STATE_UP, Measurement
from gpuward.util.logs import Complaint

log = logging.getLogger(__name__)


class StateStore:
    """`load` and `save` block."""

    def __init__(self, folder: Path) -> None:
        self._database = Database(folder)
        self._reserve = Reserve(folder)
        self._complaint = Complaint(log)
        self._set_aside = 0
        self._may_write = True

    @property
    def problem(self) -> str | None:
        return self._complaint.text

    def measurements(self) -> list[Measurement]:
        return [(STATE_UP, {}, self.problem is None), (STATE_SET_ASIDE, {}, self._set_aside)]

    def load(self) -> Saved | None:
        try:
            return self._around_corruption(self._database.load)
        except OSError as error:
            # What could not be read must not be overwritten.
            self._may_write = False
            self._complain("read", error, "until the agent restarts")
            return None

    def unsaved_clearings(self) -> list[Clearing]:
        """Those of an earlier run that its state file may lack."""
        return self._reserve.read()

    def save(self, state: Saved) -> bool:
        """False if it is worth trying again."""
        is_done = not self._may_write or self._save(state)
        self._reserve.write(list(state.memory.clearings.values()) if self.problem else [])
        return is_done

    def _save(self, state: Saved) -> bool:
        try:
            self._around_corruption(lambda: self._database.save(state))
        except (OSError, CorruptError, NewerFormatError) as error:
            self._complain("write", error, "for now")
            return False
        self._complaint.withdraw(f"State is being saved to {self._database.path} again")
        return True

    def _around_corruption(self, work: Callable[[], Saved | None]) -> Saved | None:
        try:
            result = work()
        except CorruptError as error:
            path = self._database.set_aside()
            log.error("The state file is corrupt (%s). It is set aside as %s", error, path)
            result = work()
        self._set_aside = self._database.count_set_aside()
        return result

    def _complain(self, verb: str, error: Exception, how_long: str) -> None:
        cause = getattr(error, "strerror", None) or error
        self._complaint.make(
            f"Cannot {verb} {self._database.path} ({cause}). Faults are still detected, "
            f"but are kept only in memory {how_long}",
            logging.ERROR,
        )
