"""Tensors on a CUDA GPU. tests/tiers/gpu runs this on the driver's stand-in, and on a real one."""

import ctypes
import gc
import threading
import types
import weakref

import gpus
import pytest
from gpus import CudaArray, DlpackTensor, Memory, TorchTensor
from rig import PATIENCE, pattern

from tidewire import InvalidError, Put, PutAt, Rights, Tensors, UnusableBufferError

LENGTH = 100_000
CLASSES = [CudaArray, DlpackTensor, TorchTensor]


@pytest.fixture(autouse=True)
def _cuda(monkeypatch):
    gpus.start()
    gpus.pretend_pytorch(monkeypatch)


@pytest.mark.parametrize("kind", CLASSES)
def test_a_tensor_needs_only_to_be_registered_and_is_readable_when_its_work_ends(any_pair, kind):
    ours, theirs = kind(LENGTH), kind(LENGTH)
    local = any_pair.near.register(ours)
    assert (local.gpu, local.address, local.length) == (0, ours.address, LENGTH)
    any_pair.peer.get(local, any_pair.target(bytearray(pattern(LENGTH)))).wait(PATIENCE)
    assert ours.seen() == pattern(LENGTH)
    any_pair.peer.submit_batch(Put(local, any_pair.target(theirs))).wait(PATIENCE)
    assert theirs.seen() == pattern(LENGTH)


def _by_put(peer, local, remote, **options):
    peer.put(local, remote, **options).wait(PATIENCE)


def _by_batch(peer, local, remote, **options):
    peer.submit_batch(Put(local, remote), **options).wait(PATIENCE)


def _by_address(peer, local, remote, **options):
    task = PutAt(local.address, remote.address, LENGTH)
    peer.submit_batch(task, **options).wait(PATIENCE)


def _sent_behind_a_fill(pair, tensor, local, stream, send, /, **options):
    """Another thread lets the fill run, which it cannot while the GIL or the engine is held."""
    inbox = bytearray(LENGTH)
    remote = pair.target(inbox)
    with tensor.filling_late(2, stream) as open_gate:
        timer = threading.Timer(0.1, lambda: (pair.peer.ping(), open_gate()))
        timer.start()
        send(pair.peer, local, remote, **options)
        timer.join()
    pair.peer.flush().wait(PATIENCE)
    return set(inbox)


@pytest.mark.parametrize("send", [_by_put, _by_batch, _by_address])
@pytest.mark.parametrize("kind", CLASSES)
def test_a_transfer_follows_the_stream_that_is_current_at_its_submission(
    pair, monkeypatch, kind, send
):
    tensor, stream = kind(LENGTH, 1), gpus.new_stream()
    local = pair.near.register(tensor)
    monkeypatch.setattr(kind, "stream", stream)
    assert _sent_behind_a_fill(pair, tensor, local, stream, send) == {2}


@pytest.mark.parametrize(
    "name",
    [
        int,
        lambda stream: types.SimpleNamespace(cuda_stream=stream),
        lambda stream: types.SimpleNamespace(ptr=stream),
        lambda stream: types.SimpleNamespace(__cuda_stream__=lambda: (0, stream)),
    ],
)
def test_a_transfer_follows_a_stream_that_is_named(pair, name):
    tensor, stream = CudaArray(LENGTH, 1), gpus.new_stream()
    local = pair.near.register(tensor)
    assert _sent_behind_a_fill(pair, tensor, local, stream, _by_put, stream=name(stream)) == {2}


@pytest.mark.parametrize("knows_its_gpu", [False, True])
def test_host_memory_follows_a_default_stream_of_another_gpu(pair, knows_its_gpu):
    if gpus.count() < 2:
        pytest.skip("needs two GPUs")
    gpus.start(1)
    memory, remote = Memory(LENGTH), pair.target(bytearray(8))
    local, opened = pair.near.register(bytearray(8)), []
    stream = types.SimpleNamespace(cuda_stream=0, device_index=1) if knows_its_gpu else 0
    with memory.filling_late(2, gpus.LEGACY) as open_gate:
        gpus.start(0 if knows_its_gpu else 1)
        timer = threading.Timer(0.1, lambda: (opened.append(True), open_gate()))
        timer.start()
        _by_put(pair.peer, local, remote, stream=stream)
        assert opened
        timer.join()


def test_a_bare_pointer_follows_the_default_stream(pair):
    memory = Memory(LENGTH, 1)
    local = pair.near.register_device(memory.address, LENGTH)
    assert _sent_behind_a_fill(pair, memory, local, gpus.LEGACY, _by_batch) == {2}


def test_with_no_stream_a_transfer_waits_for_nothing(pair):
    tensor, inbox = CudaArray(LENGTH, 1), bytearray(LENGTH)
    local, remote = pair.near.register(tensor), pair.target(inbox)
    tensor.stream = gpus.new_stream()
    with tensor.filling_late(2, tensor.stream):
        _by_batch(pair.peer, local, remote, stream=-1)
    assert set(inbox) == {1}


def test_a_get_lands_after_the_work_that_was_queued_before_it(pair):
    tensor = CudaArray(LENGTH, 1)
    local, remote = pair.near.register(tensor), pair.target(bytearray([3]) * LENGTH)
    tensor.stream = gpus.new_stream()
    with tensor.filling_late(2, tensor.stream) as open_gate:
        timer = threading.Timer(0.1, open_gate)
        timer.start()
        pair.peer.get(local, remote).wait(PATIENCE)
        timer.join()
    assert set(tensor.seen()) == {3}


def test_named_tensors_of_any_kind_are_paired_and_sent(pair):
    ours, theirs = ({it.__name__: it(500, value) for it in CLASSES} for value in (5, 0))
    sender, receiver = Tensors(pair.near, ours), Tensors(pair.far, theirs, Rights.WRITE)
    receiver.publish("model")
    pair.peer.submit_batch(Put(*sender.pair(pair.peer, "model", PATIENCE))).wait(PATIENCE)
    assert [set(tensor.seen()) for tensor in theirs.values()] == [{5}] * 3


def test_a_region_keeps_its_array_until_it_is_closed(engine):
    tensor = CudaArray(8)
    region, is_alive = engine.register(tensor), weakref.ref(tensor)
    del tensor
    gc.collect()
    assert is_alive()
    region.close()
    assert not is_alive()


@pytest.mark.parametrize(
    ("changes", "kind", "words"),
    [
        ({"shape": (4097,)}, InvalidError, "ends after the first 4096"),
        ({"shape": (8,), "strides": (2,)}, UnusableBufferError, "not C-contiguous"),
        ({"strides": (1, 1)}, UnusableBufferError, "and the strides"),
        ({"shape": (-1,)}, UnusableBufferError, "has the shape"),
        ({"mask": 1}, UnusableBufferError, "has a mask"),
        ({"typestr": "|O8"}, UnusableBufferError, "items of type"),
        ({"data": None}, UnusableBufferError, "malformed"),
    ],
)
def test_a_bad_array_is_refused(engine, changes, kind, words):
    tensor = CudaArray(4096)
    tensor.changes = changes
    with pytest.raises(kind, match=words):
        engine.register(tensor)


def test_a_freed_tensor_and_a_bad_stream_are_refused(pair):
    freed, local = DlpackTensor(8 << 20), pair.near.register(CudaArray(8))
    remote = pair.target(bytearray(8))
    gpus.call("cuMemFree_v2", ctypes.c_void_p(freed.address))
    with pytest.raises(InvalidError, match="has been freed"):
        pair.near.register(freed)
    for stream, kind in [("default", TypeError), (True, TypeError), (-2, InvalidError)]:
        with pytest.raises(kind, match="stream"):
            pair.peer.put(local, remote, stream=stream)


def test_a_pointer_is_found_to_be_a_gpus_or_the_hosts(pair):
    memory, array = Memory(LENGTH, 1), bytearray(b"host")
    on_host = ctypes.addressof(ctypes.c_char.from_buffer(array))
    with pair.near.register_pointer(memory.address, LENGTH) as region:
        assert (region.gpu, set(region.read())) == (0, {1})
    with pair.near.register_pointer(on_host, 4) as region:
        assert (region.gpu, region.read()) == (None, b"host")
