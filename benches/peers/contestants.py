"""The programs that are compared, and how one of them is run.

A contestant is two processes, the lead and its follower, whose standard inputs are the ends of one
socket. Each is given `lead|follow TRANSPORT WORK SIZE COUNT STRIDE ENDPOINTS SECONDS`. A round is
COUNT operations of SIZE bytes, STRIDE apart in both memories, and a wait until all have arrived.
The lead repeats it for SECONDS, and prints `rate` and the operations a second. Both then print
`digest` and a number for what they hold, and the two must agree.
"""

import os
import socket
import subprocess
import sys
from contextlib import ExitStack
from dataclasses import astuple, dataclass
from pathlib import Path

PATIENCE_SECONDS = 30
# A setting is a list of variables for the environment, and perhaps this word.
UNPINNED = "unpinned"
# Tidewire takes part in every row through each of these APIs. The targets are for the first.
APIS = {"Tidewire": "worker", "Engine": "engine"}


@dataclass(frozen=True)
class Work:
    """A contestant's arguments."""

    transport: str
    kind: str
    size: int
    count: int
    stride: int
    endpoints: int = 1


class RunError(Exception):
    """A contestant has failed, hung or moved the wrong bytes."""


def settings(name: str, work: Work) -> list[str]:
    """Return the settings of which a contestant gets the best."""
    if name == "Tidewire":
        return [""]
    if name == "Engine":
        # Each side has a progress thread too.
        return ["", UNPINNED]
    if name == "bare":
        waits = ["BARE_WAIT=spin", "BARE_WAIT=block"] if work.transport == "tcp" else []
        caps = [f" BARE_CALL_KIB={kib}" for kib in (128, 512, 2048) if work.size > 8]
        return [wait + cap for wait in waits for cap in ("", *caps)] or [""]
    if name == "Mooncake":
        pools = [f"MC_TCP_ENABLE_CONNECTION_POOL=1 MC_TCP_LANES_PER_PEER={n}" for n in (1, 4, 16)]
        return [f"{pool} {cores}".strip() for pool in ("", *pools) for cores in ("", UNPINNED)]
    # In 1.22 the older protocols still do atomics, and no longer puts or gets.
    extras = ["UCX_PROTO_ENABLE=n"] if work.kind == "add" else []
    if work.transport == "shm":
        transports = ["posix", "sysv", "sm"]
        if work.size > 8:
            extras.append("UCX_BUILTIN_MEMCPY_MAX=0")
    else:
        transports = ["tcp"]
        extras.append("UCX_TCP_PUT_ENABLE=n")
        if work.size > 8:
            segments = "UCX_TCP_TX_SEG_SIZE={0} UCX_TCP_RX_SEG_SIZE={0}"
            extras += [segments.format(size) for size in ("64K", "256K", "1M")]
        if work.kind == "fence":
            extras += [f"UCX_FENCE_MODE={mode}" for mode in ("weak", "strong", "ep_based")]
    return [
        f"UCX_TLS={each},self {extra}".strip() for each in transports for extra in ("", *extras)
    ]


def command(name: str, programs: Path) -> list[str] | None:
    """Return what starts a contestant, if it is installed."""
    if name in APIS:
        return [str(programs / "tidewire"), APIS[name]]
    program = programs / name.lower()
    if name == "Mooncake":
        script = Path(__file__).with_name("mooncake_peer.py")
        return [sys.executable, str(script)] if program.exists() else None
    return [str(program)] if program.exists() else None


def run(program: list[str], setting: str, work: Work, seconds: float) -> dict[str, float]:
    """Run both sides, each on a core of its own, and return the lead's figures."""
    words = setting.split()
    inherited = {
        k: v for k, v in os.environ.items() if not k.startswith(("UCX_", "MC_", "TIDEWIRE_"))
    }
    variables = inherited | dict(word.split("=") for word in words if word != UNPINNED)
    cores = [str(core) for core in sorted(os.sched_getaffinity(0))[:2]]
    if len(cores) < 2:
        raise RunError("this needs two cores")
    with ExitStack() as stack:
        sides = []
        for side, core, end in zip(("lead", "follow"), cores, socket.socketpair(), strict=True):
            pin = ["taskset", "-c", ",".join(cores) if UNPINNED in words else core]
            line = [*pin, *program, side, *map(str, (*astuple(work), seconds))]
            with end:
                process = subprocess.Popen(
                    line,
                    env=variables,
                    stdin=end.fileno(),
                    stdout=subprocess.PIPE,
                    stderr=subprocess.STDOUT,
                    text=True,
                )
            sides.append(stack.enter_context(process))
            stack.callback(process.kill)
        lead, follower = (report(process, seconds) for process in sides)
    if lead.pop("digest") != follower["digest"]:
        raise RunError("the two sides hold different bytes")
    return {name: float(value) for name, value in lead.items()}


def report(process: "subprocess.Popen[str]", seconds: float) -> dict[str, str]:
    """Wait for a side, and return its lines of a name and a value."""
    try:
        output, _ = process.communicate(timeout=seconds + PATIENCE_SECONDS)
    except subprocess.TimeoutExpired:
        raise RunError("it hung") from None
    if process.returncode:
        raise RunError(f"it ended with status {process.returncode}: {output[-2000:]}")
    return dict(words for line in output.splitlines() if len(words := line.split()) == 2)
