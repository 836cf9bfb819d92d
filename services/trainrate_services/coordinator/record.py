"""What the store is told of one run. A failed write ends the run, and is made up for later."""

from collections.abc import Iterator
from contextlib import contextmanager

from trainrate.rpc.live import LiveRun
from trainrate_services.coordinator.database import StoreError
from trainrate_services.coordinator.plan import Assignment
from trainrate_services.coordinator.store import Store


class Record:
    """No method raises, so that a full disk never keeps a device busy."""

    def __init__(self, store: Store, live: LiveRun) -> None:
        self._store = store
        self._live = live
        self._run = live.run
        self._unsaved: set[int] = set()

    def hold(self, assignment: Assignment) -> None:
        with self._writing():
            self._store.hold(self._run.run_id, assignment)

    def note_accepted(self, assignment: Assignment, part: int) -> None:
        with self._writing():
            self._store.note_accepted(self._run.run_id, assignment, part)

    def note_cancelled(self) -> None:
        with self._writing():
            self._store.note_cancelled(self._run.run_id)

    def save_result(self, index: int) -> None:
        self._unsaved.add(index)
        with self._writing():
            self._store.save_results(self._run, [index])
            self._unsaved.remove(index)

    async def flush(self) -> None:
        with self._writing():
            await self._store.flush()

    def finish(self) -> bool:
        """Whether the whole run is in the store now."""
        with self._writing():
            self._store.save_results(self._run, self._unsaved)
            self._unsaved.clear()
            self._store.finish(self._run)
            return True
        return False

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except StoreError as error:
            self._live.break_off(error)
