"""One of two ranks. The first times lock, get and unlock on the second, with MPI and Tidewire."""

import json
import os
from collections.abc import Callable
from statistics import median
from time import monotonic, perf_counter_ns

import numpy as np
from mpi4py import MPI

import tidewire

# The two take turns of so many rounds, for so long.
CALLS, SECONDS = 500, 0.5
WORLD = MPI.COMM_WORLD
EXPECTED = np.arange(8192 // 8, dtype=np.float64)

Call = Callable[..., None]


def time_us(lock: Call, shared: int, get: Call, unlock: Call) -> float:
    """Return the time of one round, and check what has been read."""
    buffer = np.zeros_like(EXPECTED)
    started = perf_counter_ns()
    for _ in range(CALLS):
        lock(1, shared)
        get(buffer, 1)
        unlock(1)
    elapsed = perf_counter_ns() - started
    assert (buffer == EXPECTED).all()
    return elapsed / CALLS / 1000


def main() -> None:
    """Print the library's name and the median of each contestant, as JSON."""
    cores = sorted(os.sched_getaffinity(0))
    os.sched_setaffinity(0, {cores[WORLD.rank % len(cores)]})
    theirs = MPI.Win.Allocate(EXPECTED.nbytes, comm=WORLD)
    theirs.Lock(WORLD.rank)
    theirs.Put(EXPECTED, WORLD.rank)
    theirs.Unlock(WORLD.rank)
    with (
        tidewire.Group(all_gather=WORLD.allgather) as group,
        tidewire.Window(group, EXPECTED.nbytes) as ours,
    ):
        ours.put(EXPECTED, group.rank)
        ours.flush(group.rank)
        WORLD.Barrier()
        if WORLD.rank == 0:
            turns: list[tuple[float, float]] = []
            end = monotonic() + SECONDS
            while monotonic() < end:
                mpi_us = time_us(theirs.Lock, MPI.LOCK_SHARED, theirs.Get, theirs.Unlock)
                turns.append((mpi_us, time_us(ours.lock, False, ours.get, ours.unlock)))
            mpi_us, tidewire_us = map(median, zip(*turns, strict=True))
            name, version = MPI.get_vendor()
            library = f"{name} {'.'.join(map(str, version))}"
            print(json.dumps([library, group.driver(1), mpi_us, tidewire_us]))
        # The target waits inside MPI, which may need it to make progress.
        WORLD.Barrier()
    theirs.Free()


if __name__ == "__main__":
    main()
