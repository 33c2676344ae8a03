"""A prefill process hands its paged KV cache to a decoder, whose attention is then bit-equal."""

import multiprocessing
import sys
from multiprocessing.connection import Connection

import torch
from torch.nn.functional import scaled_dot_product_attention

import tidewire

LAYERS, BLOCK_TOKENS, WIDTH, PROMPT_BLOCKS = 4, 16, 64, 12
PATIENCE_S = 120

Cache = dict[str, torch.Tensor]


def new_cache(blocks: int) -> Cache:
    """Return each layer's blocks, which hold keys and values."""
    shape = (blocks, 2, BLOCK_TOKENS, WIDTH)
    return {f"layer {n}": torch.zeros(shape, dtype=torch.bfloat16) for n in range(LAYERS)}


def attend(cache: Cache, table: torch.Tensor) -> bytes:
    """Return the bits of one token's way through all layers, over the blocks of a table."""
    state = torch.ones(1, WIDTH, dtype=torch.bfloat16)
    for layer in cache.values():
        keys, values = layer[table].transpose(0, 1).flatten(1, 2)
        state = state + scaled_dot_product_attention(state, keys, values)
    return bytes(state.view(torch.uint8).flatten())


def prefill(pipe: Connection) -> None:
    """Fill some blocks, and serve them until the decoder has them."""
    cache, table = new_cache(64), torch.randperm(64)[:PROMPT_BLOCKS]
    for layer in cache.values():
        layer[table] = torch.randn_like(layer[table])
    with tidewire.Engine() as engine:
        tensors = tidewire.Tensors(engine, cache, tidewire.Rights.READ)
        tensors.publish("cache")
        pipe.send((engine.address, table.tolist(), attend(cache, table)))
        engine.wait_notification(PATIENCE_S).peer.wait_closed(PATIENCE_S)


def decode(address: str, source: list[int], expected: bytes) -> None:
    """Pull the blocks into other places of a smaller cache."""
    cache, table = new_cache(32), torch.randperm(32)[:PROMPT_BLOCKS]
    with tidewire.Engine() as engine, engine.connect(address) as peer:
        layers = tidewire.Tensors(engine, cache).pair(peer, "cache", PATIENCE_S, paged=True)
        block_bytes = cache["layer 0"][0].nbytes
        blocks = tidewire.GetBlocks(
            *layers, block_bytes=block_bytes, local_ids=table, remote_ids=source
        )
        moved = peer.submit_batch(blocks, notification=b"free the blocks").wait(PATIENCE_S)
    if attend(cache, table) != expected:
        sys.exit("the decoder's attention differs from the prefill's")
    print(f"{moved} bytes of cache have arrived, and the attention is bit-equal")


def main() -> None:
    """Run the two sides."""
    context = multiprocessing.get_context("spawn")
    pipe, childs_pipe = context.Pipe()
    child = context.Process(target=prefill, args=(childs_pipe,), daemon=True)
    child.start()
    childs_pipe.close()
    decode(*pipe.recv())
    child.join()
    sys.exit(child.exitcode)


if __name__ == "__main__":
    main()
