"""Batches through Mooncake's transfer engine. Python makes one call for each batch."""

import ctypes
import mmap
import os
import random
import socket
import sys
import time
import zlib

from mooncake.engine import TransferEngine


def main() -> None:
    """Run one side, as contestants.py describes."""
    if [name for _, name in socket.if_nameindex()] != ["lo"]:
        sys.exit("Mooncake listens on every interface, so it runs only where there is none but lo")
    leads, seconds = sys.argv[1] == "lead", float(sys.argv[8])
    size, count, stride = map(int, sys.argv[4:7])
    offsets, span = [at * stride for at in range(count)], (count - 1) * stride + size
    memory = mmap.mmap(-1, span, mmap.MAP_PRIVATE)
    memory[:] = random.Random(leads).randbytes(span)
    start = ctypes.addressof(ctypes.c_char.from_buffer(memory))
    engine = TransferEngine()
    if engine.initialize("127.0.0.1", "P2PHANDSHAKE", "tcp", ""):
        sys.exit("the engine did not start")
    if engine.register_memory(start, span):
        sys.exit("the memory was not registered")

    other = socket.socket(fileno=0).makefile("rw")
    print(engine.get_rpc_port(), start, file=other, flush=True)
    port, theirs = map(int, other.readline().split())
    kind = sys.argv[3]
    groups = [[at] for at in offsets] if kind == "trip" else [offsets]
    batches = [
        ([start + at for at in each], [theirs + at for at in each], [size] * len(each))
        for each in groups
    ]
    is_get = kind in ("get", "gather")
    transfer = engine.batch_transfer_sync_read if is_get else engine.batch_transfer_sync_write

    def rounds_a_second(duration: float) -> float:
        started, rounds = time.perf_counter(), 0
        while (elapsed := time.perf_counter() - started) < duration:
            if any(transfer(f"127.0.0.1:{port}", *batch) for batch in batches):
                sys.exit("a batch failed")
            rounds += 1
        return rounds / elapsed

    if leads:
        rounds_a_second(seconds / 4)
        memory[:] = random.Random(2).randbytes(span)
        print("rate", count * rounds_a_second(seconds))
    print(file=other, flush=True)
    other.readline()
    print("digest", zlib.crc32(b"".join(memory[at : at + size] for at in offsets)), flush=True)
    # The engine takes a second to stop its threads.
    os._exit(0)


if __name__ == "__main__":
    main()
