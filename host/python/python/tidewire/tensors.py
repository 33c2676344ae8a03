"""Many named tensors as one thing, such as a model's `state_dict` or the layers of a cache."""

import json
import weakref
from collections.abc import Mapping
from typing import Any, NamedTuple, Protocol

from ._native import Descriptor, Engine, Peer, Region, RemoteRegion
from .errors import DescriptorError, LayoutError
from .records import Rights

_MANIFEST_BYTES_MAX = 256 << 20


class _Shaped(Protocol):
    @property
    def dtype(self) -> object: ...
    @property
    def shape(self) -> tuple[int, ...]: ...


class _Tensor(_Shaped, Protocol):
    def __dlpack__(self) -> object: ...


class _CudaArray(_Shaped, Protocol):
    @property
    def __cuda_array_interface__(self) -> Mapping[str, Any]: ...


class _Entry(NamedTuple):
    dtype: str
    shape: list[int]
    # The first in order of the names that this memory has, since tied weights have several.
    memory: str
    descriptor: str


class Tensors:
    """Registers contiguous tensors, on any device, and pairs them by name with a peer's.

    The pairs are what tasks take: `Put(*tensors.pair(peer, "model"))` sends them all.
    """

    def __init__(
        self, engine: Engine, tensors: Mapping[str, _Tensor | _CudaArray], rights: int = 0
    ) -> None:
        self._engine = engine
        self._entries: dict[str, _Entry] = {}
        self.regions: dict[str, Region] = {}
        names: dict[tuple[int | None, int], str] = {}
        for name in sorted(tensors):
            tensor = tensors[name]
            try:
                region = self.regions[name] = engine.register(tensor, rights)
            except Exception as error:
                error.add_note(f"while registering {name!r}")
                raise
            memory = names.setdefault((region.address, region.length), name)
            dtype = str(tensor.dtype).removeprefix("torch.")
            self._entries[name] = _Entry(
                dtype, list(tensor.shape), memory if region.length else name, str(region.descriptor)
            )

    def publish(self, name: str) -> None:
        """Let peers `pair` with them by a name, for as long as this object lives."""
        manifest = self._engine.register(json.dumps(self._entries).encode(), Rights.READ)
        self._engine.publish(name, manifest)
        weakref.finalize(self, manifest.close).atexit = False

    def pair(
        self, peer: Peer, name: str, timeout: float | None = None, *, paged: bool = False
    ) -> tuple[list[Region], list[RemoteRegion]]:
        """Import what a peer has published, and return both sides' regions in the order of names.

        Raise LayoutError unless names, types and shapes agree, and the same tensors share memory.
        With `paged` the first dimensions may differ, as the numbers of blocks in two caches do.
        """
        theirs = self._fetch(peer, name, timeout)
        if odd := sorted(self._entries.keys() ^ theirs.keys()):
            side = "this side" if odd[0] in self._entries else "the peer"
            raise LayoutError(f"only {side} has the tensor {odd[0]!r}")
        for key, own in self._entries.items():
            other = theirs[key]
            if (own.dtype, own.shape[paged:]) != (other.dtype, other.shape[paged:]):
                raise LayoutError(
                    f"{key!r} is {own.dtype} {own.shape}, but there {other.dtype} {other.shape}"
                )
            if own.memory != other.memory:
                tied = min(own.memory, other.memory)
                raise LayoutError(f"{key!r} shares its memory with {tied!r} on only one side")
        keys = [key for key, own in self._entries.items() if own.memory == key]
        remotes = [peer.import_region(Descriptor(theirs[key].descriptor)) for key in keys]
        return [self.regions[key] for key in keys], remotes

    def _fetch(self, peer: Peer, name: str, timeout: float | None) -> dict[str, _Entry]:
        refusal = DescriptorError(f"the peer's region {name!r} is not a list of tensors")
        with peer.import_published(name, timeout) as remote:
            if remote.length > _MANIFEST_BYTES_MAX:
                raise refusal
            with self._engine.allocate(remote.length) as manifest:
                peer.get(manifest, remote).wait(timeout)
                text = manifest.read()
        try:
            return {
                key: _Entry(str(dtype), list(shape), str(memory), str(descriptor))
                for key, (dtype, shape, memory, descriptor) in json.loads(text).items()
            }
        except (AttributeError, RecursionError, TypeError, ValueError):
            raise refusal from None
