"""Runs the engine's futures on an asyncio loop, which sleeps until a progress thread wakes it."""

import asyncio
import itertools
import weakref

from . import _native


class _Listener:
    """The wake-up descriptor of one loop, and the coroutines that wait for it."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self.wakeup = _native.WakeupFd()
        self.tokens = itertools.count()
        self.waiters: dict[int, asyncio.Future[None]] = {}
        loop.add_reader(self.wakeup.fileno(), self._wake)

    def _wake(self) -> None:
        for token in self.wakeup.take():
            waiter = self.waiters.get(token)
            if waiter and not waiter.done():
                waiter.set_result(None)


_listeners: weakref.WeakKeyDictionary[asyncio.AbstractEventLoop, _Listener]
_listeners = weakref.WeakKeyDictionary()


async def outcome(pending: _native.EngineFuture) -> object:
    """Return the future's value."""
    loop = asyncio.get_running_loop()
    listener = _listeners.get(loop) or _listeners.setdefault(loop, _Listener(loop))
    token = next(listener.tokens)
    try:
        while (ready := pending.poll(listener.wakeup, token)) is None:
            listener.waiters[token] = loop.create_future()
            await listener.waiters[token]
        return ready[0]
    finally:
        listener.waiters.pop(token, None)
        pending.close()


async def leave(request: _native.Request, is_unwinding: bool) -> None:
    """End an `async with` block. A task that is cancelled meanwhile cancels and drains the work."""
    if is_unwinding:
        request.cancel()
    try:
        await request._drained(is_unwinding)
    except asyncio.CancelledError:
        if not is_unwinding:
            await leave(request, is_unwinding=True)
        raise
