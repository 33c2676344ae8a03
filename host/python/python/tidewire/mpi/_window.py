"""The class that stands in for `MPI.Win`."""

# ruff: noqa: ANN401
import operator
import time
from typing import Any, NamedTuple, NoReturn, Self

from mpi4py import MPI

from .._native import Window
from ..errors import LockTimedOutError
from . import _atomics, _groups
from ._arguments import Message, RawBytes, message, place
from ._atomics import WORD_BYTES

_LOCK_TIMEOUT_S = 0.1
_OWN_CALLS = frozenset(dir(MPI.Win))


class _Extent(NamedTuple):
    """Where a rank's bytes are in its Tidewire window, which has whole words for the atomics."""

    start: int
    size: int
    unit: int


class _Open:
    """A window from its making until it is freed."""

    def __init__(self, comm: MPI.Intracomm, size: int, unit: int, memory: Any = None) -> None:
        if not isinstance(comm, MPI.Intracomm):
            raise TypeError(f"a window needs an intracommunicator, and not {comm!r}")
        start = memory.address % WORD_BYTES if memory is not None and size else 0
        extent = _Extent(start, operator.index(size), operator.index(unit))
        self.extents: list[_Extent] = comm.allgather(extent)
        if wrong := [it for it in self.extents if it.size < 0 or it.unit < 1]:
            size, unit = wrong[0].size, wrong[0].unit
            raise ValueError(f"a rank's window has {size} bytes and a displacement unit of {unit}")
        self.comm, self.lease = comm.Dup(), _groups.lease_for_window(comm)
        length = -(-(start + size) // WORD_BYTES) * WORD_BYTES
        if memory is None or not size:
            self.window = Window(self.lease.group, length)
            memory = RawBytes.frombuffer(memoryview(self.window)[:size])
        else:
            # An aligned word never leaves the page of any of its bytes.
            words = RawBytes.fromaddress(memory.address - start, length)
            self.window = Window.over(self.lease.group, words)
        self.memory = memory
        _groups.kept.add(self)

    def offset(self, call: str, rank: int, displacement: int, length: int) -> int:
        """Return where a range is in a rank's Tidewire window."""
        if not 0 <= rank < len(self.extents):
            raise ValueError(f"{call}: there is no rank {rank} among {len(self.extents)}")
        start, size, unit = self.extents[rank]
        offset = operator.index(displacement) * unit
        if length and not 0 <= offset <= size - length:
            raise IndexError(f"{call}: rank {rank} has {size} bytes, and not {length} at {offset}")
        return start + offset if length else 0


def _refuse(name: str) -> NoReturn:
    if name not in _OWN_CALLS or name.startswith("_"):
        raise AttributeError(f"'Win' has no attribute {name!r}")
    raise NotImplementedError(
        f"MPI.Win.{name} is not among the passive-target calls that Tidewire has: "
        "run this program without `-m tidewire.mpi`"
    )


class _Refusing(type):
    def __getattr__(cls, name: str) -> NoReturn:
        _refuse(name)


class Win(metaclass=_Refusing):
    """A window with mpi4py's passive-target calls. Each has ended at its origin when it returns.

    `info` and `assertion` are hints, and are not needed.
    """

    def __init__(self) -> None:
        self._open: _Open | None = None

    @classmethod
    def Allocate(
        cls, size: int, disp_unit: int = 1, info: object = None, comm: MPI.Intracomm = MPI.COMM_SELF
    ) -> Self:
        """Collective: make a window of new zeros."""
        win = cls()
        win._open = _Open(comm, size, disp_unit)
        return win

    @classmethod
    def Create(
        cls,
        memory: Any,
        disp_unit: int = 1,
        info: object = None,
        comm: MPI.Intracomm = MPI.COMM_SELF,
    ) -> Self:
        """Collective: make a window of a writable buffer, or with `None` of no memory."""
        win = cls()
        if memory is None or memory is MPI.BOTTOM:
            win._open = _Open(comm, 0, disp_unit)
        else:
            memory = RawBytes.frombuffer(memory, False)
            win._open = _Open(comm, len(memory), disp_unit, memory)
        return win

    def Free(self) -> None:
        """Collective: wait for all ranks, and withdraw it."""
        it = self._get("Free")
        # Until all have come, the others may need MPI to make progress here.
        it.comm.Barrier()
        it.window.close()
        it.comm.Free()
        _groups.kept.remove(it)
        self._open = None

    def free(self) -> None:
        """Free the window, unless it has been freed."""
        if self:
            self.Free()

    def tomemory(self) -> Any:
        """Return this rank's bytes."""
        return self._get("tomemory").memory

    def Lock(self, rank: int, lock_type: int = MPI.LOCK_EXCLUSIVE, assertion: int = 0) -> None:
        """Wait for a rank's lock."""
        if lock_type not in (MPI.LOCK_EXCLUSIVE, MPI.LOCK_SHARED):
            raise ValueError(f"Lock: {lock_type!r} is neither LOCK_EXCLUSIVE nor LOCK_SHARED")
        timeout = _LOCK_TIMEOUT_S
        while rank != MPI.PROC_NULL:
            try:
                return self._get("Lock").window.lock(rank, lock_type == MPI.LOCK_EXCLUSIVE, timeout)
            except LockTimedOutError:
                # Threads take turns at a window, and the holder may be waiting for another of them.
                time.sleep(_LOCK_TIMEOUT_S / 10)
                timeout *= 2

    def Unlock(self, rank: int) -> None:
        """Flush, and let a rank's lock go."""
        if rank != MPI.PROC_NULL:
            self._get("Unlock").window.unlock(rank)

    def Lock_all(self, assertion: int = 0) -> None:
        """Take a shared lock of every rank."""
        for rank in range(len(self._get("Lock_all").extents)):
            self.Lock(rank, MPI.LOCK_SHARED)

    def Unlock_all(self) -> None:
        """Unlock every rank."""
        for rank in range(len(self._get("Unlock_all").extents)):
            self.Unlock(rank)

    def Flush(self, rank: int) -> None:
        """Return when this rank's puts to a rank are in its memory."""
        if rank != MPI.PROC_NULL:
            self._get("Flush").window.flush(rank)

    def Flush_all(self) -> None:
        """Flush every rank."""
        for rank in range(len(self._get("Flush_all").extents)):
            self.Flush(rank)

    def Flush_local(self, rank: int) -> None:
        """Return at once, since no call keeps its buffer."""
        self._get("Flush_local")

    def Flush_local_all(self) -> None:
        """Return at once, since no call keeps its buffer."""
        self._get("Flush_local_all")

    def Sync(self) -> None:
        """Order this rank's own loads and stores. Its memory has only one copy."""
        it = self._get("Sync")
        it.window.flush(it.comm.Get_rank())

    def Put(self, origin: Any, target_rank: int, target: Any = None) -> None:
        """Copy a buffer to a rank."""
        if target_rank != MPI.PROC_NULL:
            it, source = self._get("Put"), message("Put", origin)
            displacement, room = place("Put", target, source)
            if len(source.data) > room:
                raise ValueError(
                    f"Put: the origin has {len(source.data)} bytes, and the target {room}"
                )
            it.window.put(
                source.data, target_rank, it.offset("Put", target_rank, displacement, room)
            )

    def Get(self, origin: Any, target_rank: int, target: Any = None) -> None:
        """Fill a buffer from a rank."""
        if target_rank != MPI.PROC_NULL:
            it, sink = self._get("Get"), message("Get", origin, is_written=True)
            displacement, length = place("Get", target, sink)
            if length > len(sink.data):
                raise ValueError(
                    f"Get: the target has {length} bytes, and the origin {len(sink.data)}"
                )
            offset = it.offset("Get", target_rank, displacement, length)
            it.window.get(sink.data[:length], target_rank, offset)

    def Fetch_and_op(
        self, origin: Any, result: Any, target_rank: int, target_disp: int = 0, op: MPI.Op = MPI.SUM
    ) -> None:
        """Apply a predefined operation to one item, and fetch its old value."""
        call = "Fetch_and_op"
        if target_rank != MPI.PROC_NULL:
            if not op.is_predefined:
                raise ValueError(f"{call}: the operation must be a predefined one")
            it = self._get(call)
            old, *operands = _items(call, result, *[origin] * (op != MPI.NO_OP))
            offset = it.offset(call, target_rank, target_disp, len(old.data))
            operand = b"".join(each.data for each in operands)
            old.data[:] = _atomics.fetch_and_op(
                it.window, target_rank, offset, operand, old.datatype, op
            )

    def Compare_and_swap(
        self, origin: Any, compare: Any, result: Any, target_rank: int, target_disp: int = 0
    ) -> None:
        """Replace one item if it equals `compare`, and fetch its old value."""
        call = "Compare_and_swap"
        if target_rank != MPI.PROC_NULL:
            it = self._get(call)
            old, desired, expected = _items(call, result, origin, compare)
            offset = it.offset(call, target_rank, target_disp, len(old.data))

            def swapped(found: bytes) -> bytes:
                return bytes(desired.data) if found == expected.data else found

            old.data[:] = _atomics.update(
                call, it.window, target_rank, offset, len(old.data), swapped
            )

    def _get(self, call: str) -> _Open:
        if not self._open:
            raise ValueError(f"{call}: the window is null, or has been freed")
        return self._open

    def __bool__(self) -> bool:
        return self._open is not None

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Win) and self._open is other._open

    def __getattr__(self, name: str) -> NoReturn:
        _refuse(name)


WIN_NULL = Win()


def _items(call: str, result: Any, *others: Any) -> list[Message]:
    """Read the buffers of an atomic, each of which has one item of the same type."""
    items = [message(call, result, is_written=True), *(message(call, it) for it in others)]
    datatype = items[0].datatype
    if any(it.datatype != datatype or len(it.data) != datatype.Get_size() for it in items):
        raise ValueError(f"{call}: each buffer must have one item, and all the same datatype")
    return items
