"""Agents in other processes, which freeze, die and come back."""

import contextlib
import subprocess
from pathlib import Path

import numpy as np
import pytest
from agents import READ, WRITE, Agent, Other, eventually, nixl, noise, registration, whole

BYTES = 32 << 20


@pytest.fixture
def trio():
    """An agent, its array, and another process whose agent it knows."""
    near = Agent("near", timeout="60s")
    with Other.start("far", BYTES) as far:
        near.meet(far)
        yield near, near.hold(np.zeros(BYTES, np.uint8)), far


def test_reads_and_writes_cross_processes(trio):
    near, ours, far = trio
    near.move(READ, whole(ours), far.whole, "far")
    assert np.array_equal(ours, noise(1, BYTES))
    ours[:] = 7
    near.move(WRITE, whole(ours), far.whole, "far", b"sevens")
    assert far.ask("agent.notifications(1), (array == 7).all()") == ({"near": [b"sevens"]}, True)


def test_a_read_from_a_frozen_agent_is_released_and_never_lands(trio):
    near, ours, far = trio
    request = near.prepare(READ, whole(ours), far.whole, "far", b"never")
    with far.frozen():
        assert near.raw.postXferReq(request) == nixl.NIXL_IN_PROG
        near.raw.releaseXferReq(request)
        for _ in range(1000):
            near.raw.genNotif("far", b"beat")
    later = near.hold(np.zeros(BYTES, np.uint8))
    near.move(READ, whole(later), far.whole, "far")
    assert np.array_equal(later, noise(1, BYTES))
    assert not ours.any()
    assert far.ask("agent.notifications(1000)") == {"near": [b"beat"] * 1000}


def test_a_write_to_a_frozen_agent_is_kept_until_it_has_drained(trio, capfd):
    near, ours, far = trio
    request = near.prepare(WRITE, whole(ours), far.whole, "far")
    with far.frozen():
        near.raw.postXferReq(request)
        with pytest.raises(nixl.nixlRepostActiveError):
            near.raw.releaseXferReq(request)
        assert "release it again" in capfd.readouterr().err
        with pytest.raises(nixl.nixlRepostActiveError):
            near.raw.postXferReq(request)
    near.raw.releaseXferReq(request)
    far.ask("array.fill(9)")
    near.move(READ, whole(ours), far.whole, "far")
    assert (ours == 9).all()


def test_deregistering_waits_for_a_write_to_a_frozen_agent(trio):
    near, ours, far = trio
    request = near.prepare(WRITE, whole(ours), far.whole, "far")
    with far.frozen(), subprocess.Popen(["sh", "-c", f"sleep 1 && kill -CONT {far.process.pid}"]):
        near.raw.postXferReq(request)
        near.raw.deregisterMem(registration(ours), [])
        assert "stopped" not in Path(f"/proc/{far.process.pid}/status").read_text()
    near.raw.releaseXferReq(request)


@pytest.mark.parametrize("operation", [READ, WRITE])
@pytest.mark.parametrize("is_in_flight", [False, True])
def test_an_agent_that_dies_is_reported_and_can_come_back(trio, operation, is_in_flight, capfd):
    near, ours, far = trio
    request, stale = near.prepare(operation, whole(ours), far.whole, "far"), far.metadata()
    with far.frozen():
        if is_in_flight:
            near.raw.postXferReq(request)
        far.process.kill()
    far.process.wait()
    with pytest.raises(nixl.nixlRemoteDisconnectError):  # noqa: PT012
        if not is_in_flight:
            near.raw.postXferReq(request)
        near.wait(request)
    assert 'the agent "far" has ended' in capfd.readouterr().err
    near.raw.releaseXferReq(request)
    # NIXL before 1.5 has forgotten the agent by itself.
    with pytest.raises((nixl.nixlRemoteDisconnectError, nixl.nixlNotFoundError)):
        near.move(operation, whole(ours), far.whole, "far")
    with contextlib.suppress(nixl.nixlNotFoundError):
        near.raw.invalidateRemoteMD("far")
    with pytest.raises(nixl.nixlRemoteDisconnectError):
        near.raw.loadRemoteMD(stale)
    with Other.start("far", BYTES, seed=2) as again:
        near.meet(again)
        near.move(READ, whole(ours), again.whole, "far")
    assert np.array_equal(ours, noise(2, BYTES))


def test_an_agent_that_was_frozen_past_the_timeout_is_reached_again():
    near = Agent("near", timeout="1s")
    ours = near.hold(np.zeros(BYTES, np.uint8))

    def read():
        near.raw.loadRemoteMD(metadata)  # which does nothing if NIXL still has the agent
        with contextlib.suppress(nixl.nixlRemoteDisconnectError):
            near.move(READ, whole(ours), far.whole, "far")
            return True

    with Other.start("far", BYTES) as far:
        metadata = far.metadata()
        near.meet(far)
        with far.frozen():
            assert not read()
        eventually(read)
    assert np.array_equal(ours, noise(1, BYTES))
