"""A number that does not fit its field is refused, and never wrapped or cut."""

import os

import numpy as np
import pytest
from rig import PATIENCE, pattern

import tidewire
from tidewire import Engine, Field, Fields, Group, InvalidError, Put, PutAt, PutBlocks, Window

ADDENDS = [-(2**63), -1, 2**63, 2**64 - 1, np.int8(-2), np.uint64(2**64 - 3)]
NO_ADDENDS = [2**64, 2**64 + 1, -(2**63) - 1, 2**200, 10**5000]


def refuses_what_does_not_fit(calls):
    """Each call works with 0 or 1, which is what these numbers would be cut to."""
    for name, bits, call in calls:
        for number in 2**bits, 2**bits + 1, 2**128, -(2**bits), -1, np.int64(-1):
            with pytest.raises(InvalidError, match=f"is {number}, but must be") as caught:
                call(number)
            assert name in " ".join([str(caught.value), *getattr(caught.value, "__notes__", [])])
        with pytest.raises(TypeError):
            call(1.0)


@pytest.fixture
def window():
    with Group(0, 1) as group, Window(group, 16) as window:
        yield window


def test_an_addend_has_64_bits_with_or_without_a_sign(pair, window):
    remote = pair.target(np.zeros(1, np.uint64))
    for add in [
        lambda addend: pair.peer.fetch_add(remote, 0, addend).wait(PATIENCE),
        lambda addend: window.fetch_add(0, 0, addend),
    ]:
        total = 0
        for addend in ADDENDS:
            assert add(addend) == total
            total = (total + int(addend)) % 2**64
        for addend in NO_ADDENDS:
            with pytest.raises(InvalidError, match=r"addend is .*-2\*\*63 to 2\*\*64 - 1"):
                add(addend)
        with pytest.raises(TypeError):
            add(1.5)
        assert add(0) == total


def test_the_numbers_of_an_engine(engine):
    region = engine.allocate(8)
    refuses_what_does_not_fit(
        [
            ("threads", 64, lambda n: Engine(threads=n)),
            ("tasks", 64, lambda n: Engine(limits={"tasks": n})),
            ("length", 64, engine.allocate),
            ("rights", 8, lambda n: engine.allocate(1, n)),
            ("rights", 8, lambda n: engine.register(b"1", n)),
            ("address", 64, lambda n: engine.register_pointer(n, 1)),
            ("length", 64, lambda n: engine.register_pointer(region.address, n)),
            ("address", 64, lambda n: engine.register_device(n, 1)),
            ("address", 64, lambda n: engine.register_hooks((1, 1), 1, address=n)),
            ("length", 64, lambda n: engine.register_hooks((1, 1), n)),
            ("offset", 64, lambda n: engine.register_dma_buf(0, 1, offset=n)),
            ("rail", 64, engine.rail_counters),
            ("offset", 64, region.read),
            ("length", 64, lambda n: region.read(0, n)),
            ("offset", 64, lambda n: region.write(n, b"1")),
        ]
    )
    for call in [
        lambda: engine.register_dma_buf(2**32, 1),
        lambda: engine.register_hooks((2**64 + 1, 1), 1),
        lambda: engine.register_device(4096, 1, hooks=(1, -1)),
    ]:
        with pytest.raises(InvalidError, match="but must be"):
            call()


@pytest.mark.parametrize(
    "settings",
    [
        {"gid_index": 2**8},
        {"service_level": 16},
        {"lanes_per_rail": 2**16 + 1},
        {"lanes_per_rail": 1.5},
        {"mtu": 2**16 + 256},
        {"slice_size": 2**32 + 1},
        {"slice_size": f"{2**34 + 1}G"},
        {"bounce_buffer_size": 2**32},
        {"listen": f"127.0.0.1:{2**16 + 7000}"},
        {"listen": f"127.0.0.1:{2**16}"},
        {"threads": 2**8 + 1},
        {"timeout": -1},
        {"timeout": 1e-9},
        {"timeout": 1e30},
        {"timeout": float("nan")},
        {"retries_max": 2**8},
        {"version_max": 2**8 + 1},
        {"rail_bytes_max": 2**64 + 1},
        {"task_bytes_max": 2**64 + 1},
        {"limits": {"lanes": 2**16 + 1}},
        {"limits": {"requests": 2**32 + 8}},
        {"limits": {"regions": 2**64 - 1}},
    ],
)
def test_a_setting_beyond_its_field(settings):
    with pytest.raises(InvalidError):
        Engine(**settings)


def test_the_numbers_of_work(pair):
    peer, inbox = pair.peer, np.zeros(2, np.uint64)
    local, remote = pair.near.register(bytearray(pattern(16))), pair.target(inbox)
    batch, blocks = peer.submit_batch([]), {"block_bytes": 1, "local_ids": 0}
    places = {"local_address": local.address, "remote_address": remote.address, "length": 1}
    ranges = ["local_offset", "remote_offset", "length"]

    def keyword(name, call, bits=64):
        return name, bits, lambda n: call({name: n})

    def block_list(fields):
        return peer.submit_batch(PutBlocks(local, remote, **blocks | fields))

    refuses_what_does_not_fit(
        [
            *(keyword(name, lambda it: peer.put(local, remote, **it)) for name in ranges),
            *(keyword(name, lambda it: peer.get(local, remote, **it)) for name in ranges),
            *(
                keyword(name, lambda it: peer.submit_batch(Put(local, remote, **it)))
                for name in [*ranges, "local_index", "remote_index"]
            ),
            *(keyword(name, lambda it: peer.submit_batch(PutAt(**places | it))) for name in places),
            *(keyword(name, block_list, 32) for name in ["local_ids", "remote_ids"]),
            *(keyword(name, block_list) for name in ["block_bytes", "local_stride_bytes"]),
            ("length[1]", 64, lambda n: peer.submit_batch(Put(local, remote, length=[1, n]))),
            ("offset", 64, lambda n: peer.fetch_add(remote, n, 1)),
            ("offset", 64, lambda n: peer.compare_swap(remote, n, 0, 1)),
            ("expected", 64, lambda n: peer.compare_swap(remote, 0, n, 1)),
            ("desired", 64, lambda n: peer.compare_swap(remote, 0, 0, n)),
            ("lane", 16, peer.replace_lane),
            ("task", 64, batch.task_status),
            ("task", 64, batch.cancel_task),
        ]
    )
    peer.flush().wait(PATIENCE)
    assert not inbox.any()


def test_sums_and_products_of_numbers_that_fit(any_pair):
    engine, peer, inbox = any_pair.near, any_pair.peer, np.zeros(2, np.uint64)
    local, remote = engine.register(bytearray(pattern(16))), any_pair.target(inbox)
    most, submit = 2**64 - 1, peer.submit_batch
    batch = submit(Put(local, remote, length=0))
    for call in [
        lambda: local.read(17),
        lambda: local.read(most, 2),
        lambda: local.write(most, b"12"),
        lambda: peer.put(local, remote, local_offset=2**32),
        lambda: peer.put(local, remote, local_offset=most, length=2),
        lambda: peer.put(local, remote, remote_offset=most, length=2),
        lambda: peer.get(local, remote, length=2**32 + 1),
        lambda: peer.fetch_add(remote, most - 7, 1),
        lambda: submit(Put(local, remote, remote_offset=[0, most], length=2)),
        lambda: submit(Put(local, remote, length=[2**63, 2**63])),
        lambda: submit(Put(local, remote, local_index=2**32)),
        lambda: submit(PutAt(most, remote.address, 2)),
        lambda: submit(PutAt(local.address, most, 2)),
        lambda: submit(PutBlocks(local, remote, block_bytes=2**63, local_ids=[0, 0])),
        lambda: submit(PutBlocks(local, remote, block_bytes=2, local_ids=0, remote_offset=most)),
        lambda: submit(
            PutBlocks(local, remote, block_bytes=1, remote_ids=2, remote_stride_bytes=2**63)
        ),
        lambda: batch.task_status(2**32),
        lambda: batch.cancel_task(2**32),
        lambda: peer.replace_lane(2**8),
        lambda: engine.rail_counters(2**16),
        lambda: engine.register_pointer(most, 2),
        lambda: engine.register_device(most, 2),
    ]:
        with pytest.raises(tidewire.RefusedError):
            call()
    for length in most, most - 4095, 2**63:
        with pytest.raises(tidewire.Error):
            engine.allocate(length, tidewire.Rights.ALL)
    peer.flush().wait(PATIENCE)
    assert not inbox.any()


def test_a_part_of_a_dma_buf_ends_below_2_to_the_64(engine):
    with open(os.memfd_create("stands in for a dma-buf")) as buffer:
        last_page = 2**64 - os.sysconf("SC_PAGESIZE")
        for place in {"offset": last_page}, {"address": last_page}:
            with pytest.raises(InvalidError):
                engine.register_dma_buf(buffer.fileno(), 1 << 20, hooks=(1, 1), **place)


@pytest.mark.parametrize("dtype", np.typecodes["All"])
@pytest.mark.parametrize("order", "<>")
def test_a_column_of_any_type_has_its_values_or_is_refused(pair, dtype, order):
    dtype = np.dtype({"M": "M8[s]", "m": "m8[s]"}.get(dtype, dtype)).newbyteorder(order)
    local, remote = pair.near.allocate(1), pair.target(bytearray(pattern(8)))

    def get(offset):
        pair.peer.submit_batch(tidewire.Get(local, remote, remote_offset=offset)).wait(PATIENCE)
        return local.read()

    column = np.array([3]).astype(dtype)
    if dtype.kind in "iu" and dtype.isnative:
        assert get(column) == get(column[0]) == get(column.reshape(())) == b"\4"
    else:
        with pytest.raises((TypeError, InvalidError)):
            get(column)
    if dtype.kind in "bfcmM":
        with pytest.raises(TypeError, match="remote_offset must be an integer"):
            get(column[0])
    if dtype.kind == "i" and dtype.isnative:
        with pytest.raises(InvalidError, match=r"remote_offset\[0\] is -3"):
            get(-column)


def test_a_timeout_is_never_negative_and_may_be_endless(pair):
    peer = pair.peer
    pair.far.publish("it", pair.far.allocate(1))
    for call in [
        peer.ping,
        peer.wait_connected,
        lambda timeout: peer.flush().wait(timeout),
        lambda timeout: peer.import_published("it", timeout),
        lambda timeout: peer.submit_batch([], timeout=timeout).wait(PATIENCE),
        lambda timeout: Group(0, 1, meeting_timeout=timeout).barrier(timeout),
    ]:
        for timeout in -1e-9, float("nan"), -float("inf"):
            with pytest.raises(InvalidError, match="a timeout is 0 or more"):
                call(timeout)
        for timeout in 2**64 / 1e9, 2**64 / 1e6, 2**63, 2**64, float("inf"):
            call(timeout)


def test_the_numbers_of_groups_windows_and_fields(window):
    def declare(**fields):
        return Fields(group, [Field("x", **{"sizes": [1], "writes": range(1)} | fields)])

    word = bytearray(8)
    with Group(0, 1) as group, declare() as fields:
        refuses_what_does_not_fit(
            [
                ("rank", 64, lambda n: Group(n, 1)),
                ("size", 64, lambda n: Group(0, n)),
                ("rank", 64, group.driver),
                ("color", 64, group.split),
                ("length", 64, lambda n: Window(group, n)),
                *(("target", 64, it) for it in [window.length, window.lock, window.unlock]),
                ("target", 64, window.flush),
                ("holder", 64, lambda n: window.evict(0, n)),
                ("target", 64, lambda n: window.put(word, n)),
                ("offset", 64, lambda n: window.put(word, 0, n)),
                ("offset", 64, lambda n: window.get(word, 0, n)),
                ("offset", 64, lambda n: window.fetch_add(0, n, 1)),
                ("expected", 64, lambda n: window.compare_swap(0, 0, n, 1)),
                ("desired", 64, lambda n: window.compare_swap(0, 0, 0, n)),
                ("write_id", 64, lambda n: fields.publish("x", word, n)),
                ("count", 64, lambda n: declare(sizes=[n])),
                ("element_bytes", 64, lambda n: declare(element_bytes=n)),
                ("team", 32, lambda n: declare(team=n)),
                ("report_every", 64, lambda n: declare(report_every=n)),
                ("ranks", 64, lambda n: tidewire.apportion([1], n)),
                ("items", 64, lambda n: tidewire.partition(n, 1, 0)),
            ]
        )
        for call in [
            lambda: window.put(word, 0, 2**64 - 4),
            lambda: window.fetch_add(0, 2**64 - 8, 1),
            lambda: window.flush(2**32),
            lambda: fields.publish("x", word, 2**48 + 1),
            lambda: declare(sizes=[2**63, 2**63]),
            lambda: declare(sizes=[2**32], element_bytes=2**32),
            lambda: declare(writes=range(2**64 + 1)),
            lambda: Group(0, 2**32 + 1),
        ]:
            with pytest.raises(InvalidError):
                call()
    assert bytes(window) == bytes(16)
