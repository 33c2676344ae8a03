"""Tasks from arrays, block lists and addresses."""

import array

import numpy as np
import pytest
from rig import PATIENCE, pattern

import tidewire
from tidewire import Get, GetAt, GetBlocks, Put, PutAt, PutBlocks, Status


def test_ten_thousand_tasks_take_one_call(any_pair):
    rng, count = np.random.default_rng(1), 10_000
    source, target = rng.integers(1, 256, (4, count, 8), np.uint8), np.zeros((2, count, 8), "B")
    from_, to, rows = rng.integers(4, size=count), np.arange(count) % 2, rng.permutation(count)
    task = Put(
        [any_pair.near.register(part) for part in source],
        [any_pair.target(part) for part in target],
        local_index=from_,
        remote_index=to,
        local_offset=np.arange(count) * 8,
        remote_offset=rows * 8,
        length=8,
    )
    batch = any_pair.peer.submit_batch(task, priority="high", notification=b"all")
    assert any_pair.far.wait_notification(PATIENCE).bytes == b"all"
    assert (target[to, rows] == source[from_, np.arange(count)]).all()
    assert batch.wait(PATIENCE) == np.count_nonzero(target) == 8 * count
    assert batch.task_status(count - 1) == Status(done=True, error=None, bytes=8)
    assert batch.timings().total_us >= batch.timings().queued_us


def test_block_lists_keep_their_places_among_other_tasks(any_pair):
    cache, target = np.arange(1, 49, dtype="B").reshape(3, 4, 4), np.zeros((3, 4, 8), "B")
    layers = [any_pair.near.register(layer) for layer in cache]
    remotes = [any_pair.target(layer) for layer in target]
    ids = np.array([3, 0])
    shape = {"block_bytes": 4, "remote_stride_bytes": 8, "remote_offset": 4}
    tasks = [
        Put(layers, remotes, length=[1, 2, 3]),
        PutBlocks(layers, remotes, local_ids=ids, remote_ids=[1, 2], **shape),
        Put(layers[0], remotes[0], remote_offset=28, length=4),
    ]
    batch = any_pair.peer.submit_batch(iter(tasks))
    ids[:] = 1
    batch.wait(PATIENCE)
    assert [batch.task_status(task).bytes for task in range(5)] == [1, 2, 3, 24, 4]
    assert (target[:, 1:3, 4:] == cache[:, [3, 0]]).all()

    back = any_pair.near.allocate(8)
    task = GetBlocks(back, remotes[2], remote_ids=[2, 1], **shape)
    any_pair.peer.submit_batch(task).wait(PATIENCE)
    assert back.read() == cache[2, [0, 3]].tobytes()


def test_addresses_find_their_regions(any_pair):
    peer, inbox = any_pair.peer, np.zeros(8, "B")
    local, remote = any_pair.near.register(bytearray(b"abcdefgh")), any_pair.target(inbox)
    assert (remote.address, remote.length) == (inbox.ctypes.data, 8)
    swap = PutAt(local.address + np.array([0, 4]), remote.address + np.array([4, 0]), 4)
    peer.submit_batch(swap).wait(PATIENCE)
    peer.submit_batch(GetAt(local.address, remote.address, 2)).wait(PATIENCE)
    assert (inbox.tobytes(), local.read()) == (b"efghabcd", b"efcdefgh")
    with pytest.raises(tidewire.OutOfBoundsError, match="after the first 4"):
        peer.submit_batch(PutAt(local.address, remote.address + 4, 8))


class Tensor:
    """Has only DLPack."""

    def __init__(self, values):
        self.__dlpack__ = np.array(values).__dlpack__


@pytest.mark.parametrize(
    "offsets",
    [
        *(np.array([6, 2, 4], code) for code in "bBhHiIlLqQ"),
        np.array([4, 0, 2, 0, 6])[::-2],
        array.array("H", [6, 2, 4]),
        [np.int32(6), 2, 4],
        Tensor([6, 2, 4]),
    ],
)
def test_any_kind_of_integers_serves(pair, offsets):
    local, remote = pair.near.allocate(3), pair.target(bytearray(pattern(8)))
    task = Get(local, remote, local_offset=range(3), remote_offset=offsets, length=np.int16(1))
    pair.peer.submit_batch(task).wait(PATIENCE)
    assert local.read() == b"\7\3\5"


@pytest.mark.parametrize(
    ("error", "text", "fields"),
    [
        (ValueError, r"length\[1\] is -1", {"length": np.array([1, -1])}),
        (ValueError, f"local_offset is {2**64}", {"local_offset": 2**64}),
        (ValueError, "1 elements, but length has 2", {"local_offset": [0], "length": [1, 1]}),
        (ValueError, "local_index has 1, but there are 1", {"local_index": [0, 1]}),
        (ValueError, "the most is", {"length": np.broadcast_to(1, 2**40)}),
        (ValueError, "the most is", {"length": range(2**40)}),
        (TypeError, "length must be", {"length": np.ones(2)}),
        (TypeError, "length must be", {"length": [1.5]}),
        (TypeError, "byte order", {"length": np.ones(2, np.dtype("i4").newbyteorder())}),
        (TypeError, "2 dimensions", {"length": np.ones((2, 2), int)}),
        (tidewire.OutOfBoundsError, "9 bytes", {"length": [8, 9]}),
        (ValueError, "the limit `tasks`", {"length": np.ones(1 << 20, int)}),
    ],
)
def test_a_bad_field_refuses_the_whole_batch(pair, error, text, fields):
    inbox = bytearray(8)
    task = Put(pair.near.register(pattern(8)), pair.target(inbox), **fields)
    with pytest.raises(error, match=text):
        pair.peer.submit_batch(task)
    pair.peer.flush().wait(PATIENCE)
    assert inbox == bytes(8)


def test_other_mistakes_are_named(pair):
    local, remote, submit = pair.near.allocate(8), pair.target(bytearray(8)), pair.peer.submit_batch
    for error, text, task in [
        (TypeError, "tidewire.tasks", 7),
        (TypeError, "Region", Put(remote, local)),
        (ValueError, "needs local_ids", PutBlocks(local, remote, block_bytes=1)),
        (ValueError, r"2\*\*32", PutBlocks(local, remote, block_bytes=1, local_ids=[2**32])),
        (ValueError, "do not fit", PutBlocks(local, remote, block_bytes=1, local_ids=[8])),
        (ValueError, "remote has 1", PutBlocks([local] * 2, remote, block_bytes=1, local_ids=0)),
    ]:
        with pytest.raises(error, match=text):
            submit(task)
    with pytest.raises(ValueError, match="urgent"):
        submit([], priority="urgent")


def test_empty_batches_end(pair):
    local, remote, none = pair.near.allocate(8), pair.target(bytearray(8)), np.array([], int)
    tasks = [
        Put(local, remote, length=none),
        PutBlocks(local, remote, block_bytes=1, local_ids=none),
    ]
    assert [pair.peer.submit_batch(task).wait(PATIENCE) for task in ([], *tasks)] == [0, 0, 0]


def test_a_cancel_or_a_deadline_stops_only_its_own_tasks(stalled):
    peer, local, remote = stalled.peer, stalled.local, stalled.remote
    peer.put(local, remote, length=8)
    peer.fence()
    batch = peer.submit_batch(Put(local, remote, length=[1, 2, 3]), merging=False)
    batch.cancel_task(1)
    assert batch.task_status(0) == Status(done=False, error=None, bytes=0)
    with pytest.raises(tidewire.BusyError):
        batch.free()
    with pytest.raises(tidewire.DeadlineError):
        peer.submit_batch(Put(local, remote), timeout=0.01).wait(PATIENCE)
    stalled.resume()
    with pytest.raises(tidewire.CancelledError):
        batch.wait(PATIENCE)
    assert [batch.task_status(task).bytes for task in range(3)] == [1, 0, 3]
    assert peer.counters()["cancellations"] == 2
