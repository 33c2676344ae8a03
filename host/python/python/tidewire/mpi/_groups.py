"""A Tidewire group for each communicator that has windows."""

import ctypes
import functools
import weakref
from collections import Counter

from mpi4py import MPI

from .._native import Group

_groups: set[Group] = set()
_totals = Counter(windows=0)

# What is in here outlasts the interpreter. So a window that the program never frees still serves
# the other ranks until MPI has been finalised, as MPI's own does.
kept: set[object] = set()
ctypes.pythonapi.Py_IncRef(ctypes.py_object(kept))


class Lease:
    """Keeps a group for as long as its communicator or any of its windows has this."""

    def __init__(self, comm: MPI.Intracomm) -> None:
        self.group = Group(all_gather=comm.allgather)
        _groups.add(self.group)
        weakref.finalize(self, _leave, self.group).atexit = False


def _leave(group: Group) -> None:
    _totals.update(group.counters())
    _groups.remove(group)
    group.leave()


@functools.cache
def _key() -> int:
    return MPI.Comm.Create_keyval()


def lease_for_window(comm: MPI.Intracomm) -> Lease:
    """Collective: return the group of a communicator, which its first window forms."""
    lease = comm.Get_attr(_key())
    if not isinstance(lease, Lease):
        lease = Lease(comm)
        comm.Set_attr(_key(), lease)
    _totals["windows"] += 1
    return lease


def counters() -> dict[str, int]:
    """Return the sums over all groups, past ones included."""
    sums = _totals.copy()
    for group in list(_groups):
        sums.update(group.counters())
    return sums
