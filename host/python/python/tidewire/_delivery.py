"""The thread that does for progress threads what needs the GIL: logging, and releasing buffers."""

import atexit
import contextlib
import logging
import os
import threading

from . import _native

_EXIT_TIMEOUT_S = 5.0

_logger = logging.getLogger("tidewire")
_threads: dict[int, threading.Thread] = {}


def start() -> None:
    """Start this process's delivery thread, unless it has one."""
    thread = threading.Thread(target=_serve, name="tidewire-delivery", daemon=True)
    if _threads.setdefault(os.getpid(), thread) is thread:
        # An interpreter that is ending starts no threads, and needs none.
        with contextlib.suppress(RuntimeError):
            thread.start()


def _serve() -> None:
    while _native.wait_for_deferred():
        _deliver()


def _deliver() -> None:
    records, lost = _native.take_deferred()
    for level, path, line, created, message in records:
        if _logger.isEnabledFor(level):
            record = _logger.makeRecord(_logger.name, level, path, line, message, (), None)
            record.relativeCreated += (created - record.created) * 1000
            record.created, record.msecs = created, created % 1 * 1000 // 1
            try:
                _logger.handle(record)
            except Exception:
                # A faulty handler or filter must not end the releasing of buffers.
                logging.Handler().handleError(record)
    if lost:
        _logger.warning("%d records came faster than they could be logged", lost)


@atexit.register
def _stop() -> None:
    _native.stop_delivery()
    thread = _threads.get(os.getpid())
    if thread and thread.is_alive():
        thread.join(_EXIT_TIMEOUT_S)
    _deliver()
