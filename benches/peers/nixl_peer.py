"""Scattered ranges through NIXL's bindings, on the backend that the first argument names.

As in vLLM, both lists are prepared once. Each round makes a request from their indices, in a random
order, and posts, polls and releases it.
"""

import importlib
import importlib.util
import os
import sys
import time
import zlib
from multiprocessing.connection import Connection

import numpy as np
from tidewire.nixl import plugin_folder


def main() -> None:
    """Run one side, as contestants.py describes."""
    backend, side, _, kind, *numbers, _, seconds = sys.argv[1:]
    size, count, stride = map(int, numbers)
    os.environ["NIXL_PLUGIN_DIR"] = str(plugin_folder())
    # The package's own start imports PyTorch, which the bindings do not need.
    spec = importlib.util.find_spec("nixl_cu12") or sys.exit("NIXL is not installed")
    sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    nixl = importlib.import_module("nixl_cu12._bindings")

    agent, errors = (
        nixl.nixlAgent(side, nixl.nixlAgentConfig(True, False)),
        os.getenv("CONTEST_UCX_ERRORS"),
    )
    agent.createBackend(backend, {"ucx_error_handling_mode": errors} if errors else {})
    rng = np.random.default_rng(side == "lead")
    memory = np.empty((count, stride), np.uint8)
    memory[:] = rng.integers(0, 256, stride, np.uint8)
    memory[:, :4].view(np.uint32)[:, 0] = rng.permutation(count)
    agent.registerMem(
        nixl.nixlRegDList(nixl.DRAM_SEG, [(memory.ctypes.data, memory.nbytes, 0, "")]), []
    )
    other = Connection(0)
    other.send((agent.getLocalMD(), memory.ctypes.data))
    metadata, theirs = other.recv()

    def prepared(name: str, start: int) -> int:
        ranges = np.array([0, size, 0], np.uint64)[None].repeat(count, 0)
        ranges[:, 0] = start + stride * np.arange(count)
        return int(agent.prepXferDlist(name, nixl.nixlXferDList(nixl.DRAM_SEG, ranges), []))

    if side == "lead":
        agent.loadRemoteMD(metadata)
        here, there = prepared("", memory.ctypes.data), prepared("follow", theirs)
        order = rng.permutation(count).astype(np.int32)
        operation = nixl.NIXL_READ if kind == "gather" else nixl.NIXL_WRITE

        def rounds_a_second(duration: float) -> float:
            started, rounds = time.perf_counter(), 0
            while (elapsed := time.perf_counter() - started) < duration:
                request = agent.makeXferReq(operation, here, order, there, order, b"", [], False)
                agent.postXferReq(request)
                while agent.getXferStatus(request) != nixl.NIXL_SUCCESS:
                    pass
                agent.releaseXferReq(request)
                rounds += 1
            return rounds / elapsed

        rounds_a_second(float(seconds) / 4)
        memory[:, size - 1] += 1
        print("rate", count * rounds_a_second(float(seconds)))
    other.send(None)
    other.recv()
    print("digest", zlib.crc32(memory[:, :size].tobytes()), flush=True)
    os._exit(0)


if __name__ == "__main__":
    main()
