"""What is compared, and the targets."""

from dataclasses import dataclass

from contestants import Work

KIB, MIB = 1 << 10, 1 << 20


@dataclass(frozen=True)
class Row:
    """One piece of work."""

    title: str
    work: Work
    # For each rival, the least that Tidewire's speed should be as a multiple of its own, if any.
    targets: dict[str, float | None]

    @property
    def name(self) -> str:
        """What a filter looks in."""
        return f"{self.work.transport}: {self.title}"

    @property
    def unit(self) -> str:
        """The unit of its figures."""
        if self.work.kind == "latency":
            return "ns" if self.work.transport == "shm" else "µs"
        return "M/s" if self.work.size == 8 else "GB/s"

    def figure(self, rate: float) -> float:
        """Convert from operations a second: a ping-pong has two hops, and a fence two puts."""
        if self.work.kind == "latency":
            return (1e9 if self.unit == "ns" else 1e6) / rate / 2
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
