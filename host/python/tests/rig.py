"""Engines with peers, and scripts in interpreters of their own."""

import contextlib
import os
import signal
import subprocess
import sys
import textwrap
import time

from tidewire import Rights

PATIENCE = 60
NIC_DRIVERS = ["mlx5", "verbs"]
# tests/lib/with-nic-model sets this.
HAS_NIC_MODEL = "NIC_MODEL_LIBRARY" in os.environ


def pattern(length):
    return (bytes(range(1, 252)) * (length // 251 + 1))[:length]


def eventually(check):
    deadline = time.monotonic() + PATIENCE
    while not check():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.005)


def run_script(source):
    """Return what a script prints. It must end well, with nothing on standard error."""
    command = [sys.executable, "-W", "ignore::DeprecationWarning", "-c", textwrap.dedent(source)]
    ended = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE, check=False)
    assert (ended.returncode, ended.stderr) == (0, "")
    return ended.stdout


class Pair:
    """Two engines in this process."""

    def __init__(self, near, far):
        self.near, self.far, self.peer = near, far, near.connect(far.address)
        self._regions = []

    def target(self, buffer, rights=Rights.ALL, **options):
        """Register a buffer at the far engine, and return it as the near one reaches it."""
        self._regions.append(self.far.register(buffer, rights, **options))
        return self.peer.import_region(self._regions[-1].descriptor)


class Stalled:
    """A peer in a frozen process, so that work on its region ends only when the test says."""

    BYTES = 32 << 20
    _SERVER = f"""if True:
        import sys, tidewire
        engine = tidewire.Engine()
        engine.publish("it", engine.allocate({BYTES}, tidewire.Rights.ALL, pinning="never"))
        print(engine.address, flush=True)
        sys.stdin.read()
    """

    def __init__(self, engine, process):
        self.engine, self.process = engine, process
        self.peer = engine.connect(process.stdout.readline())
        self.remote = self.peer.import_published("it", PATIENCE)
        self.local = engine.allocate(self.BYTES)
        process.send_signal(signal.SIGSTOP)
        os.waitpid(process.pid, os.WUNTRACED)

    @classmethod
    @contextlib.contextmanager
    def start(cls, engine):
        """Give one, and end its process afterwards."""
        command, pipe = [sys.executable, "-c", cls._SERVER], subprocess.PIPE
        with subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True) as process:
            try:
                yield cls(engine, process)
            finally:
                process.kill()

    def resume(self):
        """Let the peer run again."""
        self.process.send_signal(signal.SIGCONT)
