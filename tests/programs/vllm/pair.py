"""pair.py VLLM MODEL: a prefill and a decode server, joined by the NIXL backend TIDEWIRE."""

import contextlib
import http.client
import json
import os
import re
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

STORY = "The harbour is quiet, and the boats wait for the tide. "
PROMPTS = ["Water freezes at", f"My boat is called Heron. {STORY * 25}My boat is called"]
# Without these, vLLM reports its use, looks for a public address, and takes many cores.
VARIABLES = {
    "DO_NOT_TRACK": "1",
    "GLOO_SOCKET_IFNAME": "lo",
    "HF_HUB_OFFLINE": "1",
    "OMP_NUM_THREADS": "1",
    "VLLM_CPU_KVCACHE_SPACE": "1",
    "VLLM_CPU_OMP_THREADS_BIND": "nobind",
    "VLLM_HOST_IP": "127.0.0.1",
    "VLLM_NIXL_SIDE_CHANNEL_HOST": "127.0.0.1",
    "VLLM_NO_USAGE_STATS": "1",
}


def eventually(what, look, patience=120):
    deadline = time.monotonic() + patience
    while not look():
        assert time.monotonic() < deadline, f"it never happened that {what}"
        time.sleep(0.1)


def send(port, path, body=None):
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=120)
    headers = {"Content-Type": "application/json"}
    connection.request("POST" if body else "GET", path, body and json.dumps(body), headers)
    return connection


def metric(port, pattern):
    """Return the sum of the samples whose names and labels match."""
    text = send(port, "/metrics").getresponse().read().decode()
    return sum(map(float, re.findall(rf"^{pattern}.* (\S+)$", text, re.MULTILINE)))


class Server:
    """One `vllm serve`, with its engine's process."""

    def __init__(self, role, port):
        self.port, self.tidewire_port, self.log = port, port + 2, Path(f"{role}.log")
        transfer = {
            "kv_connector": "NixlConnector",
            "kv_role": role,
            "kv_buffer_device": "cpu",
            # A decoder that recomputes would hide a failed transfer.
            "kv_load_failure_policy": "fail",
            "kv_connector_extra_config": {"backends": ["TIDEWIRE"]},
        }
        options = {
            "served-model-name": "model",
            "host": "127.0.0.1",
            "port": port,
            "dtype": "float32",
            "max-model-len": 1024,
            "max-num-batched-tokens": 1024,
            "max-num-seqs": 8,
            "kv-transfer-config": json.dumps(transfer),
        }
        command = [
            sys.argv[1],
            "serve",
            sys.argv[2],
            "--enforce-eager",
            "--no-enable-prefix-caching",
        ]
        command += [f"--{name}={value}" for name, value in options.items()]
        variables = os.environ | VARIABLES | {"VLLM_NIXL_SIDE_CHANNEL_PORT": str(port + 1)}
        variables["TIDEWIRE_METRICS"] = f"127.0.0.1:{self.tidewire_port}"
        with self.log.open("w") as log:
            self.process = subprocess.Popen(
                command, env=variables, stdout=log, stderr=log, start_new_session=True
            )

    def __enter__(self):
        return self

    def __exit__(self, kind, *_):
        self.signal(signal.SIGKILL)
        self.process.wait()
        if kind:
            print(f"== the end of {self.log}", self.log.read_text()[-6000:], sep="\n")

    def signal(self, number):
        """Send it to all of its processes."""
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.process.pid, number)

    def is_up(self):
        """Return whether it answers."""
        assert self.process.poll() is None, "a server has ended"
        with contextlib.suppress(ConnectionError):
            return send(self.port, "/health").getresponse().status == 200

    def begin(self, prompt, **fields):
        """Send a request, and return its connection."""
        body = {"model": "model", "prompt": prompt, "temperature": 0, "max_tokens": 16}
        return send(self.port, "/v1/completions", body | fields)

    def complete(self, prompt, **fields):
        """Return the answer to a request."""
        response = self.begin(prompt, **fields).getresponse()
        assert response.status == 200, response.read()
        return json.load(response)

    def prefill(self, prompt):
        """Compute a prompt's cache, and return the fields with which a decoder fetches it."""
        answer = self.complete(prompt, max_tokens=1, kv_transfer_params={"do_remote_decode": True})
        return {"kv_transfer_params": answer["kv_transfer_params"]}

    def transferred_tokens(self):
        """Return how many prompt tokens it has taken from another server."""
        return metric(self.port, "vllm:prompt_tokens_by_source_total{.*external_kv_transfer")

    def pending_batches(self):
        """Return how many batches Tidewire holds for it, if any has bytes left to move."""
        port = self.tidewire_port
        return metric(port, "tidewire_pending_task_bytes") and metric(
            port, 'tidewire_queue_depth{.*"batches"'
        )


def text(answer):
    return answer["choices"][0]["text"]


def check_transfers(prefill, decode, texts):
    before, tokens = decode.transferred_tokens(), 0
    for prompt in PROMPTS:
        answer = decode.complete(prompt, **prefill.prefill(prompt))
        assert text(answer) == texts[prompt], "the text differs from one server's"
        tokens += answer["usage"]["prompt_tokens"]
    eventually(
        "every token came by transfer", lambda: decode.transferred_tokens() == before + tokens, 30
    )
    print(f"the text is one server's, and {tokens} of {tokens} prompt tokens came by transfer")


def stall(prefill, decode, count):
    """Return requests whose transfers are in flight, since the prefill server is frozen."""
    fields = [prefill.prefill(PROMPTS[1]) for _ in range(count)]
    prefill.signal(signal.SIGSTOP)
    requests = [decode.begin(PROMPTS[1], **each) for each in fields]
    eventually("the transfers were posted", lambda: decode.pending_batches() >= count, 8)
    return requests


def main():
    assert [name for _, name in socket.if_nameindex()] == ["lo"], "this needs a network of its own"
    with Server("kv_producer", 8100) as prefill, Server("kv_consumer", 8200) as decode:
        eventually("both servers started", lambda: prefill.is_up() and decode.is_up(), 900)
        texts = {prompt: text(prefill.complete(prompt)) for prompt in PROMPTS}
        check_transfers(prefill, decode, texts)
        moved = metric(prefill.tidewire_port, "tidewire_served_bytes_total")
        assert moved > 0
        print(f"Tidewire has served {moved:,.0f} bytes of the prefill server's cache")

        for request in stall(prefill, decode, 3):
            request.close()
        assert text(decode.complete(PROMPTS[0])) == texts[PROMPTS[0]]
        prefill.signal(signal.SIGCONT)
        eventually("the aborted requests ended", lambda: not decode.pending_batches())
        print("3 requests were aborted with their transfers in flight")
        check_transfers(prefill, decode, texts)

        orphan = prefill.prefill(PROMPTS[0])
        requests = stall(prefill, decode, 2)
        prefill.signal(signal.SIGKILL)
        for request in *requests, decode.begin(PROMPTS[0], **orphan):
            assert request.getresponse().status == 500, "a request without its cache has not failed"
        assert {prompt: text(decode.complete(prompt)) for prompt in PROMPTS} == texts
        print(
            "the prefill server was killed in flight: its requests failed, and the decoder goes on"
        )


main()
