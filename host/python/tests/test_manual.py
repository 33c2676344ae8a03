"""Every Python block of the manual runs: a program as it is, and a fragment in its page's scene."""

import ast
import asyncio
import inspect
import re
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from rig import PATIENCE

import tidewire

ROOT = Path(__file__).parents[3]
BLOCKS = {
    f"{page.stem}-{number}": code
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    for number, code in enumerate(re.findall("```python\n(.*?)```", page.read_text(), re.DOTALL))
}
# What each block that begins with an import prints. The others are fragments.
PRINTED = {
    "python-0": "[0 1 2 3 4]\n",
    "python-1": "b'done' b'hello'\n",
    "windows-0": "[0. 0. 0. 0.]\n",
}
PROGRAMS = [name for name, code in BLOCKS.items() if code.startswith("import ")]


@pytest.fixture
def python_scene(pair):
    layers = [pair.near.allocate(1 << 17) for _ in range(2)]
    remote_layers = [pair.target(bytearray(1 << 17)) for _ in layers]
    ours, theirs = np.array([0, 1]), np.array([3, 2])
    return {
        "np": np,
        "secret": "a long random secret",
        "peer": pair.peer,
        "local": layers[0],
        "remote": remote_layers[0],
        "layers": layers,
        "remote_layers": remote_layers,
        "ours": ours,
        "theirs": theirs,
        "local_addresses": layers[0].address + ours,
        "remote_addresses": remote_layers[0].address + theirs,
        "lengths": 1,
        "blocks": tidewire.GetBlocks(layers, remote_layers, block_bytes=64, local_ids=ours),
        "other_work": lambda: asyncio.sleep(0),
    }


@pytest.fixture
def metrics_scene(pair):
    return {"engine": pair.near}


@pytest.fixture
def windows_scene():
    """A hub that publishes in a thread, and the names that its one spoke has."""
    scenarios, variables = 3, 2
    gathered, turn = [b"", b""], threading.Barrier(2, timeout=PATIENCE)

    def join(rank):
        def all_gather(own):
            gathered[rank] = own
            turn.wait()
            everyones = list(gathered)
            turn.wait()
            return everyones

        return tidewire.Group(all_gather=all_gather)

    def hub():
        field = tidewire.Field("duals", [variables] * scenarios, writes=range(scenarios))
        with join(0) as world, world.split(0), tidewire.Fields(world, [field], PATIENCE) as fields:
            fields.publish("duals", np.ones(scenarios * variables))

    with ThreadPoolExecutor() as pool:
        served = pool.submit(hub)
        with join(1) as world, world.split(1) as spoke:
            yield {
                "world": world,
                "spoke": spoke,
                "scenarios": scenarios,
                "variables": variables,
                "duals": np.zeros(scenarios * variables),
            }
        served.result()


def test_the_first_example_fits_in_15_lines():
    assert len(BLOCKS["python-0"].splitlines()) <= 15


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_program_prints_what_it_should(name, tmp_path, monkeypatch):
    monkeypatch.setenv("PMI_RANK", "0")
    monkeypatch.setenv("PMI_SIZE", "1")
    (tmp_path / "example.py").write_text(BLOCKS[name])
    command = [sys.executable, tmp_path / "example.py"]
    ended = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE, check=False)
    assert (ended.returncode, ended.stdout, ended.stderr) == (0, PRINTED[name], "")


@pytest.mark.parametrize("name", [name for name in BLOCKS if name not in PROGRAMS])
def test_a_fragment_runs_in_its_scene(name, request):
    scene = request.getfixturevalue(f"{name.rpartition('-')[0]}_scene")
    code = compile(BLOCKS[name], name, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
    result = eval(code, {"tidewire": tidewire, **scene})
    if inspect.iscoroutine(result):
        asyncio.run(result)
