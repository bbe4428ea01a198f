"""The state file. Each save is one transaction, so a killed agent leaves a whole state."""

import contextlib
import re
import sqlite3
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, TypeVar

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from gpuward.daemon.store import upgrade
from gpuward.health.state import Memory
from gpuward.model.events import CloudEvent
from gpuward.model.faults import Fault
from gpuward.model.signals import Kind, LogPosition
from gpuward.model.tolerant import salvage
from gpuward.model.validation import Validation
from gpuward.util.errors import UserError

T = TypeVar("T")

FILE_NAME = "state.db"
SET_ASIDE_PATTERN = f"{FILE_NAME}.corrupt-*[0-9]"

# Entry N takes a file from format N to N + 1. A released entry never changes.
MIGRATIONS = [
    """
    CREATE TABLE memory (name TEXT PRIMARY KEY, json TEXT NOT NULL);
    CREATE TABLE faults (position INTEGER PRIMARY KEY, json TEXT NOT NULL);
    CREATE TABLE cards (uuid TEXT PRIMARY KEY, serial TEXT NOT NULL, json TEXT NOT NULL);
    CREATE TABLE events (sequence INTEGER PRIMARY KEY, json TEXT NOT NULL);
    CREATE TABLE recordings (sequence INTEGER PRIMARY KEY, zlib_json BLOB NOT NULL);
    """,
    "CREATE TABLE outbox (sequence INTEGER PRIMARY KEY, json TEXT NOT NULL);",
    "",  # The same tables. `upgrade` says what has changed in them.
]
FORMAT = len(MIGRATIONS)
_COUNTER = re.compile(rf"[^/]+/(?:{'|'.join(Kind)})/[0-9]+")
_CORRUPTION = ("SQLITE_CORRUPT", "SQLITE_NOTADB", "SQLITE_ERROR")


class NewerFormatError(UserError):
    """The file was written by a later release, and must be left as it is."""


class CorruptError(Exception):
    """The file is damaged, so that trying again will not help."""


class Saved(Struct, frozen=True):
    """All that the state file holds."""

    memory: Memory
    position: LogPosition | None = None
    events: dict[int, CloudEvent] = {}  # By sequence number.
    recordings: dict[int, bytes] = {}  # By the sequence number of their event.
    validation: Validation | None = None
    outbox: dict[int, bytes] = {}  # The events that the MQTT broker has not yet taken.
    # The repair ladder, as decoded JSON, so that an agent that never repairs need not import it.
    repair: dict[str, Any] | None = None


def _json(value: object) -> str:
    return msgspec.json.encode(value).decode()


def _optional(raw: object, kind: type[T]) -> T | None:
    return salvage(raw, kind) if isinstance(raw, dict) else None


@contextlib.contextmanager
def _as_os_errors() -> Iterator[None]:
    try:
        yield
    except sqlite3.Error as error:
        if getattr(error, "sqlite_errorname", "SQLITE_CORRUPT").startswith(_CORRUPTION):
            raise CorruptError(str(error)) from None
        raise OSError(str(error)) from None
    except (msgspec.DecodeError, AttributeError, KeyError, TypeError, UnicodeError) as error:
        raise CorruptError(f"a record does not decode: {error}") from None


class Database:
    """Reads and writes `state.db`.

    Every method blocks. They raise CorruptError for a damaged file, and OSError for a failing disk.
    """

    def __init__(self, folder: Path) -> None:
        self.path = folder / FILE_NAME
        self._written: Saved | None = None  # What the file holds, so that only changes are written.

    def load(self) -> Saved | None:
        if not self.path.exists():
            return None
        with _as_os_errors():
            self._refuse_newer()
            with contextlib.closing(self._connect("rw")) as database:
                (integrity,) = database.execute("PRAGMA quick_check(1)").fetchone()
                if integrity != "ok":
                    raise CorruptError(integrity)
                number = self._check_format(database)
                # It is migrated by the first save, so that it can be read from a full disk.
                saved = self._read(database, number) if number else None
        self._written = saved if number == FORMAT else None
        return saved

    def save(self, state: Saved) -> None:
        self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        before = self._written if self.path.exists() else None
        self._written = None  # If this save fails, the next one writes everything.
        self.path.touch(0o600)
        with _as_os_errors(), contextlib.closing(self._connect("rw")) as database:
            steps = "".join(MIGRATIONS[self._check_format(database) :])
            database.executescript(f"BEGIN IMMEDIATE; {steps} PRAGMA user_version = {FORMAT};")
            self._write(database, state, before)
            database.execute("COMMIT")
        self._written = state

    def set_aside(self) -> Path:
        target = self.path.with_name(f"{FILE_NAME}.corrupt-{time.time_ns() // 1000}")
        with contextlib.suppress(FileNotFoundError):
            Path(f"{self.path}-journal").rename(f"{target}-journal")
        self._written = None
        return self.path.rename(target)

    def count_set_aside(self) -> int:
        return len(list(self.path.parent.glob(SET_ASIDE_PATTERN)))

    def _connect(self, mode: str) -> sqlite3.Connection:
        # A rollback journal, unlike a write-ahead log, can be read from a full or read-only disk.
        address = f"{self.path.absolute().as_uri()}?mode={mode}"
        return sqlite3.connect(address, uri=True, isolation_level=None, timeout=2)

    @staticmethod
    def _format(database: sqlite3.Connection) -> int:
        return int(database.execute("PRAGMA user_version").fetchone()[0])

    def _refuse_newer(self) -> None:
        """Read-only, since even opening a file for writing may change it."""
        with (
            contextlib.suppress(sqlite3.OperationalError),  # A killed save needs rolling back.
            contextlib.closing(self._connect("ro")) as database,
        ):
            self._check_format(database)

    def _check_format(self, database: sqlite3.Connection) -> int:
        if (found := self._format(database)) > FORMAT:
            raise NewerFormatError(
                f"{self.path} has format {found}, from a newer gpuward; this one reads up to "
                f"{FORMAT}, and has left it untouched. Run the newer one, or set state_dir"
            )
        return found

    @staticmethod
    def _read(database: sqlite3.Connection, number: int) -> Saved | None:
        def rows(query: str) -> dict[Any, Any]:
            return dict(database.execute(f"SELECT {query} ORDER BY 1").fetchall())

        def decoded(query: str) -> dict[Any, Any]:
            return {key: msgspec.json.decode(text) for key, text in rows(query).items()}

        named = decoded("name, json FROM memory")
        if not named:  # Killed before its first save.
            return None
        stored = named["health"] | {"cards": decoded("uuid, json FROM cards")}
        if number < 3:
            upgrade.from_format_2(stored)
        memory = salvage(stored, Memory)
        faults = salvage(list(decoded("position, json FROM faults").values()), list[Fault])
        outbox = decoded("sequence, json FROM outbox") if number > 1 else {}
        return Saved(
            replace(
                memory,
                faults={fault.key: fault for fault in faults},
                counts={key: n for key, n in memory.counts.items() if _COUNTER.fullmatch(key)},
            ),
            _optional(named.get("log_position"), LogPosition),
            salvage(decoded("sequence, json FROM events"), dict[int, CloudEvent]),
            rows("sequence, zlib_json FROM recordings"),
            _optional(named.get("validation"), Validation),
            {
                sequence: msgspec.json.encode(event)
                for sequence, event in salvage(outbox, dict[int, CloudEvent]).items()
            },
            repair if isinstance(repair := named.get("repair"), dict) else None,
        )

    @staticmethod
    def _write(database: sqlite3.Connection, state: Saved, before: Saved | None) -> None:
        def refill(table: str, rows: Iterable[tuple[object, ...]]) -> None:
            database.execute(f"DELETE FROM {table}")
            for row in rows:
                database.execute(f"INSERT INTO {table} VALUES ({','.join('?' * len(row))})", row)

        def update(
            table: str,
            new: Mapping[int, T],
            old: Mapping[int, T] | None,
            encode: Callable[[T], object],
        ) -> None:
            if old is None:
                refill(table, ((number, encode(item)) for number, item in new.items()))
                return
            gone = [(number,) for number in old.keys() - new.keys()]
            database.executemany(f"DELETE FROM {table} WHERE sequence = ?", gone)
            changed = [(n, encode(item)) for n, item in new.items() if old.get(n) is not item]
            database.executemany(f"REPLACE INTO {table} VALUES (?, ?)", changed)

        memory = state.memory
        rest = replace(memory, faults={}, cards={})
        named: dict[str, object] = {"health": rest}
        named |= {"log_position": state.position, "validation": state.validation}
        if state.repair is not None:  # An earlier release passes over this row.
            named["repair"] = state.repair
        refill("memory", ((name, _json(value)) for name, value in named.items()))
        if before is None or before.memory.faults != memory.faults:
            refill("faults", enumerate(map(_json, memory.faults.values())))
        if before is None or before.memory.cards != memory.cards:
            refill(
                "cards", ((uuid, card.serial, _json(card)) for uuid, card in memory.cards.items())
            )
        update("events", state.events, before.events if before else None, _json)
        update("recordings", state.recordings, before.recordings if before else None, bytes)
        update("outbox", state.outbox, before.outbox if before else None, bytes.decode)
