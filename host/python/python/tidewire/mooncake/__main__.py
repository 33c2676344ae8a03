"""Runs a program with Tidewire in place of `mooncake.engine`, in its child processes too."""

import os
import sys
from pathlib import Path

USAGE = """usage: python -m tidewire.mooncake PROGRAM [ARGUMENT...]
PROGRAM is a command, a Python script, or -m MODULE. It gets Tidewire as mooncake.engine."""


def main() -> None:
    """Become the program."""
    command = sys.argv[1:]
    if not command or command[0] in ("-h", "--help"):
        print(USAGE, file=sys.stdout if command else sys.stderr)
        sys.exit(0 if command else 2)
    if command[0].startswith("-") or command[0].endswith(".py"):
        command.insert(0, sys.executable)
    # Every Python that inherits this imports the folder's `sitecustomize` as it starts.
    paths = [str(Path(__file__).with_name("startup")), os.environ.get("PYTHONPATH")]
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, paths))
    try:
        os.execvp(command[0], command)
    except OSError as error:
        sys.exit(f"tidewire: cannot run {command[0]!r}: {error.strerror}")


if __name__ == "__main__":
    main()
