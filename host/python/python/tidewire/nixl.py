"""Print a folder for NIXL_PLUGIN_DIR that has Tidewire's backend beside NIXL's own plug-ins."""

import argparse
import hashlib
import importlib
import os
import sys
from pathlib import Path

from . import _native

_PLUGIN = Path(_native.__file__).resolve()
_INSIDE = Path("lib/plugins")


def plugin_folder(*, as_ucx: bool = False, parent: Path | None = None) -> Path:
    """Make the folder unless it is there, and return it.

    With `as_ucx`, programs that ask for UCX get Tidewire. The folder has only links, and is made in
    `parent`, which is by default in the user's cache.
    """
    cache = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"))
    parent = (parent or cache / "tidewire" / "nixl").absolute()
    links: dict[Path, Path] = {}
    for source in map(Path.resolve, _sources()):
        # A plug-in looks for its libraries beside the link to it, so those get links too.
        for pattern in "*.so", "../*.so*", "../../nixl*.libs":
            for path in source.glob(pattern):
                links[Path(os.path.normpath(_INSIDE / path.relative_to(source)))] = path.resolve()
    for name in ["TIDEWIRE", *["UCX"] * as_ucx]:
        links[_INSIDE / f"libplugin_{name}.so"] = _PLUGIN
    # Each set of links has a folder of its own, so no running program sees its folder change.
    digest = hashlib.sha256(repr(sorted(links.items())).encode()).hexdigest()
    top = parent / f"tidewire-{digest[:16]}"
    (top / _INSIDE).mkdir(parents=True, exist_ok=True)
    for link, target in links.items():
        try:
            (top / link).symlink_to(target)
        except FileExistsError:
            if (top / link).readlink() != target:
                raise
    return top / _INSIDE


def _sources() -> list[Path]:
    """Return the folders of the plug-ins that NIXL would load without Tidewire."""
    named = Path(os.environ.get("NIXL_PLUGIN_DIR", ""))
    if named.name and not named.match(f"tidewire-*/{_INSIDE}"):
        if not named.is_dir():
            raise NotADirectoryError(f"NIXL_PLUGIN_DIR is {str(named)!r}, which is no folder")
        return [named]
    wheels = [it for entry in sys.path for it in Path(entry).glob(".nixl*.mesonpy.libs/plugins")]
    if len({wheel.parent.name for wheel in wheels}) > 1:
        # There is one for each version of CUDA, and the package `nixl` chooses.
        chosen = importlib.import_module("nixl._bindings").__name__.partition(".")[0]
        wheels = [wheel for wheel in wheels if wheel.parent.name.startswith(f".{chosen}.")]
    if not wheels:
        warning = "this Python has no wheel of NIXL, so the folder lacks NIXL's own plug-ins"
        print(f"tidewire: {warning}: name theirs in NIXL_PLUGIN_DIR", file=sys.stderr)
    return wheels[:1]


def _main() -> None:
    parser = argparse.ArgumentParser(prog="python -m tidewire.nixl", description=__doc__)
    parser.add_argument("--as-ucx", action="store_true", help="offer it as UCX too, in UCX's place")
    parser.add_argument("--parent", type=Path, help="where to make it, if not in the user's cache")
    options = parser.parse_args()
    try:
        print(plugin_folder(as_ucx=options.as_ucx, parent=options.parent))
    except OSError as error:
        sys.exit(f"tidewire: cannot make the folder: {error}")


if __name__ == "__main__":
    _main()
