"""mpi4py's passive-target windows on Tidewire. MPI still launches the job and does the collectives.

`mpiexec -n 3 python -m tidewire.mpi SCRIPT` runs a program with them in place of `MPI.Win`.
"""

import sys
from collections import Counter
from importlib.machinery import ModuleSpec
from importlib.util import find_spec
from types import ModuleType

__all__ = ["counters", "install"]

_MPI = "mpi4py.MPI"


def install() -> None:
    """Replace `MPI.Win`, now or when the program imports it. So `mpi4py.rc` can still be set."""
    if _MPI in sys.modules:
        _replace(sys.modules[_MPI])
    elif _finder not in sys.meta_path:
        sys.meta_path.insert(0, _finder)


def counters() -> dict[str, int]:
    """Return how many `windows` this rank has made, and what they have posted and served."""
    if _MPI not in sys.modules:
        return Counter()
    from . import _groups

    return _groups.counters()


def _replace(module: ModuleType) -> None:
    from ._window import WIN_NULL, Win

    vars(module).update(Win=Win, WIN_NULL=WIN_NULL)


class _Finder:
    """Lets the other finders find mpi4py's module, and changes it once it has been loaded."""

    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        if name != _MPI:
            return None
        sys.meta_path.remove(self)
        try:
            spec = find_spec(name)
        finally:
            sys.meta_path.insert(0, self)
        if spec and spec.loader:
            load = spec.loader.exec_module

            def load_and_replace(module: ModuleType) -> None:
                load(module)
                _replace(module)

            vars(spec.loader)["exec_module"] = load_and_replace
        return spec


_finder = _Finder()
