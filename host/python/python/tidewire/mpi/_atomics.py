"""MPI's atomics on an item of up to 8 bytes, made of Tidewire's on the word that holds it."""

import sys
from collections.abc import Callable

from mpi4py import MPI

from .._native import Window

WORD_BYTES = 8
_WIDE_INTEGERS = MPI.INT64_T, MPI.UINT64_T, MPI.LONG, MPI.UNSIGNED_LONG, MPI.LONG_LONG


def fetch_and_op(
    window: Window, rank: int, offset: int, operand: bytes, datatype: MPI.Datatype, op: MPI.Op
) -> bytes:
    """Apply one of MPI's operations, and return the item as it was."""
    if op == MPI.SUM and datatype in _WIDE_INTEGERS and offset % WORD_BYTES == 0:
        return _bytes(window.fetch_add(rank, offset, _number(operand)))

    def reduced(old: bytes) -> bytes:
        if op in (MPI.NO_OP, MPI.REPLACE):
            return old if op == MPI.NO_OP else operand
        new = bytearray(old)
        op.Reduce_local([operand, datatype], [new, datatype])
        return bytes(new)

    return update("Fetch_and_op", window, rank, offset, datatype.Get_size(), reduced)


def update(
    call: str, window: Window, rank: int, offset: int, size: int, change: Callable[[bytes], bytes]
) -> bytes:
    """Replace an item by `change` of it, and return it as it was. Its neighbours stay."""
    start = offset % WORD_BYTES
    item, offset = slice(start, start + size), offset - start
    if item.stop > WORD_BYTES:
        raise NotImplementedError(f"{call}: Tidewire needs the item within 8 aligned bytes")
    found = window.fetch_add(rank, offset, 0)
    while True:
        expected, word = found, bytearray(_bytes(found))
        old = bytes(word[item])
        word[item] = change(old)
        if word[item] != old:
            found = window.compare_swap(rank, offset, expected, _number(word))
        if found == expected:
            return old


def _bytes(word: int) -> bytes:
    return word.to_bytes(WORD_BYTES, sys.byteorder)


def _number(word: bytes | bytearray) -> int:
    return int.from_bytes(word, sys.byteorder)
