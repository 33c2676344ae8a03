"""The programs that are compared, and how one of them is run.

A contestant is two processes, the lead and its follower, whose standard inputs are the ends of one
socket. Each is given `lead|follow TRANSPORT WORK SIZE COUNT STRIDE ENDPOINTS SECONDS`. A round is
COUNT operations of SIZE bytes, STRIDE apart in both memories, and a wait until all have arrived.
The lead repeats it for SECONDS, and prints `rate` and the operations a second. Both then print
`digest` and a number for what they hold, and the two must agree. With `CONTEST_MEMORY=own`, each
side registers memory from its own heap, and does not have its library allocate any.
"""

import os
import socket
import subprocess
import sys
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path

PATIENCE_SECONDS = 30
# A setting is a list of variables for the environment, and perhaps this word.
UNPINNED = "unpinned"
# Tidewire takes part in every row through each of these APIs. The targets are for the first.
APIS = {"Tidewire": "worker", "Engine": "engine"}
# An engine can also take part on tcp whatever the row's transport, or in a namespace of processes
# for each side, where it cannot read the other's memory.
ON_TCP, CONTAINED = "Engine on tcp", "Engine, shared buffers"
# Under other programs' APIs, from Python. The folder of programs has the wheels for these.
NIXL, NIXL_UCX, AS_MOONCAKE = "NIXL on Tidewire", "NIXL on UCX", "tidewire.mooncake"


@dataclass(frozen=True)
class Work:
    """A contestant's arguments."""

    transport: str
    kind: str
    size: int
    count: int
    stride: int
    endpoints: int = 1
    has_own_memory: bool = False
    # Whether a process computes on each of the two cores meanwhile. Nothing else is then pinned.
    is_busy: bool = False

    def arguments(self) -> list[str]:
        """Return those for the command line."""
        numbers = self.size, self.count, self.stride, self.endpoints
        return [self.transport, self.kind, *map(str, numbers)]

    def done_by(self, name: str) -> "Work":
        """Return the work as a contestant does it."""
        return replace(self, transport="tcp") if name == ON_TCP else self


class RunError(Exception):
    """A contestant has failed, hung or moved the wrong bytes."""


def settings(name: str, work: Work) -> list[str]:
    """Return the settings of which a contestant gets the best."""
    if name == "Tidewire":
        return [""]
    placings = [""] if work.is_busy else ["", UNPINNED]
    if name.startswith("Engine"):
        # Each side has a progress thread too.
        return placings
    if name in (NIXL, AS_MOONCAKE):
        return [f"TIDEWIRE_DRIVERS={work.transport} {UNPINNED}"]
    if name == NIXL_UCX:
        # NIXL's default mode of handling errors keeps UCX from shared memory.
        if work.transport == "shm":
            return [UNPINNED, f"CONTEST_UCX_ERRORS=none {UNPINNED}"]
        segments = "UCX_TCP_TX_SEG_SIZE=256K UCX_TCP_RX_SEG_SIZE=256K"
        return [f"UCX_TLS=tcp,self {extra}{UNPINNED}" for extra in ("", f"{segments} ")]
    if name == "bare":
        waits = ["CONTEST_WAIT=spin", "CONTEST_WAIT=block"] if work.transport == "tcp" else []
        caps = [f" BARE_CALL_KIB={kib}" for kib in (128, 512, 2048) if work.size > 8]
        return [wait + cap for wait in waits for cap in ("", *caps)] or [""]
    if name == "Mooncake":
        pools = [f"MC_TCP_ENABLE_CONNECTION_POOL=1 MC_TCP_LANES_PER_PEER={n}" for n in (1, 4, 16)]
        return [f"{pool} {cores}".strip() for pool in ("", *pools) for cores in placings]
    # In 1.22 the older protocols still do atomics, and no longer puts or gets.
    extras = ["UCX_PROTO_ENABLE=n"] if work.kind == "add" else []
    if work.transport == "shm":
        transports = ["sm"] if work.has_own_memory else ["posix", "sysv", "sm"]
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
    # On shm nothing wakes a sender that sleeps until there is room.
    waits = ["", "CONTEST_WAIT=block "] if work.is_busy and work.transport == "tcp" else [""]
    return [
        f"{wait}UCX_TLS={each},self {extra}".strip()
        for wait in waits
        for each in transports
        for extra in ("", *extras)
    ]


def command(name: str, programs: Path) -> list[str] | None:
    """Return what starts a contestant, if it is installed."""
    if name in APIS:
        return [str(programs / "tidewire"), APIS[name]]
    if name in (ON_TCP, CONTAINED):
        namespace = ["unshare", "--pid", "--kill-child"] if name == CONTAINED else []
        return [*namespace, str(programs / "tidewire"), "engine"]
    program, script = programs / name.lower(), Path(__file__).with_name("mooncake_peer.py")
    python = ["env", f"PYTHONPATH={programs / 'site'}:{programs / 'nixl'}", sys.executable]
    if name in (NIXL, NIXL_UCX):
        backend = "TIDEWIRE" if name == NIXL else "UCX"
        return [*python, str(script.with_name("nixl_peer.py")), backend]
    if name == AS_MOONCAKE:
        return ["env", "TIDEWIRE_TOKEN=contest", *python, "-m", name, str(script)]
    if name == "Mooncake":
        return [sys.executable, str(script)] if program.exists() else None
    return [str(program)] if program.exists() else None


def run(program: list[str], setting: str, work: Work, seconds: float) -> dict[str, float]:
    """Run both sides, each on a core of its own, and return the lead's figures."""
    words = setting.split()
    inherited = {
        k: v for k, v in os.environ.items() if not k.startswith(("UCX_", "MC_", "TIDEWIRE_"))
    }
    variables = inherited | dict(word.split("=") for word in words if word != UNPINNED)
    variables["CONTEST_MEMORY"] = "own" if work.has_own_memory else "allocated"
    cores = [str(core) for core in sorted(os.sched_getaffinity(0))[:2]]
    if len(cores) < 2:
        raise RunError("this needs two cores")
    with ExitStack() as stack:
        for core in cores if work.is_busy else []:
            loop = ["taskset", "-c", core, "sh", "-c", "while :; do :; done"]
            stack.callback(stack.enter_context(subprocess.Popen(loop)).kill)
        sides, is_pinned = [], UNPINNED not in words and not work.is_busy
        for side, core, end in zip(("lead", "follow"), cores, socket.socketpair(), strict=True):
            pin = ["taskset", "-c", core if is_pinned else ",".join(cores)]
            line = [*pin, *program, side, *work.arguments(), str(seconds)]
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
