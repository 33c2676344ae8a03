"""The plain values that an engine takes and gives."""

import enum
from dataclasses import dataclass
from typing import Literal

from ._native import EndpointId, Peer
from .errors import FailedError


class Rights(enum.IntFlag):
    """What peers may do to a region. Its owner can always use it in its own work."""

    NONE = 0
    READ = 1
    WRITE = 2
    ATOMIC = 4
    ALL = READ | WRITE | ATOMIC


@dataclass(frozen=True, slots=True)
class Status:
    """How far a batch or a task has come. Once it is done, this never changes.

    `bytes` are those known to have arrived, which need not be a prefix.
    """

    done: bool
    error: FailedError | None
    bytes: int


@dataclass(frozen=True, slots=True)
class Timings:
    """From a batch's submission to its first slice, and to its end, if those have come."""

    queued_us: int | None
    total_us: int | None


@dataclass(frozen=True, slots=True)
class Notification:
    """What a peer has sent."""

    peer: Peer
    bytes: bytes


@dataclass(frozen=True, slots=True)
class RailInfo:
    """One of an engine's ways to its peers. Only an RDMA rail has a device."""

    driver: str
    device: str | None
    gid_index: int | None
    mtu_bytes: int | None
    reason: str


@dataclass(frozen=True, slots=True)
class PeerInfo:
    """The state of a connection, and its driver with the reason for that once it has one.

    `rails` are places in `Engine.rails`. Once it ends, `ending` is its `Disconnected.reason`.
    """

    connected: bool
    version: int
    lanes: int
    lanes_live: int
    control_paths: int
    driver: str | None
    reason: str | None
    rails: tuple[int, ...]
    ending: str | None


@dataclass(frozen=True, slots=True)
class Event:
    """News of peers and lanes."""


@dataclass(frozen=True, slots=True)
class Connected(Event):
    """A peer is ready for work, whichever side called. `Engine.peer` gives it."""

    endpoint: EndpointId
    worker_id: int


@dataclass(frozen=True, slots=True)
class Disconnected(Event):
    """A connection has ended, with all of its work. `reason` is a name, such as "PeerClosed"."""

    endpoint: EndpointId
    reason: str
    message: str


@dataclass(frozen=True, slots=True)
class LaneFailed(Event):
    """A lane broke, and is being replaced."""

    endpoint: EndpointId
    rail: int
    cause: str
    vendor_code: int


@dataclass(frozen=True, slots=True)
class Missed(Event):
    """Events were not taken in time, and the oldest were dropped."""

    count: int


@dataclass(frozen=True, slots=True)
class Reading:
    """How a read of a field has ended. It is true if it was accepted, and has filled the buffer.

    `write_id` is that of the last read that was accepted, or 0 before the first.
    """

    accepted: bool
    outcome: Literal[
        "new_accepted", "accepted_mixed", "not_new", "rejected_incoherent", "rejected_cross_reader"
    ]
    write_id: int

    def __bool__(self) -> bool:
        return self.accepted


@dataclass(frozen=True, slots=True)
class Diagnostics:
    """How one rank's reads of a field have ended. The `counts` by outcome sum to the `total`.

    The `miss_rate` is the part that was rejected or mixed. The other two give the sources, and the
    readers of the team, that were behind another, each with how often, the worst first.
    """

    counts: dict[str, int]
    total: int
    miss_rate: float
    lagging_writers: dict[int, int]
    lagging_readers: dict[int, int]
