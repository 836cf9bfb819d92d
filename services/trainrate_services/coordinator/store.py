"""Runs and their results in SQLite, as the protobuf messages that travel on the wire."""

import sqlite3
from collections.abc import Iterable
from pathlib import Path

from trainrate.errors import UsageError
from trainrate.results import summarize
from trainrate.v1.event_pb2 import RunSummary
from trainrate.v1.result_pb2 import Result, Run

SCHEMA_VERSION = 1
_SCHEMA = f"""
    BEGIN;
    CREATE TABLE runs (
        number INTEGER PRIMARY KEY,
        run_id TEXT NOT NULL UNIQUE,
        request_id TEXT UNIQUE,
        finished INTEGER NOT NULL,
        summary BLOB NOT NULL,  -- RunSummary
        run BLOB NOT NULL  -- Run, without its results
    );
    CREATE TABLE results (
        run_id TEXT NOT NULL REFERENCES runs (run_id),
        position INTEGER NOT NULL,
        result BLOB NOT NULL,  -- Result
        PRIMARY KEY (run_id, position)
    );
    PRAGMA user_version = {SCHEMA_VERSION};
    COMMIT;
"""


class Store:
    def __init__(self, path: Path | None) -> None:
        """Without a path, nothing outlives the process."""
        try:
            self._db = sqlite3.connect(path or ":memory:", timeout=1)
            # One owner: a second coordinator would take the first one's runs for lost.
            self._db.executescript("PRAGMA locking_mode = EXCLUSIVE; BEGIN EXCLUSIVE; COMMIT;")
            (version,) = self._db.execute("PRAGMA user_version").fetchone()
            if version > SCHEMA_VERSION:
                raise UsageError(f"{path} has format version {version}. Upgrade trainrate.")
            if version == 0:
                self._db.executescript(_SCHEMA)
        except sqlite3.Error as error:
            hint = "Another coordinator uses it" if "locked" in str(error) else "It is unchanged"
            raise UsageError(
                f"{path} cannot be opened: {error}. {hint}; choose another --state."
            ) from None

    def close(self) -> None:
        self._db.close()

    def save(self, run: Run, changed: Iterable[int], request_id: str = "") -> None:
        """Write the run itself and the results at the `changed` places, all or nothing."""
        head = Run(**{f.name: value for f, value in run.ListFields() if f.name != "results"})
        with self._db:
            self._db.execute(
                "INSERT INTO runs (run_id, request_id, finished, summary, run)"
                " VALUES (?, ?, ?, ?, ?) ON CONFLICT (run_id) DO UPDATE"
                " SET finished = excluded.finished, summary = excluded.summary, run = excluded.run",
                (
                    run.run_id,
                    request_id or None,
                    run.HasField("finished"),
                    summarize(run).SerializeToString(),
                    head.SerializeToString(),
                ),
            )
            self._db.executemany(
                "INSERT OR REPLACE INTO results VALUES (?, ?, ?)",
                ((run.run_id, index, run.results[index].SerializeToString()) for index in changed),
            )

    def load(self, run_id: str) -> Run | None:
        row = self._db.execute("SELECT run FROM runs WHERE run_id = ?", (run_id,)).fetchone()
        if row is None:
            return None
        run = Run.FromString(row[0])
        query = "SELECT result FROM results WHERE run_id = ? ORDER BY position"
        run.results.extend(
            Result.FromString(blob) for (blob,) in self._db.execute(query, (run_id,))
        )
        return run

    def run_for_request(self, request_id: str) -> str | None:
        query = "SELECT run_id FROM runs WHERE request_id = ?"
        row = self._db.execute(query, (request_id,)).fetchone()
        return row[0] if row else None

    def unfinished(self) -> list[str]:
        return [row[0] for row in self._db.execute("SELECT run_id FROM runs WHERE NOT finished")]

    def summaries(self, limit: int, before_run_id: str = "") -> list[RunSummary]:
        """The newest first."""
        rows = self._db.execute(
            "SELECT summary FROM runs"
            " WHERE :before = '' OR number < (SELECT number FROM runs WHERE run_id = :before)"
            " ORDER BY number DESC LIMIT :limit",
            {"before": before_run_id, "limit": limit},
        )
        return [RunSummary.FromString(blob) for (blob,) in rows]
