"""SIGKILL at random moments, under load and checkpointing."""

import random
import signal
import time

import msgpack
import pytest
import zmq

import peterka
from daemons import Daemon
from operations.plants import plant

STREAMS = [f"s{k}" for k in range(40)]
CONFIG = '[streams."*"]\nmodel = "arx"\nsample_time = 1\n'


class History:
    """The parameters after each row, from the library."""

    def __init__(self, rows):
        self.u, self.y = plant(rows)
        self._estimator, self._thetas = peterka.ARX(sample_time=1), []

    def theta(self, t):
        for k in range(len(self._thetas), t + 1):
            self._estimator.step(self.u[k], self.y[k], t=k)
            self._thetas.append([x if x == x else None for x in self._estimator.theta.tolist()])
        return self._thetas[t]


@pytest.mark.parametrize("kills", [3, pytest.param(200, marks=pytest.mark.slow)])
def test_every_restart_loads_a_whole_state_no_older_than_the_last_acknowledged(tmp_path, kills):
    chance, history = random.Random(kills), History(1000 * kills)
    rows, acknowledged = dict.fromkeys(STREAMS, 0), {}
    with Daemon(tmp_path, CONFIG, "--state", tmp_path / "state") as daemon:
        for _ in range(kills):
            link, asked = daemon.socket(zmq.DEALER, daemon.control), []
            end, checkpoints = time.monotonic() + chance.uniform(0, 0.3), 0
            # One connection keeps its order, so a checkpoint must hold every row sent before it.
            while time.monotonic() < end or not checkpoints:
                for name in chance.sample(STREAMS, 10):
                    t = rows[name]
                    sample = {"op": "step", "stream": name, "t": t, "u": history.u[t], "y": history.y[t]}
                    link.send(msgpack.packb(sample))
                    rows[name] += 1
                link.send(msgpack.packb({"op": "checkpoint"}))
                asked.append(dict(rows))
                steps = 0
                while steps < 10 or len(asked) > 50:
                    reply = msgpack.unpackb(link.recv())
                    assert reply["ok"], reply
                    if "path" in reply:
                        acknowledged, checkpoints = asked.pop(0), checkpoints + 1
                    else:
                        steps += 1
            time.sleep(chance.uniform(0, 0.005))
            daemon.stop(signal.SIGKILL)
            link.close()
            assert "damaged" not in daemon.start().log()
            with daemon.client() as client:
                found = {name: client.get(name) for name in client.list()}
            for name in STREAMS:
                sent, rows[name] = rows[name], found[name]["t"] + 1 if name in found else 0
                assert acknowledged[name] <= rows[name] <= sent
                assert name not in found or found[name]["theta"] == [history.theta(rows[name] - 1)]
