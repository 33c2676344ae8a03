"""Every call of `tidewire.mpi`, on 3 ranks. Most of it runs on MPI's own windows too."""

import sys
import threading
import time

import mpi4py

mpi4py.rc.thread_level = "serialized"

import numpy as np  # noqa: E402
from mpi4py import MPI  # noqa: E402

WORLD = MPI.COMM_WORLD
RANK, NEXT, LAST = WORLD.rank, (WORLD.rank + 1) % 3, (WORLD.rank - 1) % 3


def refuses(error, text, call, *arguments):
    try:
        call(*arguments)
    except error as found:
        assert text in str(found), found  # noqa: PT017
    else:
        raise AssertionError(f"{text} was not refused")


def seen(win, dtype, comm=WORLD):
    """Return this rank's items, once all ranks have come this far."""
    comm.Barrier()
    win.Lock(comm.rank, MPI.LOCK_SHARED)
    win.Sync()
    items = np.frombuffer(win.tomemory(), dtype).tolist()
    win.Unlock(comm.rank)
    comm.Barrier()
    return items


def zeroed(size, unit, comm=WORLD):
    win = MPI.Win.Allocate(size, unit, MPI.INFO_NULL, comm)
    win.Lock(comm.rank)
    win.tomemory()[:] = bytes(size)
    win.Unlock(comm.rank)
    comm.Barrier()
    return win


def arguments_and_units():
    """Each rank has a displacement unit of its own, and it is the target's that counts."""
    win, values = zeroed(256, 8 << RANK), np.arange(1.0, 9.0) + 10 * RANK
    pair = MPI.DOUBLE.Create_contiguous(2).Commit()
    win.Lock(NEXT)
    win.Put(values[:1], NEXT)
    win.Put([values, 1, MPI.DOUBLE], NEXT, 1)
    win.Put([values, (1, 2), MPI.DOUBLE], NEXT, (2, 1))
    win.Put([values, 1, 3, "d"], target_rank=NEXT, target=[3])
    win.Put([values[4:5], MPI.DOUBLE], NEXT, (4, 1, MPI.DOUBLE))
    win.Put([values[6:], 1, pair], NEXT, (5, 2, MPI.DOUBLE))
    win.Put(values, MPI.PROC_NULL)
    win.Flush(NEXT)
    back = np.zeros(4)
    win.Get((back, 2, MPI.DOUBLE), NEXT, (5, 1, pair))
    win.Get([back, (1, 3)], NEXT, 2)
    win.Unlock(NEXT)
    assert back.tolist() == [values[6], values[7], 0, values[2]]
    expected = np.zeros(32)
    expected[np.arange(6) << RANK] = np.array([1, 1, 3, 4, 5, 7]) + 10 * LAST
    expected[(5 << RANK) + 1] = 8 + 10 * LAST
    assert seen(win, float) == expected.tolist()
    pair.Free()
    win.Free()
    assert not win
    assert win == MPI.WIN_NULL


def own_memory():
    """The buffer neither starts nor ends at a word, and one rank has none."""
    array = np.full(8, -1, np.int32)
    win = MPI.Win.Create(array[1:5] if RANK else None, 4, comm=WORLD)
    win.Lock_all()
    old = np.zeros(1, np.int32)
    for target in 1, 2:
        win.Put(np.array([RANK], np.int32), target, RANK)
        win.Fetch_and_op(np.array([RANK + 1], np.int32), old, target, 3)
        win.Flush_local(target)
    win.Flush_all()
    win.Unlock_all()
    assert seen(win, np.int32) == ([0, 1, 2, 5] if RANK else [])
    win.Free()
    assert array.tolist() == ([-1, 0, 1, 2, 5, -1, -1, -1] if RANK else [-1] * 8)


def atomics():
    """All ranks race at rank 0's items, which are each other's neighbours."""
    for dtype in np.int8, np.uint16, np.int32, np.int64, np.float32, np.float64:
        win = zeroed(4 * dtype().itemsize, dtype().itemsize)
        old, tickets = np.zeros(1, dtype), []
        win.Lock(0, MPI.LOCK_SHARED)
        for _ in range(10):
            win.Fetch_and_op(np.ones(1, dtype), old, 0)
            win.Flush(0)
            tickets.append(old[0])
            win.Fetch_and_op(np.full(1, RANK + 4, dtype), old, 0, 1, MPI.MAX)
            win.Flush(0)
        win.Fetch_and_op(np.full(1, 9, dtype), old, 0, 2, op=MPI.REPLACE)
        win.Flush(0)
        win.Fetch_and_op(np.zeros(1, dtype), old, 0, 2, op=MPI.NO_OP)
        win.Flush(0)
        assert old[0] == 9
        winner = 0
        if issubclass(dtype, np.integer):
            win.Compare_and_swap(np.full(1, RANK + 1, dtype), np.zeros(1, dtype), old, 0, 3)
            win.Flush(0)
            [winner] = [rank + 1 for rank, it in enumerate(WORLD.allgather(old[0])) if it == 0]
        win.Unlock(0)
        assert sorted(WORLD.allreduce(tickets)) == [*range(30)]
        assert seen(win, dtype) == ([0] * 4 if RANK else [30, 6, 9, winner])
        win.Free()


def locks_and_communicators():
    """A window outlasts its communicator, whose ranks are in another order than the world's."""
    comm = WORLD.Split(RANK == 0, -RANK)
    twin, wins = comm.Dup(), [zeroed(8, 8, comm), zeroed(8, 8, MPI.COMM_SELF)]
    comm.Free()
    for win in wins:
        count = np.zeros(1, np.int64)
        for _ in range(20):
            win.Lock(0, MPI.LOCK_EXCLUSIVE)
            win.Get(count, 0)
            win.Flush(0)
            win.Put(count := count + 1, 0)
            win.Unlock(0)
    assert seen(wins[0], np.int64, twin) == [[20], [0], [40]][RANK]
    assert seen(wins[1], np.int64, MPI.COMM_SELF) == [20]
    for win in wins:
        win.Free()


def refusals():
    win, word = zeroed(12, 4), np.zeros(1, np.int64)
    strided = MPI.INT.Create_vector(2, 1, 2).Commit()
    refuses(NotImplementedError, "MPI.Win.Fence", lambda: win.Fence())
    refuses(NotImplementedError, "MPI.Win.Accumulate", lambda: win.Accumulate(word, 0))
    refuses(NotImplementedError, "MPI.Win.Allocate_shared", lambda: MPI.Win.Allocate_shared(8))
    refuses(NotImplementedError, "Put", win.Put, word, 0, (0, 1, strided))
    refuses(NotImplementedError, "Fetch_and_op", win.Fetch_and_op, word, word, 0, 1)
    refuses(IndexError, "rank 0 has 12 bytes, and not 8 at 8", win.Put, word, 0, 2)
    refuses(IndexError, "at 256", win.Fetch_and_op, word, word, 0, np.uint8(64))
    refuses(IndexError, "at -4", win.Get, word, 0, -1)
    refuses(ValueError, "no rank 3", win.Get, word, 3)
    refuses(ValueError, "not within 8 bytes", win.Get, [word, 2, MPI.LONG], 0)
    refuses(ValueError, "the target has 12 bytes", win.Get, word, 0, (0, 3, MPI.INT))
    refuses(ValueError, "one item", win.Fetch_and_op, word, np.zeros(1, np.int32), 0)
    refuses(ValueError, "does not hold", win.Unlock, 0)
    refuses(BufferError, "", win.Get, b"readonly", 0)
    refuses(ValueError, "unit of 0", MPI.Win.Allocate, 8, RANK, MPI.INFO_NULL, WORLD)
    strided.Free()
    assert seen(win, np.int32) == [0] * 3
    win.Free()
    refuses(ValueError, "freed", win.Lock, 0)


def threads():
    """One thread waits for a lock, whose holder waits for what another thread puts."""
    win, word = zeroed(8, 8), np.zeros(1)
    if RANK == 0:
        win.Lock(0)
    WORLD.Barrier()
    if RANK == 1:
        (waiter := threading.Thread(target=lambda: (win.Lock(0), win.Unlock(0)))).start()
        time.sleep(0.05)
        win.Lock(2, MPI.LOCK_SHARED)
        win.Put(np.ones(1), 2)
        win.Unlock(2)
        waiter.join()
    if RANK == 0:
        win.Lock(2, MPI.LOCK_SHARED)
        while not word[0]:
            win.Get(word, 2)
        win.Unlock(2)
        win.Unlock(0)
    assert seen(win, float) == [RANK == 2]
    win.Free()


def never_freed():
    """The owner comes to its end first."""
    win, word = zeroed(8, 1), np.ones(1)
    if RANK:
        for _ in range(2000):
            win.Lock(0)
            win.Get(word, 0)
            win.Unlock(0)
        assert word[0] == 0


assert MPI.Query_thread() == MPI.THREAD_SERIALIZED
arguments_and_units()
own_memory()
atomics()
locks_and_communicators()
assert (MPI.Win.__module__ == "mpi4py.MPI") == (sys.argv[1] == "MPI")
if sys.argv[1] == "Tidewire":
    refusals()
    threads()
    never_freed()
if RANK == 2:
    print(f"all calls work on the windows of {sys.argv[1]}")
