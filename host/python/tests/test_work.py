"""Operations, fences, and what becomes of handles."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from rig import PATIENCE, Pair, pattern

import tidewire
from tidewire import Engine, Put, Rights


def test_a_fenced_notification_follows_its_data_and_a_get_brings_it_back(any_pair):
    peer, inbox, back = any_pair.peer, bytearray(1 << 20), bytearray(100)
    remote = any_pair.target(inbox)
    peer.put(any_pair.near.register(pattern(1 << 19)), remote, local_offset=3, remote_offset=8)
    peer.fence()
    peer.notify(b"done")
    notification = any_pair.far.wait_notification(PATIENCE)
    assert notification.bytes == b"done"
    assert inbox == (bytes(8) + pattern(1 << 19)[3:]).ljust(1 << 20, b"\0")

    local = any_pair.near.register(back)
    peer.get(local, remote, local_offset=1, remote_offset=8, length=4).wait(PATIENCE)
    assert back[:6] == b"\0\4\5\6\7\0"
    notification.peer.notify(b"thanks")
    assert any_pair.near.wait_notification(PATIENCE) == tidewire.Notification(peer, b"thanks")


def test_atomics_give_the_old_value_and_count_right_from_many_threads(any_pair):
    peer, words = any_pair.peer, np.zeros(2, np.uint64)
    remote = any_pair.target(words)
    with ThreadPoolExecutor(4) as pool:
        olds = pool.map(lambda _: peer.fetch_add(remote, 8, 1).wait(PATIENCE), range(40))
    assert sorted(olds) == list(range(40))
    assert peer.fetch_add(remote, 8, -10).wait(PATIENCE) == 40
    assert peer.compare_swap(remote, 8, 30, 2**64 - 1).wait(PATIENCE) == 30
    assert words.tolist() == [0, 2**64 - 1]


def test_refused_work_names_its_cause(pair):
    peer, local = pair.peer, pair.near.allocate(16)
    remote, fixed = pair.target(np.zeros(2, np.uint64)), pair.target(bytes(16), Rights.READ)
    for error, text, call in [
        (tidewire.OutOfBoundsError, "offset 1 ", lambda: peer.put(local, remote, remote_offset=1)),
        (tidewire.OutOfBoundsError, "offset 17 ", lambda: peer.put(local, remote, local_offset=17)),
        (tidewire.MissingRightError, "WRITE", lambda: peer.put(local, fixed)),
        (tidewire.InvalidError, "aligned", lambda: peer.fetch_add(remote, 4, 1)),
        (tidewire.InvalidError, "1048577", lambda: peer.notify(bytes(2**20 + 1))),
        (tidewire.StaleError, "another", lambda: peer.put(pair.far.allocate(1), remote)),
        (tidewire.InvalidError, "not -1", lambda: peer.flush().wait(-1)),
        (tidewire.InvalidError, "NaN", lambda: peer.flush().wait(float("nan"))),
    ]:
        with pytest.raises(error, match=text):
            call()


def test_a_failure_breaks_later_fences_until_it_is_acknowledged(pair):
    peer, local, gone = (
        pair.peer,
        pair.near.allocate(8),
        pair.far.register(bytearray(8), Rights.ALL),
    )
    remote = peer.import_region(gone.descriptor)
    pair.far.deregister(gone)
    peer.put(local, remote)
    peer.fence()
    with pytest.raises(tidewire.FenceBrokenError):
        peer.notify(b"never").wait(PATIENCE)
    with pytest.raises(tidewire.FailedError):
        pair.near.flush_all().wait(PATIENCE)
    peer.acknowledge()
    peer.notify(b"now")
    assert pair.far.wait_notification(PATIENCE).bytes == b"now"


def test_work_goes_on_when_its_handles_are_dropped_or_its_wait_runs_out(stalled):
    peer, sent = stalled.peer, pattern(stalled.BYTES)
    peer.submit_batch(Put(stalled.engine.register(sent), stalled.remote))
    flush = peer.flush()
    for timeout in (0, 0.15):
        with pytest.raises(TimeoutError):
            flush.wait(timeout)
    assert not flush.done()
    stalled.resume()
    assert flush.wait() == 0
    peer.get(stalled.local, stalled.remote).wait(PATIENCE)
    assert stalled.local.read() == sent


def test_many_threads_can_wait_for_one_handle_while_another_cancels_it(stalled):
    batch = stalled.peer.submit_batch(Put(stalled.local, stalled.remote))
    with ThreadPoolExecutor(3) as pool:
        waits = [pool.submit(batch.wait, PATIENCE) for _ in range(3)]
        batch.cancel()
        stalled.resume()
    assert [type(wait.exception()) for wait in waits] == [tidewire.CancelledError] * 3
    assert 0 < batch.status().bytes < stalled.BYTES


def test_an_exception_in_a_block_cancels_and_drains_the_work(stalled):
    batch, timer = stalled.peer.submit_batch(Put(stalled.local, stalled.remote)), None

    def fail():
        nonlocal timer
        with batch:
            timer = threading.Timer(0.2, stalled.resume)
            timer.start()
            raise KeyError

    with pytest.raises(KeyError):
        fail()
    assert isinstance(batch.status().error, tidewire.CancelledError)
    timer.join()


def test_the_end_of_a_block_waits_and_raises_a_failure(pair):
    local, region = pair.near.allocate(8), pair.far.register(bytearray(b"contents"), Rights.READ)
    remote = pair.peer.import_region(region.descriptor)
    with pair.peer.get(local, remote):
        pass
    assert local.read() == b"contents"
    region.close()
    with pytest.raises(tidewire.WrongKeyError), pair.peer.get(local, remote):
        pass


def test_handles_that_have_ended_or_are_dropped_give_their_slots_back():
    with Engine(limits={"requests": 4, "batches": 1, "remotes": 2}) as near, Engine() as far:
        peer, local = Pair(near, far).peer, near.allocate(8)
        target, kept = far.register(bytearray(8), Rights.ALL), []
        for _ in range(20):
            kept.append(peer.put(local, peer.import_region(target.descriptor)))
            kept[-1].wait(PATIENCE)
        task = Put(local, peer.import_region(target.descriptor))
        batch, *others = [peer.submit_batch(task) for _ in range(4)]
        assert [each.wait(PATIENCE) for each in (batch, *others)] == [8] * 4
        with pytest.raises(tidewire.FullError):
            peer.submit_batch(task)
        batch.free()
        assert (peer.submit_batch(task).wait(PATIENCE), batch.wait()) == (8, 8)
        with pytest.raises(tidewire.StaleError):
            batch.status()


def test_a_shutdown_ends_work_and_wakes_waiters(stalled):
    put = stalled.peer.put(stalled.local, stalled.remote)
    with ThreadPoolExecutor(1) as pool:
        waiter = pool.submit(stalled.engine.wait_notification, PATIENCE)
        stalled.engine.shutdown()
    assert isinstance(waiter.exception(), tidewire.ShutDownError)
    with pytest.raises(tidewire.FailedError):
        put.wait(0)
    with pytest.raises(tidewire.ShutDownError):
        stalled.peer.fence()
