"""Registered ranges, which Mooncake's callers know by their addresses."""

import bisect
import threading
import time

from .._native import Engine, Region
from ..errors import BusyError, InvalidError
from ..records import Rights

_DRAIN_INTERVAL_S = 0.001


class OverlapError(InvalidError):
    """A range overlaps one that is registered."""


class NotRegisteredError(InvalidError):
    """No registered range starts at an address."""


class Memory:
    """An engine's regions, each of which is offered to peers."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._regions: dict[int, Region] = {}
        self._starts: list[int] = []
        self._lock = threading.RLock()

    def register(self, ranges: list[tuple[int, int]]) -> None:
        """Register each address with its length, or else none of them."""
        with self._lock:
            done = []
            try:
                for address, length in ranges:
                    self._register(address, length)
                    done.append(address)
            except BaseException:
                for address in done:
                    self.unregister(address)
                raise

    def _register(self, address: int, length: int) -> None:
        if length == 0:
            raise InvalidError(f"the range at {address:#x} has no bytes")
        place = bisect.bisect_left(self._starts, address + length)
        if place and (start := self._starts[place - 1]) + self._regions[start].length > address:
            raise OverlapError(f"the {length} bytes at {address:#x} overlap those at {start:#x}")
        region = self._engine.register_pointer(address, length, Rights.READ | Rights.WRITE)
        self._engine.offer(region)
        self._regions[address] = region
        self._starts.insert(place, address)

    def unregister(self, address: int) -> None:
        """Withdraw the range that starts at an address. The caller may then free its memory."""
        with self._lock:
            if not (region := self._regions.get(address)):
                raise NotRegisteredError(f"no registered range starts at {address:#x}")
            while True:
                try:
                    self._engine.deregister(region)
                    break
                except BusyError:
                    time.sleep(_DRAIN_INTERVAL_S)
            del self._regions[address], self._starts[bisect.bisect_left(self._starts, address)]
