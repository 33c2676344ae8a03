"""What a server needs of an engine: room, a view of its peers, and sets of tensors."""

import threading

import numpy as np
import pytest
from rig import PATIENCE

import tidewire as tw


def test_a_sender_waits_for_room_unless_it_is_told_not_to():
    with tw.Engine(unread_bytes_max="4K") as reader, tw.Engine() as writer:
        peer = writer.connect(reader.address)
        with pytest.raises(tw.FullError, match="no room"):
            [peer.notify(bytes(1000), wait=False) for _ in range(100)]
        beats = [b"%d" % number * 300 for number in range(300)] + [bytes(1 << 20), b"end"]
        sender = threading.Thread(target=lambda: [peer.notify(beat) for beat in beats])
        sender.start()
        read = list(iter(lambda: reader.wait_notification(PATIENCE).bytes, b"end"))
        sender.join()
        assert [beat for beat in read if beat != bytes(1000)] == beats[:-1]


def test_work_past_the_limits_waits_for_earlier_work():
    limits = {"requests": 4, "batches": 1, "regions": 1}
    with tw.Engine(drivers="tcp") as owner, tw.Engine(limits=limits) as user:
        target, peer = owner.allocate(208, tw.Rights.ALL), user.connect(owner.address)
        local, remote = user.register(bytes(range(200))), peer.import_region(target.descriptor)
        for block in range(200):
            peer.fetch_add(remote, 200, 1)
            peer.submit_batch(
                tw.PutBlocks(local, remote, block_bytes=1, local_ids=block, remote_ids=199 - block)
            )
        peer.flush().wait(PATIENCE)
        assert target.read() == bytes(range(200))[::-1] + np.uint64(200).tobytes()


def test_peers_are_listed_and_a_dead_one_keeps_its_facts():
    with tw.Engine(drivers="tcp") as owner, tw.Engine() as user:
        target, peer = owner.allocate(99, tw.Rights.READ), user.connect(owner.address)
        local, remote = user.allocate(99), peer.import_region(target.descriptor)
        peer.get(local, remote).wait(PATIENCE)
        assert [other.counters()["served_bytes"] for other in owner.peers()] == [99]
        owner.close()
        peer.wait_closed(PATIENCE)
        with pytest.raises(tw.DisconnectedError, match="the peer closed"):
            peer.get(local, remote)
        info = peer.info()
        assert (info.connected, info.ending, info.driver) == (False, "PeerClosed", "tcp")
        assert [user.rails[rail].driver for rail in info.rails] == ["tcp"]
        assert (peer.counters()["bytes"], user.peers()) == (99, [])


def test_addresses_come_from_the_environment_and_keywords_override_them(monkeypatch):
    monkeypatch.setenv("TIDEWIRE_LISTEN", "localhost")
    monkeypatch.setenv("TIDEWIRE_ADVERTISE", "[2001:db8::5]:7471")
    assert tw.Engine().address.startswith("tw1://[2001:db8::5]:7471/")
    assert tw.Engine(listen=("127.0.0.9", 0), advertise="auto").address.startswith(
        "tw1://127.0.0.9:"
    )


def test_a_program_without_a_launcher_is_a_group_of_one():
    with tw.Group() as group:
        assert group.all_gather(b"alone") == [b"alone"]


TIED = np.arange(6.0)
MODEL = {"a": TIED, "b": TIED, "none": np.zeros(0), "one": np.array(7, np.int16)}


def test_tensors_pair_by_name_and_tied_ones_move_once():
    with tw.Engine() as owner, tw.Engine() as user:
        tied = np.zeros(6)
        copy = {"one": np.array(0, np.int16), "none": np.zeros(0), "b": tied, "a": tied}
        published = tw.Tensors(owner, copy, tw.Rights.WRITE)
        published.publish("model")
        peer = user.connect(owner.address)
        assert peer.submit_batch(tw.Put(*tw.Tensors(user, MODEL).pair(peer, "model"))).wait() == 50
        assert all((copy[name] == MODEL[name]).all() for name in MODEL)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"c": TIED}, "only the peer has the tensor 'c'"),
        ({"one": np.array(7, np.uint16)}, r"'one' is int16 \[\], but there uint16"),
        ({"none": np.zeros((0, 2))}, r"'none' is float64 \[0\], but there float64 \[0, 2\]"),
        ({"b": TIED.copy()}, "'b' shares its memory with 'a' on only one side"),
    ],
)
def test_tensors_that_differ_are_named(change, message):
    with tw.Engine() as engine:
        (published := tw.Tensors(engine, MODEL | change)).publish("model")
        with pytest.raises(tw.LayoutError, match=message):
            tw.Tensors(engine, MODEL).pair(engine.connect(engine.address), "model")
        del published
        assert not engine.unpublish("model")


@pytest.mark.parametrize(
    "text", [b"\xff", b"[]", b'{"a": 1}', b'{"a": [1]}', b"[" * 100_000], ids=len
)
def test_a_region_that_lists_no_tensors_is_refused(text):
    with tw.Engine() as engine:
        engine.publish("model", engine.register(text, tw.Rights.READ))
        with pytest.raises(tw.DescriptorError, match="not a list of tensors"):
            tw.Tensors(engine, MODEL).pair(engine.connect(engine.address), "model")
