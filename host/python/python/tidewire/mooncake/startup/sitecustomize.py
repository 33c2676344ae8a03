"""Has `mooncake.engine` import Tidewire's class, in each Python that has this folder on its path.

It imports nothing of Tidewire's until then, and runs the `sitecustomize` that it hides.
"""

import os
import sys
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import module_from_spec, spec_from_file_location

_HERE = os.path.dirname(__file__)


class _Engine:
    """The finder of `mooncake.engine`, which comes before all other finders."""

    @staticmethod
    def find_spec(name: str, *_: object) -> ModuleSpec | None:
        if name != "mooncake.engine":
            return None
        return spec_from_file_location(name, os.path.join(_HERE, "_mooncake_engine.py"))


class _Package:
    """The last finder, which gives an empty package where Mooncake is not installed."""

    @staticmethod
    def find_spec(name: str, *_: object) -> ModuleSpec | None:
        return ModuleSpec(name, None, is_package=True) if name == "mooncake" else None


def _install() -> None:
    sys.meta_path[:] = [_Engine, *sys.meta_path, _Package]
    sys.path[:] = [entry for entry in sys.path if entry != _HERE]
    hidden = PathFinder.find_spec("sitecustomize")
    if hidden and hidden.loader:
        sys.modules["sitecustomize"] = module_from_spec(hidden)
        hidden.loader.exec_module(sys.modules["sitecustomize"])


if __name__ == "sitecustomize":
    _install()
