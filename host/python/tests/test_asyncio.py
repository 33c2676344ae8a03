"""Awaiting."""

import asyncio
import selectors
import threading

import pytest
from rig import PATIENCE

import tidewire
from tidewire import Engine, Put, Rights


def run(coroutine):
    return asyncio.run(asyncio.wait_for(coroutine, PATIENCE))


def test_a_whole_exchange_can_be_awaited(engine):
    async def exchange(far):
        far.publish("inbox", far.register(inbox, Rights.WRITE))
        notification = asyncio.create_task(far.next_notification())
        peer = engine.connect(far.address, wait=False)
        await peer.connected()
        assert (await engine.next_event()).endpoint == peer.id
        assert await peer.look_up("other") is None
        remote = peer.import_region(await peer.look_up("inbox"))
        local = engine.register(bytes(range(200)))
        puts = [
            peer.put(local, remote, local_offset=at, remote_offset=at, length=1)
            for at in range(200)
        ]
        assert await asyncio.gather(*puts, engine.flush_all()) == [0] * 201
        assert inbox == bytes(range(200))
        async with peer.submit_batch(Put(local, remote), notification=b"done") as batch:
            pass
        assert (batch.done(), await batch, (await notification).bytes) == (True, 200, b"done")
        peer.close()
        await peer.closed()

    inbox = bytearray(200)
    with Engine() as far:
        run(exchange(far))


def test_coroutines_and_threads_share_a_handle_whose_work_outlasts_a_timeout(stalled):
    async def share():
        batch = stalled.peer.submit_batch(Put(stalled.local, stalled.remote))
        waiters = asyncio.gather(*(asyncio.wait_for(batch, PATIENCE) for _ in range(3)))
        thread = asyncio.create_task(asyncio.to_thread(batch.wait, PATIENCE))
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(batch, 0.05)
        stalled.resume()
        return [*await waiters, await thread]

    assert run(share()) == [stalled.BYTES] * 4


@pytest.mark.parametrize("body_s", [0, PATIENCE])
def test_a_task_that_is_cancelled_in_a_block_drains_its_work(stalled, body_s):
    batch = stalled.peer.submit_batch(Put(stalled.local, stalled.remote))

    async def transfer():
        async with batch:
            await asyncio.sleep(body_s)

    async def cancel():
        task = asyncio.create_task(transfer())
        await asyncio.sleep(0.02)
        task.cancel()
        await asyncio.sleep(0.02)
        assert not task.done()
        stalled.resume()
        await asyncio.wait([task])
        return task.cancelled()

    assert run(cancel())
    assert isinstance(batch.status().error, tidewire.CancelledError)


def test_the_loop_sleeps_while_it_waits(pair):
    class Counting(selectors.DefaultSelector):
        turns = 0

        def select(self, timeout=None):
            self.turns += 1
            return super().select(timeout)

    selector, timer = Counting(), threading.Timer(0.5, pair.peer.notify, (b"late",))
    with asyncio.Runner(loop_factory=lambda: asyncio.SelectorEventLoop(selector)) as runner:
        timer.start()
        assert runner.run(pair.far.next_notification()).bytes == b"late"
        assert selector.turns < 10
    timer.join()


def test_a_cancelled_wait_loses_no_notification_and_a_shutdown_ends_the_next(pair):
    async def wait():
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(pair.far.next_notification(), 0.01)
        await pair.peer.notify(b"kept")
        assert (await pair.far.next_notification()).bytes == b"kept"
        asyncio.get_running_loop().call_later(0.01, pair.far.shutdown)
        await pair.far.next_notification()

    with pytest.raises(tidewire.ShutDownError):
        run(wait())
