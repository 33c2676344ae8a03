"""Runs a program as `python` would, with its `MPI.Win` on Tidewire."""

import atexit
import json
import runpy
import sys
from pathlib import Path

from . import counters, install

USAGE = """usage: mpiexec ... python -m tidewire.mpi [--counters] (-m MODULE | SCRIPT) [ARGUMENT...]
With --counters, each rank says at its end what its windows have moved."""


def _report() -> None:
    # The line is written in one piece, since all ranks share the stream.
    sys.stderr.write(f"tidewire.mpi: {json.dumps(counters())}\n")


def main() -> None:
    """Run the program."""
    match sys.argv[1:]:
        case ["--counters", *command]:
            atexit.register(_report)
        case command:
            pass
    install()
    match command:
        case ["-m", module, *arguments]:
            sys.argv = [module, *arguments]
            runpy.run_module(module, run_name="__main__", alter_sys=True)
        case [script, *_] if not script.startswith("-"):
            if not Path(script).exists():
                sys.exit(f"tidewire: there is no script {script!r}")
            sys.argv = command
            if not sys.flags.safe_path:
                sys.path[0] = str(Path(script).resolve().parent)
            runpy.run_path(script, run_name="__main__")
        case ["-h" | "--help"]:
            print(USAGE)
        case _:
            print(USAGE, file=sys.stderr)
            sys.exit(2)


if __name__ == "__main__":
    main()
