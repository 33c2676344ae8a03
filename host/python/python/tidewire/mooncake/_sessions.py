"""Connections to targets that are known only as "HOST:PORT", and transfers by raw addresses."""

import bisect
import contextlib
import threading
from collections.abc import Iterable
from operator import itemgetter

from .._native import Batch, Engine, RemoteRegion
from ..errors import (
    DisconnectedError,
    Error,
    FullError,
    NotConnectedError,
    OutOfBoundsError,
    StaleError,
    TimedOutError,
    WrongKeyError,
)
from ..tasks import GetAt, PutAt

# How long a target may take to answer a question, which is as long as Mooncake gives a transfer.
ANSWER_TIMEOUT_S = 30.0
# After these errors the connection or what it has learnt is out of date, and a new one may succeed.
_OUTDATED = DisconnectedError, FullError, NotConnectedError, StaleError, WrongKeyError


class Session:
    """One connection, with those of the target's regions that it has used."""

    def __init__(self, engine: Engine, target: str) -> None:
        self.peer = engine.connect(target)
        # The imported regions with their starts and ends, sorted. None overlaps another.
        self._regions: list[tuple[int, int, RemoteRegion]] = []
        self._importing = threading.Lock()

    def submit(self, task: GetAt | PutAt, ranges: Iterable[tuple[int, int]]) -> Batch:
        """Start a task, after asking for any region that its remote ranges need."""
        # As in Mooncake, the caller has synchronised with the GPU's streams.
        with contextlib.suppress(OutOfBoundsError):
            return self.peer.submit_batch(task, stream=-1)
        with self._importing:
            for address, length in ranges:
                self._import(address, length)
        return self.peer.submit_batch(task, stream=-1)

    def _import(self, address: int, length: int) -> None:
        regions = self._regions
        place = bisect.bisect_right(regions, address, key=itemgetter(0))
        if place and address + length <= regions[place - 1][1]:
            return
        region = self.peer.import_at(address, length, ANSWER_TIMEOUT_S)
        start, end = region.address, region.address + region.length
        # The target must have unregistered any known region that the new one overlaps.
        first = bisect.bisect_right(regions, start, key=itemgetter(1))
        last = bisect.bisect_left(regions, end, key=itemgetter(0))
        regions[first:last] = [(start, end, region)]


class Sessions:
    """The current session with each target."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._sessions: dict[str, Session] = {}
        self._lock = threading.Lock()

    def get(self, target: str) -> Session:
        """Return the session with a target, and connect if there is none."""
        if session := self._sessions.get(target):
            return session
        # A target that is slow to answer holds up no other.
        session = Session(self._engine, target)
        with self._lock:
            current = self._sessions.setdefault(target, session)
        if current is not session:
            session.peer.abort()
        return current

    def retire(self, target: str, session: Session) -> None:
        """Close a session when its work has ended. The next call connects anew."""
        with self._lock:
            if self._sessions.get(target) is session:
                del self._sessions[target]
        with contextlib.suppress(Error):
            session.peer.close()

    def ping(self, target: str) -> None:
        """Return if the target answers, also on a new connection if the last has ended."""
        session = self.get(target)
        try:
            session.peer.ping()
        except _OUTDATED:
            self.retire(target, session)
            self.get(target).peer.ping()


class Transfer:
    """A batch of ranges. It is made again once if its target has restarted or registered anew."""

    def __init__(
        self,
        sessions: Sessions,
        target: str,
        kind: type[GetAt] | type[PutAt],
        columns: tuple[list[int], list[int], list[int]],
    ) -> None:
        self._sessions, self._target, self._kind, self._columns = sessions, target, kind, columns
        self._may_repeat = True
        self._start()

    def has_ended(self, timeout: float | None) -> bool:
        """Wait for up to `timeout`, and raise if it has failed."""
        try:
            self._batch.wait(timeout)
        except TimedOutError:
            return False
        except WrongKeyError:
            if not self._repeat():
                raise
            return self.has_ended(timeout)
        return True

    def _start(self) -> None:
        self._session = self._sessions.get(self._target)
        _, addresses, lengths = self._columns
        try:
            ranges = zip(addresses, lengths, strict=True)
            self._batch = self._session.submit(self._kind(*self._columns), ranges)
        except _OUTDATED:
            if not self._repeat():
                raise

    def _repeat(self) -> bool:
        self._sessions.retire(self._target, self._session)
        may_repeat, self._may_repeat = self._may_repeat, False
        if may_repeat:
            self._start()
        return may_repeat
