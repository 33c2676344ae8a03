"""The class itself: Mooncake's calls and codes."""

import functools
import ipaddress
import itertools
import logging
from collections.abc import Callable, Iterable
from typing import ParamSpec

from .._native import Engine
from ..errors import Error, InvalidError, SystemCallError
from ..tasks import GetAt, PutAt
from ._memory import Memory, NotRegisteredError, OverlapError
from ._sessions import Sessions, Transfer

_FAILED, _NOT_REGISTERED, _OVERLAPPED, _NO_HOST, _NO_ANSWER = -1, -3, -7, -101, -102
_NO_BATCH = 0

_logger = logging.getLogger("tidewire.mooncake")
_Arguments = ParamSpec("_Arguments")


def _failing_as(
    code: int, *special: tuple[type[Error], int]
) -> Callable[[Callable[_Arguments, int]], Callable[_Arguments, int]]:
    """Have a call log Tidewire's errors, and return the code of their class, or else `code`."""

    def decorate(call: Callable[_Arguments, int]) -> Callable[_Arguments, int]:
        @functools.wraps(call)
        def guarded(*arguments: _Arguments.args, **keywords: _Arguments.kwargs) -> int:
            try:
                return call(*arguments, **keywords)
            except Error as error:
                _logger.error("Tidewire, as Mooncake's TransferEngine: %s", error)
                return next((own for kind, own in special if isinstance(error, kind)), code)

        return guarded

    return decorate


class _Started:
    """What `initialize` makes."""

    def __init__(self, engine: Engine) -> None:
        self.port = int(engine.address.split("/")[2].rpartition(":")[2])
        self.memory, self.sessions = Memory(engine), Sessions(engine)


class TransferEngine:
    """Moves bytes between registered memory here and at a target, which is a "HOST:PORT".

    Any thread may call it. `location` and `transport_hint` are accepted and not needed.
    """

    def __init__(self) -> None:
        self._started: _Started | None = None
        self._transfers: dict[int, Transfer] = {}
        self._ids = itertools.count(_NO_BATCH + 1)

    @_failing_as(_FAILED)
    def initialize(
        self, local_hostname: str, metadata_server: str, protocol: str, device_name: str | None
    ) -> int:
        """Start to listen, and return 0 or -1. It needs TIDEWIRE_TOKEN or TIDEWIRE_OPEN_TO_ALL."""
        if metadata_server != "P2PHANDSHAKE":
            raise InvalidError('there is no metadata server, so pass "P2PHANDSHAKE" in its place')
        defaults = {"listen": _where_to_listen(local_hostname)}
        defaults |= {"drivers": "shm,tcp"} if protocol == "tcp" else {"devices": device_name or ""}
        engine = Engine(defaults=defaults)
        if not engine.takes_bare_addresses:
            engine.shutdown()
            raise InvalidError(
                "peers connect at a bare HOST:PORT, so set the same TIDEWIRE_TOKEN for all of "
                "them, or set TIDEWIRE_OPEN_TO_ALL=on to let in anybody who reaches the port"
            )
        self._started = _Started(engine)
        return 0

    @_failing_as(_FAILED)
    def get_rpc_port(self) -> int:
        """Return the port at which peers reach it."""
        return self._parts().port

    def register_memory(self, buffer_addr: int, capacity: int, location: str = "*") -> int:
        """Let peers read and write a range. Return 0, -7 if it overlaps another, or -1."""
        return self.batch_register_memory([buffer_addr], [capacity])

    @_failing_as(_FAILED, (OverlapError, _OVERLAPPED))
    def batch_register_memory(
        self, buffer_addresses: Iterable[int], capacities: Iterable[int], location: str = "*"
    ) -> int:
        """Register all of the ranges, or none."""
        self._parts().memory.register(list(zip(*_alike(buffer_addresses, capacities), strict=True)))
        return 0

    @_failing_as(_FAILED, (NotRegisteredError, _NOT_REGISTERED))
    def unregister_memory(self, buffer_addr: int) -> int:
        """Withdraw a range, once this engine's transfers have left it. Return 0, or -3."""
        self._parts().memory.unregister(buffer_addr)
        return 0

    def batch_unregister_memory(self, buffer_addresses: Iterable[int]) -> int:
        """Withdraw each of the ranges that is registered. Return 0, or the first failure."""
        return next(filter(None, [*map(self.unregister_memory, buffer_addresses)]), 0)

    def transfer_sync_write(
        self,
        target_hostname: str,
        buffer: int,
        peer_buffer_address: int,
        length: int,
        transport_hint: str = "",
    ) -> int:
        """Copy a range to a target. Return 0 when it is in the target's memory, or -1."""
        return self._run(PutAt, target_hostname, [buffer], [peer_buffer_address], [length])

    def transfer_sync_read(
        self,
        target_hostname: str,
        buffer: int,
        peer_buffer_address: int,
        length: int,
        transport_hint: str = "",
    ) -> int:
        """Fill a range from a target. Return 0, or -1."""
        return self._run(GetAt, target_hostname, [buffer], [peer_buffer_address], [length])

    def batch_transfer_sync_write(
        self,
        target_hostname: str,
        buffers: Iterable[int],
        peer_buffer_addresses: Iterable[int],
        lengths: Iterable[int],
        transport_hint: str = "",
    ) -> int:
        """Do `transfer_sync_write` for many ranges."""
        return self._run(PutAt, target_hostname, buffers, peer_buffer_addresses, lengths)

    def batch_transfer_sync_read(
        self,
        target_hostname: str,
        buffers: Iterable[int],
        peer_buffer_addresses: Iterable[int],
        lengths: Iterable[int],
        transport_hint: str = "",
    ) -> int:
        """Do `transfer_sync_read` for many ranges."""
        return self._run(GetAt, target_hostname, buffers, peer_buffer_addresses, lengths)

    def transfer_submit_write(
        self,
        target_hostname: str,
        buffer: int,
        peer_buffer_address: int,
        length: int,
        transport_hint: str = "",
    ) -> int:
        """Start to copy a range to a target. Return the batch's id, or 0."""
        return self._submit(PutAt, target_hostname, [buffer], [peer_buffer_address], [length])

    def batch_transfer_async_write(
        self,
        target_hostname: str,
        buffers: Iterable[int],
        peer_buffer_addresses: Iterable[int],
        lengths: Iterable[int],
        transport_hint: str = "",
    ) -> int:
        """Start to copy ranges to a target. Return the batch's id, or 0."""
        return self._submit(PutAt, target_hostname, buffers, peer_buffer_addresses, lengths)

    def batch_transfer_async_read(
        self,
        target_hostname: str,
        buffers: Iterable[int],
        peer_buffer_addresses: Iterable[int],
        lengths: Iterable[int],
        transport_hint: str = "",
    ) -> int:
        """Start to fill ranges from a target. Return the batch's id, or 0."""
        return self._submit(GetAt, target_hostname, buffers, peer_buffer_addresses, lengths)

    @_failing_as(_FAILED)
    def transfer_check_status(self, batch_id: int) -> int:
        """Return 0 while a batch is under way, and then once 1 for success or -1."""
        return int(self._finish(batch_id, 0))

    def get_batch_transfer_status(self, batch_ids: Iterable[int]) -> int:
        """Wait until all of the batches have ended. Return 0, or -1 if any has failed."""
        finish = _failing_as(_FAILED)(self._finish)
        return _FAILED if _FAILED in [finish(each, None) for each in batch_ids] else 0

    @_failing_as(_NO_ANSWER, (InvalidError, _NO_HOST), (SystemCallError, _NO_HOST))
    def send_probe(self, peer_server_name: str) -> int:
        """Return 0 if a target answers, -101 if its name is not found, or -102."""
        self._parts().sessions.ping(peer_server_name)
        return 0

    def _parts(self) -> _Started:
        if not self._started:
            raise InvalidError("`initialize` has not succeeded")
        return self._started

    def _start(
        self, kind: type[GetAt] | type[PutAt], target: str, *columns: Iterable[int]
    ) -> Transfer:
        ours, theirs, lengths = _alike(*columns)
        return Transfer(self._parts().sessions, target, kind, (ours, theirs, lengths))

    @_failing_as(_FAILED)
    def _run(self, kind: type[GetAt] | type[PutAt], target: str, *columns: Iterable[int]) -> int:
        self._start(kind, target, *columns).has_ended(None)
        return 0

    @_failing_as(_NO_BATCH)
    def _submit(self, kind: type[GetAt] | type[PutAt], target: str, *columns: Iterable[int]) -> int:
        number = next(self._ids)
        self._transfers[number] = self._start(kind, target, *columns)
        return number

    def _finish(self, batch_id: int, timeout: float | None) -> bool:
        """Return whether a batch has ended, and forget it if so."""
        transfer = self._transfers.get(batch_id)
        if not transfer:
            raise InvalidError(f"there is no batch {batch_id}, or its end has been reported")
        try:
            has_ended = transfer.has_ended(timeout)
        except Error:
            self._transfers.pop(batch_id, None)
            raise
        if has_ended:
            self._transfers.pop(batch_id, None)
        return has_ended


def _alike(*columns: Iterable[int]) -> list[list[int]]:
    """Return copies of lists that must have one length."""
    lists = [list(column) for column in columns]
    if len(set(map(len, lists))) > 1:
        raise InvalidError(f"its lists have different lengths: {[*map(len, lists)]}")
    return lists


def _where_to_listen(name: str) -> str:
    """Return all addresses of the name's kind, unless it is on loopback. Its port is not used."""
    for host in name.strip(), name.strip().rpartition(":")[0]:
        try:
            address = ipaddress.ip_address(host.strip("[]"))
        except ValueError:
            continue
        return str(address) if address.is_loopback else {4: "0.0.0.0", 6: "::"}[address.version]
    return "0.0.0.0"
