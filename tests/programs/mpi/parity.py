"""One deterministic program on MPI_Win and on Tidewire, with 14 ranks in groups of 8, 4 and 2.

The arguments are the start of the MPI library's name, that of mpi4py's version, and the driver.
"""

import re
import sys
import time
from itertools import accumulate, pairwise

import mpi4py
import numpy as np
from mpi4py import MPI

import tidewire

WORLD = MPI.COMM_WORLD
COUNTS = tidewire.apportion([1, 0.5, 0.25], WORLD.size)
GROUPS = [range(*ends) for ends in pairwise([0, *accumulate(COUNTS)])]
OURS = next(group for group in GROUPS if WORLD.rank in group)
SIZES = [1 + item % 5 for item in range(15)]
ROUNDS = 2
# The words at the start of each window.
TICKETS, ELECTED, TALLY, GREETING, DATA = range(0, 40, 8)


def items(group, rank):
    """Return the items that a rank has in its group."""
    return tidewire.partition(len(SIZES), len(group), rank - group.start)


def values(group, wanted, write_id):
    """Return what a group publishes for some items."""
    scale = 1 + group.start + 100 * write_id
    return np.array([scale * (item + at / 8) for item in wanted for at in range(SIZES[item])])


OWN = items(OURS, WORLD.rank)
OTHERS = [group for group in GROUPS if group != OURS]
# With these ranks, MPICH 4.0.2 gets wrong bytes from windows that are no multiple of 16 bytes.
LENGTH = (DATA + values(OURS, OWN, 0).nbytes + 15) // 16 * 16


def mpi_barrier():
    """Wait for all ranks. They share few cores, so it sleeps."""
    request = WORLD.Ibarrier()
    while not request.Test():
        time.sleep(0.001)


class MpiWindow:
    """MPI_Win behind the methods of tidewire.Window."""

    def __init__(self, length):
        self.window = MPI.Win.Allocate(length, 1, comm=WORLD)
        self.unlock, self.flush = self.window.Unlock, self.window.Flush

    def lock(self, target, exclusive=False):
        """Begin an epoch."""
        self.window.Lock(target, MPI.LOCK_EXCLUSIVE if exclusive else MPI.LOCK_SHARED)

    def get(self, buffer, target, offset):
        """Get, and wait for it."""
        self.window.Get(buffer, target, offset)
        self.window.Flush_local(target)

    def put(self, buffer, target, offset):
        """Put, and wait until the buffer is free."""
        self.window.Put(buffer, target, offset)
        self.window.Flush_local(target)

    def fetch_add(self, target, offset, addend):
        """Return the old value."""
        new, old = word(addend), word(0)
        self.window.Fetch_and_op(new, old, target, offset)
        self.flush(target)
        return int(old[0])

    def compare_swap(self, target, offset, expected, desired):
        """Return the old value."""
        new, compared, old = word(desired), word(expected), word(0)
        self.window.Compare_and_swap(new, compared, old, target, offset)
        self.flush(target)
        return int(old[0])


def word(value):
    """Return a buffer of one integer."""
    return np.array([value], np.int64)


def assemble(window, group):
    """Read this rank's items from the windows of another group."""
    buffer = np.zeros(sum(SIZES[item] for item in OWN))
    owned = [items(group, rank) for rank in group]
    for writer, there, here, count in tidewire.overlap(owned, SIZES, OWN):
        window.lock(group[writer])
        window.get(buffer[here : here + count], group[writer], DATA + 8 * there)
        window.unlock(group[writer])
    return buffer.tolist()


def program(window, barrier):
    """Return what this rank has read, and what it has got in races that any rank may win."""
    rank, reads = WORLD.rank, []

    def locked(target, exclusive, act, *arguments):
        window.lock(target, exclusive)
        result = act(*arguments)
        window.unlock(target)
        return result

    def tally(target):
        count = word(0)
        window.get(count, target, TALLY)
        window.put(count + rank, target, TALLY)
        window.flush(target)

    locked(rank, True, window.put, np.zeros(DATA // 8, np.int64), rank, 0)
    for write_id in range(1, ROUNDS + 1):
        locked(rank, True, window.put, values(OURS, OWN, write_id), rank, DATA)
        barrier()
        reads += [assemble(window, group) for group in OTHERS]
        barrier()

    ticket = locked(0, False, window.fetch_add, 0, TICKETS, 3)
    has_won = locked(OURS.start, False, window.compare_swap, OURS.start, ELECTED, 0, 7) == 0
    locked(OTHERS[0].start, True, tally, OTHERS[0].start)
    neighbour = (rank + 1) % WORLD.size
    locked(neighbour, False, window.put, word(rank), neighbour, GREETING)
    barrier()
    header = np.zeros(DATA // 8, np.int64)
    locked(rank, False, window.get, header, rank, 0)
    barrier()
    return reads, header.tolist(), (ticket, has_won)


def read_fields(world):
    """Return the same reads as the program's, made with fields."""
    declared = [tidewire.Field(str(OURS), SIZES, writes=OWN)]
    declared += [tidewire.Field(str(it), SIZES, reads=OWN, team=OURS.start) for it in OTHERS]
    reads, buffer = [], values(OURS, OWN, 0)
    with tidewire.Fields(world, declared) as fields:
        for write_id in range(1, ROUNDS + 1):
            fields.publish(str(OURS), values(OURS, OWN, write_id))
            world.barrier()
            for group in OTHERS:
                assert fields.read(str(group), buffer).write_id == write_id
                reads.append(buffer.tolist())
            world.barrier()
    return reads


def check(on_mpi, on_tidewire):
    """Compare the results of all ranks with each other, and with what they must be."""
    assert [it[:2] for it in on_mpi] == [it[:2] for it in on_tidewire]
    assert on_mpi[0][1] == [3 * 14, 7, sum(range(8, 14)), 13], on_mpi[0][1]
    for results in on_mpi, on_tidewire:
        tickets, wins = zip(*(it[2] for it in results), strict=True)
        assert sorted(tickets) == list(range(0, 3 * 14, 3)), tickets
        assert [sum(wins[rank] for rank in group) for group in GROUPS] == [1, 1, 1], wins


def main(library, binding, driver):
    """Be one rank."""
    loaded = re.sub(r"\s+", " ", re.split("[,\n\0]", MPI.Get_library_version())[0])
    if WORLD.rank == 0:
        print(f"loaded {loaded}, with mpi4py {mpi4py.__version__}", flush=True)
        assert loaded.startswith(library), f"this is not {library}"
        assert mpi4py.__version__.startswith(binding), f"this is not mpi4py {binding}"
    assert COUNTS == [8, 4, 2]

    theirs = MpiWindow(LENGTH)
    on_mpi = program(theirs, mpi_barrier)
    theirs.window.Free()
    with tidewire.Group(all_gather=WORLD.allgather) as world:
        assert (world.rank, world.size, world.driver(0)) == (WORLD.rank, WORLD.size, driver)
        with tidewire.Window(world, LENGTH) as window:
            on_tidewire = program(window, world.barrier)
        expected = [values(it, OWN, 1 + turn).tolist() for turn in range(ROUNDS) for it in OTHERS]
        assert on_tidewire[0] == read_fields(world) == expected
        assert on_mpi[0] == expected

    results = WORLD.gather((on_mpi, on_tidewire))
    if WORLD.rank == 0:
        check(*zip(*results, strict=True))
        print(f"groups of {COUNTS} have identical results on MPI_Win and on Tidewire's {driver}")


if __name__ == "__main__":
    main(*sys.argv[1:])
