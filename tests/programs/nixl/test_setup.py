"""The folder of plug-ins, and agents on two machines with no setting."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
from agents import PATIENCE, READ, Agent, Other, noise, whole

# It reads from another agent, and prints whether their metadata is Tidewire's.
READ_BY = """
import os, sys
from agents import *
near, far = (Agent(name, sys.argv[1], **eval(sys.argv[2])) for name in ("near", "far"))
ours, theirs = near.hold(noise(1, 99)), far.hold(noise(2, 99))
near.meet(far)
near.move(READ, whole(ours), whole(theirs), "far")
assert (ours == theirs).all()
print(is_ours := b"tw1://" in far.metadata(), flush=True)
if not is_ours:
    os._exit(0)  # The UCX backend crashes as Python ends, also without Tidewire.
"""


def python(*arguments, **variables):
    ended = subprocess.run(
        [sys.executable, *arguments],
        env=os.environ | variables,
        cwd=Path(__file__).parent,
        stdout=subprocess.PIPE,
        text=True,
        timeout=PATIENCE,
        check=True,
    )
    return ended.stdout.splitlines()[-1]


def test_the_stock_plugins_still_work():
    assert python("-c", READ_BY, "UCX", "{}") == "False"
    assert Agent("one", "POSIX").backend


def test_it_stands_in_for_ucx_and_ignores_that_ones_parameters():
    folder = python("-m", "tidewire.nixl", "--as-ucx")
    assert python("-c", READ_BY, "UCX", "{'num_threads': '4'}", NIXL_PLUGIN_DIR=folder) == "True"
    assert python("-c", READ_BY, "TIDEWIRE", "{}", NIXL_PLUGIN_DIR=folder) == "True"
    # Each form has one folder, whichever of them is in use.
    assert python("-m", "tidewire.nixl", NIXL_PLUGIN_DIR=folder) == os.environ["NIXL_PLUGIN_DIR"]


def test_a_folder_of_the_users_own_takes_the_place_of_the_wheels(tmp_path):
    (own := tmp_path / "my plug-ins").mkdir()
    (own / "libplugin_MINE.so").touch()
    folder = Path(python("-m", "tidewire.nixl", "--parent", tmp_path, NIXL_PLUGIN_DIR=f"{own}/"))
    assert folder.is_relative_to(tmp_path)
    assert {it.name for it in folder.iterdir()} == {"libplugin_MINE.so", "libplugin_TIDEWIRE.so"}


def test_agents_on_two_machines_need_no_setting():
    cable = f"ip link add far type veth peer name near netns {os.getpid()}"
    address = "ip address add 192.0.2.2/24 dev far && ip link set far up"
    wrapper = ["unshare", "--net", "sh", "-c", f'{cable} && {address} && exec "$@"', "-"]
    with Other.start("far", 1 << 20, wrapper=wrapper) as far:
        subprocess.run(
            "ip address add 192.0.2.1/24 dev near && ip link set near up", shell=True, check=True
        )
        near = Agent("near")
        ours = near.hold(np.zeros(1 << 20, np.uint8))
        near.meet(far)
        near.move(READ, whole(ours), far.whole, "far", b"read")
        assert np.array_equal(ours, noise(1, 1 << 20))
        assert far.ask("agent.notifications(1)") == {"near": [b"read"]}
