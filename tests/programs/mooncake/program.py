"""One program for Mooncake's `TransferEngine`. It prints codes, and digests of the bytes."""

import json
import multiprocessing
import os
import time
import zlib

import numpy as np
from mooncake.engine import TransferEngine

BYTES = 4 << 20


def say(name, value):
    print("result", json.dumps([name, value]), flush=True)


def start(seed):
    engine, memory = TransferEngine(), np.random.default_rng(seed).integers(0, 256, BYTES, np.uint8)
    assert engine.initialize("127.0.0.1", "P2PHANDSHAKE", "tcp", "") == 0
    assert engine.register_memory(memory.ctypes.data, BYTES) == 0
    return engine, memory


def serve(pipe):
    engine, memory = start(1)
    names = {"engine": engine, "memory": memory, "start": memory.ctypes.data}
    while True:
        pipe.send(eval(pipe.recv(), globals() | names))


def registrations(engine):
    spare = np.zeros(8192, np.uint8)
    at = spare.ctypes.data
    say("register", engine.register_memory(at, 4096))
    say("register again", engine.register_memory(at, 4096))
    say("register across its end", engine.register_memory(at + 4095, 2))
    say("register behind it", engine.register_memory(at + 4096, 4096, "cpu:0"))
    say("unregister", [engine.unregister_memory(at), engine.unregister_memory(at + 4096)])
    say("unregister again", engine.unregister_memory(at))
    say("register nothing", engine.register_memory(at, 0))
    say("register a batch that overlaps", engine.batch_register_memory([at, at + 9], [10, 10]))
    say("register a batch with nothing", engine.batch_register_memory([at, at + 10], [10, 0]))
    say("register a batch", engine.batch_register_memory([at + 10, at], [10, 10]))
    say("unregister a batch", engine.batch_unregister_memory([at, at + 10]))
    say("unregister a batch again", engine.batch_unregister_memory([at, at + 10]))


def main():
    context = multiprocessing.get_context("spawn")
    pipe, far_end = context.Pipe()
    (server := context.Process(target=serve, args=[far_end], daemon=True)).start()

    def there(expression):
        pipe.send(expression)
        return pipe.recv()

    def show(name, code):
        say(name, [code, zlib.crc32(memory), there("zlib.crc32(memory)")])

    def finish(batch):
        while batch and (status := engine.transfer_check_status(batch)) == 0:
            time.sleep(0.001)
        return status if batch else "no batch"

    engine, memory = start(2)
    say("module", [TransferEngine.__module__, there("TransferEngine.__module__")])
    target = f"127.0.0.1:{there('engine.get_rpc_port()')}"
    ours, theirs = memory.ctypes.data, there("start")
    registrations(engine)

    def blocks(shift):
        offsets = range(0, BYTES - 9000, 8191)
        return (
            [ours + at + shift for at in offsets],
            [theirs + at for at in offsets[::-1]],
            [4000] * len(offsets),
        )

    say("probe", engine.send_probe(target))
    show("write", engine.transfer_sync_write(target, ours + 1, theirs + 7, 1 << 20))
    show("read", engine.transfer_sync_read(target, ours, theirs + BYTES - 100, 100))
    show("batch write", engine.batch_transfer_sync_write(target, *blocks(1)))
    show("batch read", engine.batch_transfer_sync_read(target, *blocks(2)))
    show(
        "async read",
        finish(engine.batch_transfer_async_read(target, [ours], [theirs + 5], [2 << 20])),
    )
    show("submitted write", finish(engine.transfer_submit_write(target, ours + 3, theirs, 99)))
    batch = engine.batch_transfer_async_write(target, *blocks(3))
    show("async write", engine.get_batch_transfer_status([batch]))
    show(
        "keywords",
        engine.transfer_sync_read(
            target_hostname=target, buffer=ours, peer_buffer_address=theirs + 9, length=9
        ),
    )
    show(
        "to itself",
        engine.transfer_sync_write(f"127.0.0.1:{engine.get_rpc_port()}", ours, ours + 5000, 99),
    )
    show("empty batch", engine.batch_transfer_sync_write(target, [], [], []))
    show("no bytes", engine.transfer_sync_write(target, ours, theirs, 0))

    show("lists that differ", engine.batch_transfer_sync_write(target, [ours], [theirs], [1, 1]))
    show(
        "async lists that differ", finish(engine.batch_transfer_async_read(target, [ours], [], [1]))
    )
    show("read past the end", engine.transfer_sync_read(target, ours, theirs + BYTES - 1, 2))
    show("write past the end", engine.transfer_sync_write(target, ours, theirs + BYTES - 1, 2))
    show("read from nowhere", engine.transfer_sync_read(target, ours, 4096, 8))
    for name, nobody in [("a closed port", "127.0.0.1:1"), ("no address", "")]:
        say(f"probe {name}", engine.send_probe(nobody))
        show(f"write to {name}", engine.transfer_sync_write(nobody, ours, theirs, 8))
        show(
            f"async read from {name}",
            finish(engine.batch_transfer_async_read(nobody, [ours], [theirs], [8])),
        )

    there("engine.unregister_memory(start)")
    show("read what is unregistered", engine.transfer_sync_read(target, ours, theirs + 77, 8))
    there("engine.register_memory(start, BYTES)")
    show("read what is registered again", engine.transfer_sync_read(target, ours, theirs + 77, 8))
    server.kill()
    server.join()
    say("write to the dead", engine.transfer_sync_write(target, ours, theirs, 8))
    say("probe the dead", engine.send_probe(target))
    # Mooncake takes long to stop its threads.
    os._exit(0)


if __name__ == "__main__":
    main()
