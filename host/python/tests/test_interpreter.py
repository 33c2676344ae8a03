"""Signals, exit, forks, logging, and the package itself."""

import doctest
import inspect
import logging
import re
import signal
import threading

import pytest
from rig import PATIENCE, eventually, run_script

import tidewire

PAIR = """
        import os, sys, threading, time, tidewire
        near, far = tidewire.Engine(), tidewire.Engine()
        target = far.register(bytearray(1 << 26), tidewire.Rights.ALL)
        peer = near.connect(far.address)
        local, remote = near.register(bytearray(1 << 26)), peer.import_region(target.descriptor)
"""


@pytest.mark.parametrize(
    "wait",
    [
        lambda it: it.peer.put(it.local, it.remote).wait(PATIENCE),
        lambda it: it.engine.wait_notification(PATIENCE),
        lambda it: it.peer.wait_published("none", PATIENCE),
        lambda it: it.peer.ping(PATIENCE),
        lambda it: it.peer.wait_closed(PATIENCE),
    ],
)
def test_a_wait_lets_threads_run_and_honours_ctrl_c(stalled, wait):
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    timer = threading.Timer(0.1, signal.raise_signal, (signal.SIGINT,))

    def interrupted():
        timer.start()
        wait(stalled)

    with pytest.raises(KeyboardInterrupt) as caught:
        interrupted()
    assert caught.value.__context__ is None, "the wait had not run out"
    timer.join()
    signal.signal(signal.SIGINT, before)


@pytest.mark.parametrize(
    "ending",
    [
        "work = [peer.submit_batch(tidewire.Put(local, remote)) for _ in range(50)]",
        "[peer.put(near.register(bytearray(1 << 20)), remote) for _ in range(50)]",
        "threading.Thread(target=far.wait_notification, daemon=True).start()",
        "work = lambda: [peer.put(local, remote, length=9).wait() for _ in range(10**9)]; "
        "threading.Thread(target=work, daemon=True).start(); time.sleep(0.1)",
        "import atexit; atexit.register(lambda: tidewire.Engine().connect(far.address).ping())",
    ],
)
def test_exit_with_work_in_flight_is_clean(ending):
    slow_finaliser = "type('Slow', (), {'__del__': lambda _, nap=time.sleep: nap(0.15)})()"
    lines = [f"slow = {slow_finaliser}", ending, "print('end')"]
    assert run_script(PAIR + "".join(f"        {line}\n" for line in lines)) == "end\n"


def test_a_forked_child_has_engines_of_its_own_and_leaves_its_parents_alone():
    script = """
        batch = peer.submit_batch(tidewire.Put(local, remote))
        if (child := os.fork()) == 0:
            for call in (peer.fence, batch.wait, local.read, near.event):
                try:
                    call()
                except tidewire.ForkedError:
                    print("refused", flush=True)
            with near, peer, local, remote, batch, tidewire.Engine() as own:
                with own.connect(sys.argv[-1]) as parent:
                    parent.notify(b"child")
            sys.exit()
        print(far.wait_notification().bytes, os.waitpid(child, 0)[1], batch.wait())
        print(peer.submit_batch(tidewire.Get(local, remote, length=7)).wait())
    """
    printed = run_script(PAIR + "        sys.argv.append(far.address)" + script)
    assert printed == "refused\n" * 4 + f"b'child' 0 {1 << 26}\n7\n"


def test_a_child_that_is_forked_right_after_the_import_works():
    script = """
        import os, tidewire
        if os.fork() == 0:
            engine = tidewire.Engine()
            print(engine.connect(engine.address).info().connected)
        else:
            os.wait()
    """
    assert run_script(script) == "True\n"


def test_logs_reach_a_handler_that_may_call_the_engine(engine, caplog):
    class Nosy(logging.Handler):
        def emit(self, record):
            engine.peaks()

    logger, handler = logging.getLogger("tidewire"), Nosy()
    logger.addHandler(handler)
    with caplog.at_level(logging.INFO, "tidewire"):
        engine.connect(engine.address)
        eventually(lambda: "an endpoint is connected endpoint=" in caplog.text)
    logger.removeHandler(handler)
    assert {record.levelname for record in caplog.records} <= {"INFO", "WARNING"}


def test_a_warning_is_logged_even_just_before_exit():
    script = """
        import logging, os, sys, tidewire
        logging.basicConfig(stream=sys.stdout)
        os.environ["TIDEWIRE_%sDEVICE"] = "1"
        tidewire.Engine()
    """
    assert re.match("WARNING:tidewire:.*TIDEWIRE_%sDEVICE", run_script(script))


def test_the_example_in_the_docstring_runs():
    assert doctest.testmod(tidewire)[0] == 0


def test_numpy_and_asyncio_are_not_imported():
    assert run_script(PAIR + "        print({'numpy', 'asyncio'} & set(sys.modules))") == "set()\n"


def test_everything_public_has_a_docstring():
    classes = [it for it in vars(tidewire).values() if inspect.isclass(it)]
    members = [
        member
        for it in classes
        for name, member in vars(it).items()
        if name[0] != "_" and (inspect.isroutine(member) or inspect.isgetsetdescriptor(member))
    ]
    assert len(members) > 50
    assert [it for it in classes + members if not it.__doc__] == []
