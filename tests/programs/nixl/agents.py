"""Agents on NIXL's own bindings, in this process and in others. As a script, it is such another."""

import contextlib
import importlib
import importlib.util
import os
import signal
import socket
import subprocess
import sys
import time
from multiprocessing.connection import Connection

import numpy as np

PATIENCE = 60

# The package's own start imports PyTorch, which the bindings do not need.
sys.modules["nixl_cu12"] = importlib.util.module_from_spec(importlib.util.find_spec("nixl_cu12"))
nixl = importlib.import_module("nixl_cu12._bindings")
READ, WRITE = nixl.NIXL_READ, nixl.NIXL_WRITE


def eventually(look):
    deadline = time.monotonic() + PATIENCE
    while not (found := look()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.0005)
    return found


def noise(seed, length):
    return np.random.default_rng(seed).integers(0, 256, length, np.uint8)


def ranges(address, offsets, length, kind=nixl.DRAM_SEG):
    return nixl.nixlXferDList(kind, [(address + int(offset), length, 0) for offset in offsets])


def whole(array):
    return ranges(array.ctypes.data, [0], array.nbytes)


def registration(array):
    return nixl.nixlRegDList(nixl.DRAM_SEG, [(array.ctypes.data, array.nbytes, 0, "")])


class Agent:
    """An agent with one backend. `raw` is NIXL's own object."""

    def __init__(self, name, backend="TIDEWIRE", **parameters):
        self.arrays, self.name = [], name
        self.raw = nixl.nixlAgent(name, nixl.nixlAgentConfig(True, False))
        self.backend = self.raw.createBackend(backend, parameters)

    def __del__(self):
        self.raw = None  # before its arrays

    def hold(self, array):
        """Register an array, and return it."""
        self.arrays.append(array)
        self.raw.registerMem(registration(array), [])
        return array

    def meet(self, other):
        """Load another's metadata."""
        self.raw.loadRemoteMD(other.metadata())

    def metadata(self):
        """Return its metadata."""
        return self.raw.getLocalMD()

    def prepare(self, operation, ours, theirs, agent, notification=b""):
        """Return a request."""
        return self.raw.createXferReq(operation, ours, theirs, agent, notification, [])

    def wait(self, request):
        """Wait for a request's success."""
        eventually(lambda: self.raw.getXferStatus(request) == nixl.NIXL_SUCCESS)

    def move(self, *arguments):
        """Prepare a request, post it, wait for it and release it."""
        request = self.prepare(*arguments)
        try:
            self.raw.postXferReq(request)
            self.wait(request)
        finally:
            self.raw.releaseXferReq(request)

    def notifications(self, count):
        """Wait for so many, and return them by their senders."""
        found = {}

        def has_all():
            for sender, messages in self.raw.getNotifs({}, []).items():
                found.setdefault(sender, []).extend(messages)
            return sum(map(len, found.values())) >= count

        eventually(has_all)
        return found


class Other:
    """An agent in another process, which has one array."""

    def __init__(self, process, pipe, length):
        self.process, self.pipe = process, pipe
        self.whole = ranges(self.ask("array.ctypes.data"), [0], length)

    @classmethod
    @contextlib.contextmanager
    def start(cls, name, length, seed=1, wrapper=()):
        """Give one, and end its process afterwards."""
        ours, theirs = socket.socketpair()
        command = [*wrapper, sys.executable, __file__, name, str(length), str(seed)]
        with theirs, subprocess.Popen(command, stdin=theirs) as process:
            theirs.close()
            try:
                yield cls(process, Connection(ours.detach()), length)
            finally:
                process.kill()

    def ask(self, expression):
        """Return the value that an expression has there."""
        self.pipe.send(expression)
        assert self.pipe.poll(PATIENCE), "the other process says nothing"
        return self.pipe.recv()

    def metadata(self):
        """Return its metadata."""
        return self.ask("agent.metadata()")

    @contextlib.contextmanager
    def frozen(self):
        """Stop its process meanwhile."""
        self.process.send_signal(signal.SIGSTOP)
        os.waitpid(self.process.pid, os.WUNTRACED)
        try:
            yield
        finally:
            self.process.send_signal(signal.SIGCONT)


if __name__ == "__main__":
    agent, pipe = Agent(sys.argv[1]), Connection(0)
    array = agent.hold(noise(int(sys.argv[3]), int(sys.argv[2])))
    while True:
        pipe.send(eval(pipe.recv()))
