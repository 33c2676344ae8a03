"""Makes the calls of the model test through the Python package.

host/tidewire/tests/sequences/player.rs has the protocol. Each verb is a method of `Player`.
"""

# The protocol describes the methods.
# ruff: noqa: D102

import re
import sys
from collections.abc import Sequence
from typing import Literal

import tidewire
from tidewire import Batch, Descriptor, Engine, Peer, Region, RemoteRegion, Request

PATIENCE = 60
PRIORITIES: Sequence[Literal["normal", "high", "low"]] = ("normal", "high", "low")
TASK_NUMBERS = 6


def outcome(error: tidewire.Error) -> str:
    """Return the name of an error's outcome, which that of its class gives if it has its own."""
    if isinstance(error, tidewire.DescriptorError):
        return "FOREIGN_DESCRIPTOR"
    if type(error) is tidewire.FailedError:
        return "DEVICE"
    return re.sub(r"\B([A-Z])", r"_\1", type(error).__name__.removesuffix("Error")).upper()


def ok(*values: int) -> str:
    return " ".join(map(str, ["OK", *values]))


def distinct(data: bytes) -> list[int]:
    return [data[0]] if data.count(data[:1]) == len(data) else sorted(set(data))


class Player:
    """A method returns its reply, or else None for a plain success."""

    def __init__(self) -> None:
        self.reset()

    def call(self, line: str) -> str:
        verb, *words = line.split()
        numbers = [int(word) for word in words if "=" not in word]
        settings = dict(word.split("=", 1) for word in words if "=" in word)
        try:
            return (
                getattr(self, "import_" if verb == "import" else verb)(*numbers, **settings) or ok()
            )
        except tidewire.Error as error:
            return outcome(error)

    def reset(self) -> None:
        self.engines: dict[int, Engine] = {}
        self.regions: dict[int, Region] = {}
        self.owners: dict[int, Engine] = {}
        self.descriptors: dict[int, Descriptor] = {}
        self.peers: dict[int, Peer] = {}
        self.remotes: dict[int, RemoteRegion] = {}
        self.work: dict[int, Request] = {}

    def engine(self, engine: int, threads: int, **settings: str) -> None:
        self.engines[engine] = Engine(threads=threads, **settings)

    def shutdown(self, engine: int) -> None:
        self.engines[engine].shutdown()

    def allocate(self, region: int, engine: int, length: int, rights: int, kind: int) -> None:
        self.owners[region] = self.engines[engine]
        self.regions[region] = self.engines[engine].allocate(
            length, rights, revocable=kind == 1, pinning="never" if kind == 2 else "auto"
        )
        self.descriptors[region] = self.regions[region].descriptor

    def write(self, region: int, offset: int, length: int, byte: int) -> None:
        self.regions[region].write(offset, bytes([byte]) * length)

    def read(self, region: int, offset: int, length: int) -> str:
        return ok(*distinct(self.regions[region].read(offset, length)))

    def word(self, region: int) -> str:
        return ok(int.from_bytes(self.regions[region].read(0, 8), sys.byteorder))

    def deregister(self, region: int) -> None:
        self.owners[region].deregister(self.regions[region])

    def drop_region(self, region: int) -> None:
        del self.regions[region]

    def connect(self, peer: int, far_peer: int, near: int, far: int) -> None:
        self.engines[near].connect(self.engines[far].address)
        for number, engine in ((peer, self.engines[near]), (far_peer, self.engines[far])):
            while not isinstance(event := engine.wait_event(PATIENCE), tidewire.Connected):
                pass
            self.peers[number] = engine.peer(event.endpoint)

    def import_(self, remote: int, peer: int, region: int) -> None:
        self.remotes[remote] = self.peers[peer].import_region(self.descriptors[region])

    def release(self, remote: int) -> None:
        self.remotes[remote].close()

    def _transfer(self, is_put: bool, peer: int, *ranges: int) -> Request:
        region, offset, remote, remote_offset, length = ranges
        start = self.peers[peer].put if is_put else self.peers[peer].get
        ends = self.regions[region], self.remotes[remote]
        return start(*ends, local_offset=offset, remote_offset=remote_offset, length=length)

    def put(self, work: int, *numbers: int) -> None:
        self.work[work] = self._transfer(True, *numbers)

    def get(self, work: int, *numbers: int) -> None:
        self.work[work] = self._transfer(False, *numbers)

    # Work whose handle is dropped goes on, and so stands for a silent operation.
    def put_silent(self, _work: int, *numbers: int) -> None:
        self._transfer(True, *numbers)

    def get_silent(self, _work: int, *numbers: int) -> None:
        self._transfer(False, *numbers)

    def fetch_add(self, work: int, peer: int, remote: int, addend: int) -> None:
        self.work[work] = self.peers[peer].fetch_add(self.remotes[remote], 0, addend)

    def compare_swap(self, work: int, peer: int, remote: int, expected: int, desired: int) -> None:
        self.work[work] = self.peers[peer].compare_swap(self.remotes[remote], 0, expected, desired)

    def notify(self, work: int, peer: int, byte: int, length: int) -> None:
        self.work[work] = self.peers[peer].notify(bytes([byte]) * length, wait=False)

    def flush(self, work: int, peer: int) -> None:
        self.work[work] = self.peers[peer].flush()

    def _task(self, is_put: int, *ranges: int) -> tidewire.Put | tidewire.Get:
        region, offset, remote, remote_offset, length = ranges
        kind = tidewire.Put if is_put else tidewire.Get
        ends = self.regions[region], self.remotes[remote]
        return kind(*ends, local_offset=offset, remote_offset=remote_offset, length=length)

    def batch(self, work: int, peer: int, *numbers: int) -> None:
        priority, byte, length, *rest = numbers
        starts = range(0, len(rest), TASK_NUMBERS)
        self.work[work] = self.peers[peer].submit_batch(
            [self._task(*rest[start : start + TASK_NUMBERS]) for start in starts],
            priority=PRIORITIES[priority],
            notification=bytes([byte]) * length or None,
            wait=False,
        )

    def poll(self, work: int) -> str:
        return self.wait(work) if self.work[work].done() else "PENDING"

    def wait(self, work: int) -> str:
        return ok(self.work[work].wait(PATIENCE))

    def _batch(self, work: int) -> Batch:
        batch = self.work[work]
        assert isinstance(batch, Batch)
        return batch

    def task(self, work: int, task: int) -> str:
        status = self._batch(work).task_status(task)
        ending = "OK" if status.done else "PENDING"
        return f"{outcome(status.error) if status.error else ending} {status.bytes}"

    def cancel(self, work: int) -> None:
        self.work[work].cancel()

    def cancel_task(self, work: int, task: int) -> None:
        self._batch(work).cancel_task(task)

    def drop(self, work: int) -> None:
        self.work.pop(work).cancel()

    def detach(self, work: int) -> None:
        del self.work[work]

    def notification(self, engine: int, blocks: int) -> str:
        reader = self.engines[engine]
        taken = reader.wait_notification(PATIENCE) if blocks else reader.notification()
        if taken is None:
            return "PENDING"
        senders = [number for number, peer in self.peers.items() if peer == taken.peer]
        return ok(*senders, len(taken.bytes), *distinct(taken.bytes))

    def fence(self, peer: int) -> None:
        self.peers[peer].fence()

    def acknowledge(self, peer: int) -> None:
        self.peers[peer].acknowledge()

    def close(self, peer: int) -> None:
        self.peers[peer].close()

    def wait_closed(self, peer: int) -> None:
        self.peers[peer].wait_closed(PATIENCE)

    def abort(self, peer: int) -> None:
        self.peers[peer].abort()

    def revoke(self, peer: int) -> None:
        self.peers[peer].revoke()

    def replace_lane(self, peer: int) -> None:
        self.peers[peer].replace_lane(0)


if __name__ == "__main__":
    player = Player()
    for line in sys.stdin:
        print(player.call(line), flush=True)
