"""VRAM, on whatever CUDA driver the process finds."""

import gpus
import numpy as np
import pytest
from agents import READ, WRITE, Agent, nixl, ranges, whole

BYTES = 3 << 20


def on_gpu(agent, value):
    memory = gpus.Memory(BYTES, value)
    agent.raw.registerMem(nixl.nixlRegDList(nixl.VRAM_SEG, [(memory.address, BYTES, 0, "")]), [])
    return memory, ranges(memory.address, [0], BYTES, nixl.VRAM_SEG)


def test_bytes_move_between_gpus_and_hosts():
    gpus.start()
    near, far = Agent("near"), Agent("far")
    (ours, here), (theirs, there) = on_gpu(near, 1), on_gpu(far, 2)
    host = near.hold(np.full(BYTES, 3, np.uint8))
    near.meet(far)
    near.move(READ, here, there, "far")
    assert set(ours.seen()) == {2}
    near.move(WRITE, whole(host), there, "far", b"threes")
    assert far.notifications(1) == {"near": [b"threes"]}
    assert set(theirs.seen()) == {3}
    near.move(READ, whole(host), here, "near")
    assert (host == 2).all()


def test_a_range_that_leaves_its_allocation_is_refused(capfd):
    gpus.start()
    memory = nixl.nixlRegDList(nixl.VRAM_SEG, [(gpus.Memory(BYTES).address, 1 << 30, 0, "")])
    with pytest.raises(nixl.nixlBackendError):
        Agent("one").raw.registerMem(memory, [])
    assert "its allocation ends" in capfd.readouterr().err
