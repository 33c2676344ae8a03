"""mpi4py's ways to give a buffer and a place at a target."""

import operator
from typing import Any, NamedTuple

from mpi4py import MPI

# mpi4py 3 has another name for its class of raw bytes.
RawBytes: Any = getattr(MPI, "buffer", None) or vars(MPI)["memory"]


class Message(NamedTuple):
    """The bytes of a buffer that a call uses, and the type of its items."""

    data: memoryview
    datatype: MPI.Datatype


def message(call: str, given: Any, *, is_written: bool = False) -> Message:  # noqa: ANN401
    """Read a buffer, or a list of one with a count, a displacement and a datatype."""
    buffer, *rest = given if isinstance(given, list | tuple) else [given]
    match rest:
        case []:
            count = start = kind = None
        case [MPI.Datatype() | str() as kind]:
            count = start = None
        case [(count, start)]:
            kind = None
        case [count]:
            start = kind = None
        case [(count, start), kind] | [count, start, kind]:
            pass
        case [count, kind]:
            start = None
        case _:
            raise ValueError(f"{call}: a buffer is given as 1 to 4 items")
    data = memoryview(RawBytes.frombuffer(b"" if buffer is None else buffer, not is_written))
    datatype = _datatype(call, _format(buffer) if kind is None else kind)
    size, start = datatype.Get_size(), operator.index(start or 0)
    if count is None and size and len(data) % size:
        raise ValueError(f"{call}: {len(data)} bytes are no whole number of items of {size}")
    count = len(data) // max(size, 1) - start if count is None else operator.index(count)
    if start < 0 or count < 0 or (start + count) * size > len(data):
        raise ValueError(f"{call}: {count} items from {start} are not within {len(data)} bytes")
    return Message(data[start * size : (start + count) * size], datatype)


def place(call: str, target: Any, origin: Message) -> tuple[int, int]:  # noqa: ANN401
    """Return the displacement and the bytes of a target, which are by default the origin's."""
    match target if isinstance(target, list | tuple) else [target or 0]:
        case []:
            return 0, len(origin.data)
        case [start]:
            return operator.index(start), len(origin.data)
        case [start, count]:
            datatype = origin.datatype
        case [start, count, kind]:
            datatype = _datatype(call, kind)
        case _:
            raise ValueError(f"{call}: a target is given as at most 3 items")
    if count < 0:
        raise ValueError(f"{call}: the target's count is {count}")
    return operator.index(start), operator.index(count) * datatype.Get_size()


def _format(buffer: Any) -> str:  # noqa: ANN401
    return "B" if buffer is None else memoryview(buffer).format.lstrip("@=<")


def _datatype(call: str, kind: object) -> MPI.Datatype:
    # Both versions of mpi4py have this table, and only the later has a call for it.
    datatype = vars(MPI)["_typedict"].get(kind) if isinstance(kind, str) else kind
    if not isinstance(datatype, MPI.Datatype):
        raise TypeError(f"{call}: {kind!r} is no datatype of MPI's, so give one with the buffer")
    if not _is_contiguous(datatype):
        raise NotImplementedError(
            f"{call}: Tidewire takes only predefined and contiguous datatypes"
        )
    return datatype


def _is_contiguous(datatype: MPI.Datatype) -> bool:
    if datatype.is_predefined:
        return datatype.Get_extent() == (0, datatype.Get_size())
    if datatype.combiner not in (MPI.COMBINER_CONTIGUOUS, MPI.COMBINER_DUP):
        return False
    inner = datatype.Get_contents()[-1][0]
    try:
        return _is_contiguous(inner)
    finally:
        if not inner.is_predefined:
            inner.Free()
