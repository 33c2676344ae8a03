"""What is compared, and the targets."""

from dataclasses import dataclass, replace

from contestants import APIS, AS_MOONCAKE, CONTAINED, NIXL, NIXL_UCX, ON_TCP, Work

KIB, MIB = 1 << 10, 1 << 20


@dataclass(frozen=True)
class Row:
    """One piece of work."""

    title: str
    work: Work
    # For each rival, the least that Tidewire's speed should be as a multiple of its own, if any.
    targets: dict[str, float | None]
    adapter: str | None = None

    @property
    def apis(self) -> list[str]:
        """Those through which Tidewire takes part. The targets are for the first."""
        if self.adapter:
            return [self.adapter]
        return ["Engine"] if self.work.has_own_memory else [*APIS]

    @property
    def name(self) -> str:
        """What a filter looks in."""
        return f"{'busy ' * self.work.is_busy}{self.work.transport}: {self.title}"

    @property
    def unit(self) -> str:
        """The unit of its figures."""
        if self.work.kind in ("latency", "trip"):
            return "ns" if self.work.transport == "shm" else "µs"
        return "M/s" if self.work.size == 8 else "GB/s"

    def figure(self, rate: float) -> float:
        """Convert from operations a second: a ping-pong has two hops, and a fence two puts."""
        if self.work.kind == "latency":
            return (1e9 if self.unit == "ns" else 1e6) / rate / 2
        if self.work.kind == "trip":
            return 1e6 / rate
        if self.work.kind == "fence":
            return rate / 2e6
        return rate / 1e6 if self.unit == "M/s" else rate * self.work.size / 1e9


def words(transport: str, kind: str, endpoints: int = 1) -> Work:
    """Return rounds of 1,024 words. Puts and gets have one each, and the other kinds share one."""
    return Work(transport, kind, 8, 1024, 0 if kind in ("latency", "add") else 8, endpoints)


def bulk(transport: str, kind: str) -> Work:
    """Return rounds of 8 transfers of the same 4 MiB."""
    return Work(transport, kind, 4 * MIB, 8, 0)


def blocks(size: int) -> Work:
    """Return rounds of one batch, with a gap after each block so that none can merge."""
    return Work("tcp", "batch", size, 128, 2 * size)


ROWS = [
    Row("8-byte put latency", words("shm", "latency"), {"UCX": 1, "bare": 1 / 1.15}),
    Row("8-byte put rate", words("shm", "put"), {"UCX": 3, "bare": None}),
    Row("8-byte get rate", words("shm", "get"), {"UCX": 2, "bare": None}),
    Row("fetch-add rate", words("shm", "add"), {"UCX": 1, "bare": None}),
    Row("4 MiB put", bulk("shm", "put"), {"UCX": None, "bare": 0.9}),
    Row("4 MiB get", bulk("shm", "get"), {"UCX": None, "bare": 0.9}),
    Row("8-byte put latency", words("tcp", "latency"), {"UCX": 1, "bare": 1 / 1.25}),
    Row("8-byte put rate", words("tcp", "put"), {"UCX": 30, "bare": None}),
    Row("4 MiB put", bulk("tcp", "put"), {"UCX": 1, "bare": 0.9}),
    Row("4 MiB get", bulk("tcp", "get"), {"UCX": 1, "bare": 0.9}),
    Row("batch of 128 x 64 KiB", blocks(64 * KIB), {"UCX": None, "Mooncake": 2, "bare": None}),
    Row("batch of 128 x 4 KiB", blocks(4 * KIB), {"UCX": None, "Mooncake": 10, "bare": None}),
    Row("put, fence, put to 64 endpoints", words("tcp", "fence", 64), {"UCX": 2, "bare": None}),
]


def own(title: str, work: Work, targets: dict[str, float | None], *, is_busy: bool = False) -> Row:
    """Return a row in which an engine moves the caller's own memory."""
    return Row(title, replace(work, has_own_memory=True, is_busy=is_busy), targets)


AHEAD: dict[str, float | None] = {"UCX": 1, "Mooncake": 1}
BUSY_SHM = {CONTAINED: None, ON_TCP: 1.5, **AHEAD, "bare": 0.6}
SCATTERED = Work("shm", "batch", 6 * KIB, 2048, 12 * KIB)
LONG = Work("shm", "put", 64 * MIB, 1, 0)

BUSY_ROWS = [
    own("8-byte round trip", Work("tcp", "trip", 8, 16, 8), AHEAD | {"bare": 0.5}, is_busy=True),
    own("put of 2,048 x 6 KiB", SCATTERED, BUSY_SHM, is_busy=True),
    own("get of 2,048 x 6 KiB", replace(SCATTERED, kind="gather"), BUSY_SHM, is_busy=True),
    own("64 MiB put", LONG, BUSY_SHM, is_busy=True),
    own("64 MiB get", replace(LONG, kind="get"), BUSY_SHM, is_busy=True),
    own("4 MiB put", bulk("shm", "put"), {CONTAINED: None, "UCX": None, "bare": 0.9}),
    own("4 MiB get", bulk("shm", "get"), {CONTAINED: None, "UCX": None, "bare": 0.9}),
    own("batch of 128 x 64 KiB", blocks(64 * KIB), {"bare": 0.9}),
    own("batch of 128 x 4 KiB", blocks(4 * KIB), {"bare": 0.85}),
    own("8-byte put latency", words("tcp", "latency"), {"bare": 0.8}),
]

NIXL_ROWS = [
    Row(
        f"{verb} of {count:,} x {shown}",
        Work(transport, kind, size, count, 2 * size),
        {NIXL_UCX: target if (transport, verb) == ("shm", "read") else 1},
        NIXL,
    )
    for transport in ("shm", "tcp")
    for verb, kind in (("read", "gather"), ("write", "batch"))
    for count, size, shown, target in (
        (150_000, 512, "512 bytes", 10),
        (8192, 4 * KIB, "4 KiB", 5),
        (1024, 64 * KIB, "64 KiB", 2),
        (64, MIB, "1 MiB", 1.2),
    )
]

MOONCAKE_ROWS = [
    Row(
        f"{verb} of 128 x {kib} KiB",
        replace(blocks(kib * KIB), kind=kind),
        {"Mooncake": target},
        AS_MOONCAKE,
    )
    for verb, kind in (("write", "batch"), ("read", "gather"))
    for kib, target in ((64, 2), (4, 10))
]
