"""Settings, names, events, revocation and counters."""

import socket
import threading

import pytest
from rig import PATIENCE, Pair

import tidewire
from tidewire import Engine, Rights


def test_settings_take_python_values():
    settings = {"timeout": 1.5, "failover": False, "slice_size": "1MiB", "gid_index": None}
    with Engine(drivers=["tcp"], listen="localhost:0", lanes_per_rail=2, **settings) as engine:
        assert [rail.driver for rail in engine.rails] == ["tcp"]
        assert engine.connect(engine.address).info().lanes == 2


@pytest.mark.parametrize(
    ("error", "text", "settings"),
    [
        (TypeError, "slice_sise", {"slice_sise": 1}),
        (ValueError, 'gid_index is "three"', {"gid_index": "three"}),
        (ValueError, "1 to 16", {"threads": 0}),
        (ValueError, "HOST:PORT", {"listen": "7471"}),
        (ValueError, "IP address", {"advertise": "10.0.5"}),
        (ValueError, "taks", {"limits": {"taks": 1}}),
    ],
)
def test_a_bad_setting_is_named(error, text, settings):
    with pytest.raises(error, match=text):
        Engine(**settings)


@pytest.mark.parametrize(
    ("variable", "keyword", "winner"),
    [(None, None, 1), (" Auto ", None, 1), ("127.0.0.2", None, 2), ("127.0.0.2", "127.0.0.3", 3)],
)
def test_a_programs_default_yields_to_the_variable(monkeypatch, variable, keyword, winner):
    if variable:
        monkeypatch.setenv("TIDEWIRE_LISTEN", variable)
    with Engine(listen=keyword, defaults={"listen": "127.0.1.1"}) as engine:
        assert engine.address.startswith(f"tw1://127.0.{int(winner == 1)}.{winner}:")


def test_a_connection_that_fails_says_why(engine):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        with pytest.raises(ConnectionError, match="nothing listens there"):
            engine.connect(f"127.0.0.1:{unused.getsockname()[1]}")
    with Engine(token="secret") as guarded, Engine(token=b"secret") as friend:
        assert friend.connect(guarded.address).info().connected
        with pytest.raises(tidewire.TokenError):
            engine.connect(guarded.address)


def test_events_tell_of_a_peer_that_comes_and_goes(pair):
    came = pair.far.wait_event(PATIENCE)
    assert isinstance(came, tidewire.Connected)
    assert pair.far.peer(came.endpoint).id == came.endpoint
    with pair.peer:
        assert pair.peer.ping(PATIENCE) > 0
    went = pair.far.wait_event(PATIENCE)
    assert (went.endpoint, went.reason) == (came.endpoint, "PeerClosed")
    assert (pair.far.event(), pair.far.notification()) == (None, None)
    pair.peer.close()
    assert pair.far.peer(came.endpoint).info().ending == "PeerClosed"
    with pytest.raises(tidewire.StaleError):
        pair.near.peer(came.endpoint)


def test_a_name_is_waited_for_and_keeps_its_region(pair):
    with pytest.raises(TimeoutError):
        pair.peer.wait_published("late", 0.05)
    timer = threading.Timer(0.05, pair.far.publish, ("late", pair.far.register(b"1", Rights.READ)))
    timer.start()
    remote, local = pair.peer.import_region(pair.peer.wait_published("late")), pair.near.allocate(1)
    timer.join()
    del timer
    pair.peer.get(local, remote).wait(PATIENCE)
    assert local.read() == b"1"
    assert [pair.far.unpublish("late") for _ in range(2)] == [True, False]


def test_importing_a_name_waits_for_the_connection(pair):
    pair.far.publish("it", pair.far.register(bytearray(1), Rights.WRITE))
    peer = pair.near.connect(pair.far.address, wait=False)
    peer.put(pair.near.allocate(1), peer.import_published("it", PATIENCE)).wait(PATIENCE)
    with pytest.raises(TimeoutError):
        peer.import_published("missing", 0.05)


def test_closing_a_region_takes_its_name_back(engine):
    buffer = bytearray(1)
    with engine.register(buffer) as region:
        engine.publish("name", region)
    buffer.clear()
    assert not engine.unpublish("name")


def test_a_peer_keeps_its_engine_running(engine):
    Engine().connect(engine.address).notify(b"hello").wait(PATIENCE)
    assert engine.wait_notification(PATIENCE).bytes == b"hello"


def test_a_revoked_peer_is_shut_out(pair):
    inbox = bytearray(1)
    remote, local = pair.target(inbox), pair.near.register(b"1")
    pair.far.peer(pair.far.wait_event(PATIENCE).endpoint).revoke()
    with pytest.raises(tidewire.Error):
        pair.peer.put(local, remote).wait(PATIENCE)
    pair.peer.wait_closed(PATIENCE)
    assert inbox == b"\0"


def test_only_a_revocable_region_is_safe_from_a_peer_on_this_machine():
    with Engine(drivers="shm") as owner, Engine() as other:
        regions = [owner.allocate(8, Rights.ALL, revocable=True)]
        owner.connect(other.address).revoke()
        regions.append(owner.allocate(8, Rights.ALL))
        with pytest.raises(tidewire.StillMappedError):
            owner.connect(other.address).revoke()


def test_a_frozen_peer_answers_no_ping(stalled):
    with pytest.raises(tidewire.TimedOutError):
        stalled.peer.ping(0.05)


def test_work_goes_on_over_a_replaced_lane(any_pair):
    peer, inbox = any_pair.peer, bytearray(5)
    local, remote = any_pair.near.register(b"again"), any_pair.target(inbox)
    peer.replace_lane(0)
    peer.submit_batch(tidewire.Put(local, remote)).wait(PATIENCE)
    assert inbox == b"again"
    assert sum(thread["lanes_retired"] for thread in any_pair.near.counters()) == 1
    with pytest.raises(ValueError, match="no such lane"):
        peer.replace_lane(64)


def test_counters_count():
    with Engine(drivers="loopback") as near, Engine(drivers="loopback") as far:
        pair = Pair(near, far)
        pair.peer.put(near.allocate(100), pair.target(bytearray(100))).wait(PATIENCE)
        assert pair.peer.counters()["bytes"] == near.rail_counters(0)[0]["bytes"] == 100
        assert (near.peaks()[0]["requests"], near.counters()[0]["replays"]) == (1, 0)
