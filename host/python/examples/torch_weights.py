"""A trainer sends its `state_dict` to several servers after each step, into their models."""

import hashlib
import multiprocessing
import sys
from multiprocessing.connection import Connection

import torch

import tidewire

SERVERS, STEPS = 3, 2
PATIENCE_S = 120


def new_model() -> torch.nn.Module:
    """Return a model with tied weights, buffers and an integer among its tensors."""
    embedding, head = torch.nn.Embedding(500, 64), torch.nn.Linear(64, 500)
    head.weight = embedding.weight
    return torch.nn.Sequential(embedding, torch.nn.Linear(64, 64), torch.nn.BatchNorm1d(64), head)


def digest(model: torch.nn.Module) -> bytes:
    """Return a hash of every bit of a model."""
    parts = (tensor.numpy().tobytes() for tensor in model.state_dict().values())
    return hashlib.sha256(b"".join(parts)).digest()


def serve(pipe: Connection) -> None:
    """Answer each update with the hash of the model as it then is."""
    model = new_model()
    with tidewire.Engine() as engine:
        weights = tidewire.Tensors(engine, model.state_dict(), tidewire.Rights.WRITE)
        weights.publish("model")
        pipe.send(engine.address)
        for _ in range(STEPS):
            trainer = engine.wait_notification(PATIENCE_S).peer
            trainer.notify(digest(model))
        trainer.wait_closed(PATIENCE_S)


def train(addresses: list[str]) -> None:
    """Take some steps, and update all servers at once after each."""
    model = new_model()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    with tidewire.Engine() as engine:
        weights = tidewire.Tensors(engine, model.state_dict())
        peers = [engine.connect(address) for address in addresses]
        updates = {peer: tidewire.Put(*weights.pair(peer, "model", PATIENCE_S)) for peer in peers}
        for step in range(STEPS):
            tokens = torch.randint(500, (32,))
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(model(tokens), tokens).backward()
            optimizer.step()
            for batch in [to.submit_batch(put, notification=b"new") for to, put in updates.items()]:
                batch.wait(PATIENCE_S)
            if any(engine.wait_notification(PATIENCE_S).bytes != digest(model) for _ in peers):
                sys.exit(f"after step {step}, a server's model differs from the trainer's")
            print(f"after step {step}, the models of {len(peers)} servers are bit-equal")


def main() -> None:
    """Run the servers and the trainer."""
    context = multiprocessing.get_context("spawn")
    pipes = [context.Pipe() for _ in range(SERVERS)]
    servers = [context.Process(target=serve, args=(end,), daemon=True) for _, end in pipes]
    for server, (_, end) in zip(servers, pipes, strict=True):
        server.start()
        end.close()
    train([pipe.recv() for pipe, _ in pipes])
    for server in servers:
        server.join()
    sys.exit(any(server.exitcode for server in servers))


if __name__ == "__main__":
    main()
