"""The declaration of a field."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True, slots=True)
class Field:
    """One rank's part in a named array of items, such as scenarios.

    `sizes` has the number of elements in each item. It and `element_bytes` are the same on all
    ranks. `writes` are the items that this rank alone publishes, and `reads` those that it reads.

    When its sources have different write ids, a "strict" read is rejected, and a "relaxed" one
    takes the lowest. Readers with the same `team` number synchronise: each read waits for one by
    all the others, and is accepted only if all have the same id.

    After every `report_every` reads, the diagnostics go to the logger `tidewire` at level INFO.
    """

    name: str
    sizes: Sequence[int]
    element_bytes: int = 8
    writes: range | None = None
    reads: range | None = None
    policy: Literal["strict", "relaxed"] = "strict"
    team: int | None = None
    report_every: int = 0
