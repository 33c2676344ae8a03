"""`tidewire.mooncake`: beside the real class, under its launcher, and where it promises more."""

import contextlib
import json
import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from tidewire.mooncake import TransferEngine

LAUNCHER = [sys.executable, "-m", "tidewire.mooncake"]
SHOW = "from mooncake.engine import TransferEngine as T; print(T.__module__)"
OURS = TransferEngine.__module__
SERVER = """if True:
    import sys, numpy, tidewire.mooncake
    engine, memory = tidewire.mooncake.TransferEngine(), numpy.full(1 << 20, int(sys.argv[1]), "u1")
    engine.initialize("127.0.0.1", "P2PHANDSHAKE", "rdma", "")
    engine.register_memory(memory.ctypes.data, memory.nbytes)
    print(engine.get_rpc_port(), memory.ctypes.data, flush=True)
    sys.stdin.read()
"""


@pytest.fixture(autouse=True)
def token(monkeypatch):
    monkeypatch.setenv("TIDEWIRE_TOKEN", "a long random secret")


def run(*command, path=None, **variables):
    paths = os.pathsep.join(filter(None, [os.environ["PYTHONPATH"], path and str(path)]))
    variables = os.environ | variables | {"PYTHONPATH": paths}
    return subprocess.run(
        command, env=variables, stdout=subprocess.PIPE, text=True, timeout=200, check=True
    ).stdout


def results(*launcher, **variables):
    output = run(
        *launcher,
        Path(__file__).with_name("program.py"),
        path=os.environ["REAL_MOONCAKE"],
        **variables,
    )
    return dict(json.loads(line[7:]) for line in output.splitlines() if line.startswith("result "))


def started(*arrays, host="127.0.0.1"):
    """Return an engine that has registered the arrays, and its name as a target."""
    engine = TransferEngine()
    assert engine.initialize(host, "P2PHANDSHAKE", "rdma", "") == 0
    assert (
        engine.batch_register_memory(
            [it.ctypes.data for it in arrays], [it.nbytes for it in arrays]
        )
        == 0
    )
    return engine, f"127.0.0.1:{engine.get_rpc_port()}"


@contextlib.contextmanager
def server(value):
    pipe = subprocess.PIPE
    with subprocess.Popen(
        [sys.executable, "-c", SERVER, str(value)], stdin=pipe, stdout=pipe
    ) as process:
        try:
            port, address = map(int, process.stdout.readline().split())
            yield process, f"127.0.0.1:{port}", address
        finally:
            process.kill()


def test_one_program_gets_the_same_codes_and_bytes_from_both():
    real = results(sys.executable)
    assert real.pop("module") == ["mooncake.engine"] * 2
    assert real["probe the dead"] < 0
    for driver in "shm", "tcp":
        ours = results(*LAUNCHER, TIDEWIRE_DRIVERS=driver)
        assert ours.pop("module") == [OURS] * 2
        assert ours == real


def test_the_launcher_takes_commands_and_modules_without_mooncake_installed(tmp_path):
    (tmp_path / "show.py").write_text(SHOW)
    assert run(*LAUNCHER, "-m", "show", path=tmp_path).split() == [OURS]
    assert run(*LAUNCHER, "sh", "-c", 'exec python -c "$0"', SHOW).split() == [OURS]


def test_the_launcher_leaves_the_rest_of_the_package_and_the_users_sitecustomize(tmp_path):
    (tmp_path / "sitecustomize.py").write_text("print('mine')")
    (package := tmp_path / "mooncake").mkdir()
    for name in "__init__", "engine", "store":
        (package / f"{name}.py").write_text(f"print({name!r})")
    printed = run(*LAUNCHER, "-c", f"import mooncake.store; {SHOW}", path=tmp_path)
    assert printed.split() == ["mine", "mine", "__init__", "store", OURS]


def test_initialize_needs_a_token_or_the_open_setting(monkeypatch, caplog):
    monkeypatch.delenv("TIDEWIRE_TOKEN")
    engine = TransferEngine()
    assert engine.initialize("127.0.0.1", "P2PHANDSHAKE", "tcp", "") == -1
    assert "TIDEWIRE_TOKEN" in caplog.text
    assert "TIDEWIRE_OPEN_TO_ALL" in caplog.text
    assert engine.register_memory(4096, 1) == engine.get_rpc_port() == -1
    monkeypatch.setenv("TIDEWIRE_OPEN_TO_ALL", "1")
    engine, target = started()
    assert engine.send_probe(target) == 0


def test_a_metadata_server_is_refused(caplog):
    assert TransferEngine().initialize("127.0.0.1", "etcd://127.0.0.1:1", "tcp", "") == -1
    assert "P2PHANDSHAKE" in caplog.text


@pytest.mark.parametrize(
    ("host", "reached", "not_reached"),
    [
        ("127.0.0.2:12345", "127.0.0.2", "127.0.0.1"),
        (" 127.0.0.2\n", "127.0.0.2", "127.0.0.1"),
        ("::1", "[::1]", "127.0.0.1"),
        ("[::1]:12345", "[::1]", "127.0.0.1"),
        ("node1:12345", "localhost", "[::1]"),
        ("192.0.2.1", "127.0.0.3", "[::1]"),
        ("2001:db8::1", "[::1]", ""),
    ],
)
def test_it_listens_on_all_addresses_unless_its_name_is_on_loopback(host, reached, not_reached):
    engine, _ = started(host=host)
    assert engine.send_probe(f"{reached}:{engine.get_rpc_port()}") == 0
    assert engine.send_probe(f"{not_reached}:{engine.get_rpc_port()}") < 0


def test_memory_that_is_not_there_or_not_registered_is_refused():
    ours, theirs, spare = np.ones((3, 64), np.uint8)
    (engine, _), (_far, target) = started(ours), started(theirs)
    assert engine.batch_register_memory([spare.ctypes.data, 4096], [64, 64]) == -1
    assert engine.transfer_sync_read(target, spare.ctypes.data, theirs.ctypes.data, 64) == -1
    assert engine.transfer_check_status(12345) == -1


def test_transfers_follow_a_target_that_keeps_registering_other_ranges():
    ours, theirs = np.zeros((2, 4096), np.uint8)
    (engine, _), (far, target) = started(ours), started()
    rng, here, there = np.random.default_rng(0), ours.ctypes.data, theirs.ctypes.data
    for turn in range(1, 60):
        start, end = sorted(map(int, rng.choice(4096, 2, replace=False)))
        assert far.register_memory(there + start, end - start) == 0
        theirs[:] = turn
        batch = engine.batch_transfer_async_read(target, [here], [there + start], [end - start])
        while (status := engine.transfer_check_status(batch)) == 0:
            time.sleep(0.001)
        assert (status, set(ours[: end - start])) == (1, {turn})
        assert far.unregister_memory(there + start) == 0
        if turn % 3 == 0:
            assert engine.transfer_sync_write(target, here, there + start, 1) == -1


def test_threads_share_an_engine():
    ours, theirs = (
        np.zeros((64, 4096), np.uint8),
        np.random.default_rng(0).integers(0, 256, (64, 4096), np.uint8),
    )
    (engine, _), (_far, target) = started(ours), started(*theirs)

    def read(row):
        return engine.transfer_sync_read(
            target, ours[row].ctypes.data, theirs[row].ctypes.data, 4096
        )

    with ThreadPoolExecutor(8) as pool:
        assert not any(pool.map(read, range(64)))
    assert np.array_equal(ours, theirs)


def test_a_target_that_restarts_at_its_port_is_reached(monkeypatch):
    ours = np.zeros(8, np.uint8)
    engine, _ = started(ours)
    monkeypatch.setenv("TIDEWIRE_LISTEN", "127.0.0.1:7471")
    for value in 1, 2:
        with server(value) as (_, target, address):
            assert target == "127.0.0.1:7471"
            assert engine.transfer_sync_read(target, ours.ctypes.data, address, 8) == 0
            assert set(ours) == {value}


def test_unregistering_waits_for_the_transfers_that_use_the_memory():
    ours = np.zeros(1 << 20, np.uint8)
    engine, _ = started(ours)
    with server(5) as (process, target, address), ThreadPoolExecutor() as pool:
        assert engine.transfer_sync_read(target, ours.ctypes.data, address, 1) == 0
        process.send_signal(signal.SIGSTOP)
        os.waitpid(process.pid, os.WUNTRACED)
        batch = engine.batch_transfer_async_read(target, [ours.ctypes.data], [address], [1 << 20])
        unregistered = pool.submit(engine.unregister_memory, ours.ctypes.data)
        time.sleep(0.1)
        assert (engine.transfer_check_status(batch), unregistered.done()) == (0, False)
        process.send_signal(signal.SIGCONT)
        assert (unregistered.result(), set(ours)) == (0, {5})
        assert engine.get_batch_transfer_status([batch]) == 0
