"""An engine's metrics, as the real Prometheus checks and scrapes them.

It starts a server, so `tests/run python` runs it in a network that has only loopback.
"""

import json
import subprocess
import time
import urllib.request

import pytest
from rig import PATIENCE

import tidewire as tw

EXPORTER, PROMETHEUS = "127.0.0.1:9400", "127.0.0.1:9090"


def fetch(url):
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url) as answer:
        return answer.read()


@pytest.fixture
def busy_engine(monkeypatch):
    monkeypatch.setenv("TIDEWIRE_METRICS", EXPORTER)
    with tw.Engine(drivers="tcp") as owner, tw.Engine(threads=2) as user:
        target, peer = owner.allocate(1000, tw.Rights.WRITE), user.connect(owner.address)
        put = tw.Put(user.allocate(1000), peer.import_region(target.descriptor))
        peer.submit_batch(put).wait(PATIENCE)
        owner.deregister(target)
        with pytest.raises(tw.WrongKeyError):
            peer.submit_batch(put).wait(PATIENCE)
        peer.acknowledge()
        yield user


def test_promtool_finds_no_fault(busy_engine):
    text = fetch(f"http://{EXPORTER}/metrics")
    assert b'cause="WrongKey"} 1' in text
    subprocess.run(["promtool", "check", "metrics"], input=text, check=True)
    assert busy_engine.metrics().endswith("# EOF\n")


@pytest.mark.usefixtures("busy_engine")
def test_prometheus_scrapes_both_engines(tmp_path):
    scrape = {
        "job_name": "it",
        "scrape_interval": "1s",
        "static_configs": [{"targets": [EXPORTER]}],
    }
    (tmp_path / "prometheus.yml").write_text(json.dumps({"scrape_configs": [scrape]}))
    command = ["prometheus", "--config.file=prometheus.yml", "--storage.tsdb.path=data"]
    server = subprocess.Popen([*command, f"--web.listen-address={PROMETHEUS}"], cwd=tmp_path)

    def query(expression):
        try:
            answer = json.loads(fetch(f"http://{PROMETHEUS}/api/v1/query?query={expression}"))
        except OSError:
            return []
        return [series["value"][1] for series in answer["data"]["result"]]

    try:
        deadline = time.monotonic() + PATIENCE
        while not query("up") and time.monotonic() < deadline:
            time.sleep(0.2)
        assert query("up") == ["1"]
        assert query("sum(tidewire_served_bytes_total)") == ["1000"]
        assert query('sum(tidewire_batch_duration_seconds_count{driver="tcp"})') == ["2"]
        assert query('tidewire_failures_total{cause="WrongKey"}') == ["1"]
    finally:
        server.kill()
        server.wait()
