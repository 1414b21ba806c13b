"""Many streams and long runs: memory, throughput, restarts, and latency beside checkpoints and scrapes."""

import os
import re
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path
from statistics import median

import numpy as np
import pytest

import serving
from serving import EIGHT_PARAMETERS, ours, resident_bytes

SCRIPT = "the usual script"
CONFIGS = {"arx": EIGHT_PARAMETERS, "auto": '[streams."*"]\nmodel = "auto"\n'}
ON_REQUEST = "[daemon]\ncheckpoint_interval = inf\nmetrics = 0\n[limits]\nmemory_mb = 16384\n"

CHECKPOINTER = """
import sys, peterkad
client = peterkad.Client(control=sys.argv[1], timeout=600)
client.status()
print(flush=True)
while True:
    client.checkpoint()
"""
SCRAPER = """
import http.client, sys, time
print(flush=True)
while True:
    link = http.client.HTTPConnection("127.0.0.1", int(sys.argv[1]))
    link.request("GET", "/metrics")
    assert b"peterka_streams" in link.getresponse().read()
    time.sleep(0.1)
"""


@pytest.fixture(scope="module")
def script():
    with serving.usual_script() as load:
        yield load


@contextmanager
def meanwhile(program, argument):
    """Run a client that stands for one on another machine, so it gives way to what is measured."""
    command = [sys.executable, "-c", program, argument]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        os.setpriority(os.PRIO_PROCESS, process.pid, 19)
        try:
            yield
            assert process.poll() is None
        finally:
            process.kill()


def p99(load):
    return np.percentile(load.delays(2000, 1000), 99)


@pytest.mark.parametrize("count", [10_000, 100_000])
@pytest.mark.parametrize("model", CONFIGS)
def test_streams(script, figure, ratio, model, count):
    topics, what = [b"s%d" % k for k in range(count)], f"{count:,} {model} streams:"
    with ours(ON_REQUEST + CONFIGS[model]) as load:
        daemon = load.daemon
        load.flood(load.plant.samples(20_000))  # the queues reach their size
        before = resident_bytes(load.pid)
        load.flood(load.plant.samples(40), topics)
        used = (resident_bytes(load.pid) - before) / count / 1000
        figure(f"{what} memory each", used, "kB", at_most=8 if (model, count) == ("arx", 10_000) else None)

        rows = 100_000 // count
        mine = median(load.flood(load.plant.samples(rows), topics) / rows / count for _ in range(3))
        ratio(f"{what} time per sample", mine, SCRIPT, script.flood(script.plant.samples(20_000)) / 20_000)

        with daemon.client(timeout=600) as client:
            size = Path(client.checkpoint()["path"]).stat().st_size
            seconds = client.status()["state"]["checkpoint_seconds"]
            figure(f"{what} checkpoint", seconds, "s", f"{size / count / 1000:.2g} kB each")
            if model == "arx":
                latency(load, client, script, what, ratio)
        assert daemon.stop() == 0
        began = time.perf_counter()
        daemon.start()
        figure(f"{what} start to ready", time.perf_counter() - began, "s")
        assert daemon.ask(op="status")["streams"] == count + 1


def latency(load, client, script, what, ratio):
    port = re.search(r":(\d+)/metrics", load.daemon.log())[1]
    rounds = []
    for _ in range(5):
        with meanwhile(CHECKPOINTER, load.daemon.control):
            checkpointing = p99(load)
        client.checkpoint()  # so that none is under way while the script is timed
        with meanwhile(SCRAPER, port):
            scraped = p99(load)
        rounds.append((checkpointing, scraped, p99(script)))
    checkpointing, scraped, theirs = map(median, zip(*rounds, strict=True))
    ratio(f"{what} p99 at 1 kHz, checkpointing without pause", checkpointing, SCRIPT, theirs, within=1)
    ratio(f"{what} p99 at 1 kHz, scraped at 10 Hz", scraped, SCRIPT, theirs, within=1)


def test_memory_is_flat_over_ten_million_samples(figure):
    topics = [b"s%d" % k for k in range(10)]
    with ours("[daemon]\ncheckpoint_interval = 1\n" + EIGHT_PARAMETERS) as load:
        resident = []
        for _ in range(110):
            load.flood(load.plant.samples(10_000), topics)
            resident.append(resident_bytes(load.pid))
        assert load.daemon.ask(op="status")["counters"]["refused"] == 0
    growth = (median(resident[-5:]) - median(resident[5:10])) / 1e6
    figure("daemon memory growth over 10⁷ messages, with checkpoints", growth, "MB", at_most=2)
