"""Measures what the binding adds to each task of a batch. Run it on an optimised build.

An engine that is shut down refuses a batch before it looks at any task, and after the binding has
done all of its own work. So the time of that call is the binding's share of the whole submit.
"""

import contextlib
import statistics
import sys
import time
from collections.abc import Callable

import numpy as np

import tidewire

TASKS, REGIONS, BLOCK_BYTES, ROUNDS = 10_000, 32, 64, 21
TARGET_NS = 200


def median_ns(call: Callable[[], object]) -> float:
    """Return the median time of a call, for each task."""
    times = []
    for _ in range(ROUNDS):
        started = time.perf_counter_ns()
        with contextlib.suppress(tidewire.ShutDownError):
            call()
        times.append(time.perf_counter_ns() - started)
    return statistics.median(times) / TASKS


def main() -> None:
    """Print the figures, and fail if one misses the target."""
    rng, size = np.random.default_rng(1), TASKS * BLOCK_BYTES
    ids, indices = rng.permutation(TASKS), rng.integers(REGIONS, size=TASKS)
    offsets, lengths = ids * BLOCK_BYTES, np.full(TASKS, BLOCK_BYTES)
    with tidewire.Engine() as far, tidewire.Engine() as near:
        peer = near.connect(far.address)
        targets = [far.allocate(size, tidewire.Rights.WRITE) for _ in range(REGIONS)]
        remotes = [peer.import_region(target.descriptor) for target in targets]
        sources = [near.allocate(size) for _ in range(REGIONS)]

        def put(form: Callable[[np.ndarray], object]) -> Callable[[], tidewire.Task]:
            names = "local_index", "remote_index", "local_offset", "remote_offset", "length"
            columns = map(form, (indices, indices, offsets, offsets, lengths))
            fields = dict(zip(names, columns, strict=True))
            return lambda: tidewire.Put(sources, remotes, **fields)

        def submit(task: Callable[[], tidewire.Task]) -> Callable[[], object]:
            return lambda: peer.submit_batch(task()).wait()

        def blocks() -> tidewire.Task:
            return tidewire.PutBlocks(
                sources[0], remotes[0], block_bytes=BLOCK_BYTES, local_ids=ids, remote_ids=ids
            )

        def addresses() -> tidewire.Task:
            return tidewire.PutAt(
                sources[0].address + offsets, remotes[0].address + offsets, lengths
            )

        forms = {"five arrays": put(np.asarray), "five lists": put(np.ndarray.tolist)}
        others = {"block ids": blocks, "addresses": addresses}
        print(f"{TASKS} tasks of {BLOCK_BYTES} bytes over {peer.info().driver}, in ns for each:")
        for name, task in (forms | others).items():
            print(f"  {name:12} {median_ns(submit(task)):6.1f} to submit and wait")
        near.shutdown()
        shares = {name: median_ns(submit(task)) for name, task in forms.items()}
    for name, share in shares.items():
        print(f"  {name:12} {share:6.1f} in the binding")
    if shares["five arrays"] > TARGET_NS:
        sys.exit(f"arrays miss the target of {TARGET_NS} ns")


if __name__ == "__main__":
    main()
