"""Agents in one process, on the driver that TIDEWIRE_DRIVERS names."""

import contextlib
import re
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from agents import READ, WRITE, Agent, nixl, noise, ranges, registration, whole

BYTES = 1 << 20


@pytest.fixture
def pair():
    """Two agents with an array each, of which the first knows the second."""
    near, far = Agent("near"), Agent("far")
    ours, theirs = near.hold(noise(1, BYTES)), far.hold(noise(2, BYTES))
    near.meet(far)
    return near, far, ours, theirs


def test_it_has_host_and_gpu_memory():
    agent = Agent("one")
    assert agent.raw.getBackendParams(agent.backend) == ({}, ["DRAM_SEG", "VRAM_SEG"])
    assert agent.raw.getPluginParams("TIDEWIRE") == ({}, ["DRAM_SEG", "VRAM_SEG"])


@pytest.mark.parametrize("operation", [READ, WRITE])
@pytest.mark.parametrize("is_local", [False, True])
@pytest.mark.parametrize(("count", "size"), [(1, 1), (3, 5 << 20), (150_000, 64)])
def test_scattered_ranges_arrive_before_their_notification(operation, is_local, count, size):
    near = Agent("near")
    far = near if is_local else Agent("far")
    ours, theirs = (it.hold(noise(n, (2 * count, size))) for n, it in enumerate([near, far]))
    if not is_local:
        near.meet(far)
    here, there = (np.random.default_rng(seed).permutation(2 * count)[:count] for seed in (3, 4))
    expected = ours.copy(), theirs.copy()
    if operation == READ:
        expected[0][here] = theirs[there]
    else:
        expected[1][there] = ours[here]
    lists = (
        ranges(ours.ctypes.data, here * size, size),
        ranges(theirs.ctypes.data, there * size, size),
    )
    request = near.prepare(operation, *lists, far.name, b"done\0\xff")
    near.raw.postXferReq(request)
    assert far.notifications(1) == {"near": [b"done\0\xff"]}
    assert np.array_equal(ours, expected[0])
    assert np.array_equal(theirs, expected[1])
    near.wait(request)
    near.raw.releaseXferReq(request)


def test_a_request_is_posted_many_times(pair):
    near, far, ours, theirs = pair
    request = near.prepare(WRITE, whole(ours), whole(theirs), "far")
    for turn in range(50):
        ours[:] = turn
        near.raw.postXferReq(request, b"%d" % turn)
        near.wait(request)
        assert (theirs == turn).all()
    near.raw.releaseXferReq(request)
    assert far.notifications(50) == {"near": [b"%d" % turn for turn in range(50)]}


def test_prepared_lists_span_many_regions():
    near, far = Agent("near"), Agent("far")
    sides = [
        [it.hold(noise(n + seed, 64)) for n in range(40)] for it, seed in [(near, 0), (far, 99)]
    ]
    near.meet(far)
    lists = [
        near.raw.prepXferDlist(
            name, nixl.nixlXferDList(nixl.DRAM_SEG, [(it.ctypes.data, 64, 0) for it in side]), []
        )
        for name, side in zip(["", "far"], sides, strict=True)
    ]
    request = near.raw.makeXferReq(
        READ, lists[0], [*range(40)], lists[1], [*range(39, -1, -1)], b"", [], False
    )
    near.raw.postXferReq(request)
    near.wait(request)
    near.raw.releaseXferReq(request)
    assert np.array_equal(sides[0], sides[1][::-1])
    for each in lists:
        near.raw.releasedDlistH(each)


def test_notifications_of_any_length_come_in_order_with_their_sender():
    near, far = Agent("near \u00e9" + "x" * 300), Agent("far")
    near.meet(far)
    messages = [b"", noise(1, 1_000_000).tobytes(), *(b"%d" % n for n in range(6000))]
    for message in messages:
        near.raw.genNotif("far", message)
    far.raw.genNotif("far", b"to itself")
    assert far.notifications(len(messages) + 1) == {near.name: messages, "far": [b"to itself"]}


@pytest.mark.parametrize("leave", [lambda it: it.raw.invalidateRemoteMD("far"), Agent.__del__])
def test_the_last_notifications_of_an_agent_that_leaves_arrive(pair, leave):
    near, far, _, _ = pair
    for _ in range(100):
        near.raw.genNotif("far", b"bye")
    leave(near)
    assert far.notifications(100) == {"near": [b"bye"] * 100}


def test_threads_share_an_agent(pair):
    near, _, ours, theirs = pair

    def read(part):
        for offset in range(part * 1024, BYTES, 4 * 1024):
            near.move(
                READ, *(ranges(it.ctypes.data, [offset], 1024) for it in (ours, theirs)), "far"
            )

    with ThreadPoolExecutor() as pool:
        list(pool.map(read, range(4)))
    assert np.array_equal(ours, theirs)


@pytest.mark.parametrize("operation", [READ, WRITE])
@pytest.mark.parametrize("end", ["release", "deregister"])
def test_nothing_lands_after_a_request_in_flight_has_been_ended(operation, end):
    near, far = Agent("near"), Agent("far")
    ours, theirs = (it.hold(np.ones(64 << 20, np.uint8)) for it in (near, far))
    words = near.hold(np.zeros(8, np.uint8)), far.hold(np.zeros(8, np.uint8))
    near.meet(far)
    request = near.prepare(operation, whole(ours), whole(theirs), "far")
    near.raw.postXferReq(request)
    if end == "deregister":
        near.raw.deregisterMem(registration(ours), [])
        # The peer may still get what was written, but never what the memory holds from now on.
        ours[:] = 2
    else:
        try:
            near.raw.releaseXferReq(request)
        except nixl.nixlRepostActiveError:
            near.raw.releaseXferReq(request)
        ours[::-1], theirs[::-1] = 2, 3
    for _ in range(20):
        near.move(WRITE, *map(whole, words), "far")
    assert (ours == 2).all()
    assert (theirs == (3 if end == "release" else 1)).all()
    if end == "deregister":
        near.raw.releaseXferReq(request)


def test_a_request_on_memory_that_has_gone_is_refused(pair, capfd):
    near, far, ours, theirs = pair
    request, before = near.prepare(WRITE, whole(ours), whole(theirs), "far"), theirs.copy()
    far.raw.deregisterMem(registration(theirs), [])
    with pytest.raises(nixl.nixlNotFoundError):
        near.move(WRITE, whole(ours), whole(theirs), "far")
    assert "cannot" in capfd.readouterr().err
    near.raw.deregisterMem(registration(ours), [])
    with pytest.raises(nixl.nixlNotFoundError):
        near.raw.postXferReq(request)
    assert "cannot post a transfer" in capfd.readouterr().err
    near.raw.releaseXferReq(request)
    assert np.array_equal(theirs, before)


def test_lists_from_before_an_agent_was_loaded_again_are_refused(pair):
    near, far, ours, theirs = pair
    lists = [
        near.raw.prepXferDlist(name, whole(it), []) for name, it in [("", ours), ("far", theirs)]
    ]
    near.raw.invalidateRemoteMD("far")
    near.meet(far)
    with pytest.raises(nixl.nixlNotFoundError):
        near.raw.makeXferReq(READ, lists[0], [0], lists[1], [0], b"", [], False)
    near.move(READ, whole(ours), whole(theirs), "far")
    assert np.array_equal(ours, theirs)


def test_bad_lists_get_nixls_codes(pair, capfd):
    near, _, ours, theirs = pair
    start = ours.ctypes.data
    for error, lists, agent, cause in [
        (nixl.nixlInvalidParamError, (ranges(start, [0], 8), whole(theirs)), "far", "length"),
        (nixl.nixlInvalidParamError, (ranges(start, [0, 0], BYTES), whole(theirs)), "far", "sizes"),
        (
            nixl.nixlNotFoundError,
            (ranges(start, [1], BYTES), whole(theirs)),
            "far",
            "registrations",
        ),
        (
            nixl.nixlInvalidParamError,
            (ranges(start, [0], 8), ranges(start, [1], 8)),
            "near",
            "overlap",
        ),
    ]:
        with pytest.raises(error):
            near.move(READ, *lists, agent)
        assert cause in capfd.readouterr().err


def test_a_notification_that_is_too_long_is_refused(pair, capfd):
    with pytest.raises(nixl.nixlInvalidParamError):
        pair[0].raw.genNotif("far", bytes(1 << 20))
    assert "cannot send a notification" in capfd.readouterr().err


@pytest.mark.parametrize("address", [0, 4096, (1 << 64) - 8])
def test_memory_that_is_not_there_is_refused(address, capfd):
    with pytest.raises(nixl.nixlBackendError):
        Agent("one").raw.registerMem(nixl.nixlRegDList(nixl.DRAM_SEG, [(address, 64, 0, "")]), [])
    assert "has not mapped" in capfd.readouterr().err


def test_parameters_are_settings(capfd):
    with pytest.raises(nixl.nixlBackendError):
        Agent("one", timeout="soon")
    assert 'timeout is "soon"' in capfd.readouterr().err
    assert b"tw1://127.0.0.2:" in Agent("one", listen="127.0.0.2", timeout="3s").metadata()


def test_damaged_metadata_is_refused_with_its_cause(capfd):
    near, far = Agent("near"), Agent("far")
    ours, theirs = near.hold(noise(1, 64)), far.hold(noise(2, 64))
    good = far.metadata()
    secret = re.search(rb"tw1://[^/]*/\w{16}/(\w{32})", good)[1]
    address = theirs.ctypes.data.to_bytes(8, "little")
    for error, old, new, cause in [
        (nixl.nixlMismatchError, b"tw1://", b"ucx://", "not Tidewire's"),
        (nixl.nixlMismatchError, secret, b"z" * 32, "hexadecimal"),
        (nixl.nixlNotAllowedError, secret, b"0" * 32, "secret"),
        (nixl.nixlMismatchError, address, bytes(8), "has the descriptor of"),
    ]:
        with pytest.raises(error):
            near.raw.loadRemoteMD(good.replace(old, new, 1))
        log = capfd.readouterr().err
        assert cause in log
        assert secret.decode() not in log

    errors = tuple(
        it for it in vars(nixl).values() if isinstance(it, type) and issubclass(it, Exception)
    )
    start = good.index(address) + 24
    for at in range(start, len(good) - 1):
        with contextlib.suppress(errors):
            near.raw.loadRemoteMD(good[:at] + bytes([good[at] ^ 0x81]) + good[at + 1 :])
            near.raw.invalidateRemoteMD("far")
    log = capfd.readouterr().err
    assert "not a region descriptor" in log
    assert "panicked" not in log
    near.meet(far)
    near.move(READ, whole(ours), whole(theirs), "far")
    assert np.array_equal(ours, theirs)
