"""`replay`, its report and `feed`, as whole commands: start-up is included on both sides."""

import os
import statistics
import subprocess
import sys
import time

import numpy as np
import polars as pl
import pytest
from scipy.signal import lfilter

from daemons import Daemon

MILLION = 1_000_000
PETERKA = (sys.executable, "-m", "peterkad")
# It reads the log and writes a file like ours, and computes nothing.
PANDAS = """
import sys, numpy, pandas
log, made = pandas.read_csv(sys.argv[1]), numpy.load(sys.argv[2])
log[["t", "y"]].assign(y_pred=made[0], y_lo=made[1], y_hi=made[2]).to_csv(sys.argv[3], index=False)
"""
# A child's peak memory starts from its parent's, so a small process stands between.
PEAK = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


def write_log(path, rows, dated=False):
    rng = np.random.default_rng(0)
    u = rng.choice([-1.0, 1.0], rows)
    y = lfilter([0, 0.5], [1, -0.8], u) + lfilter([1], [1, -0.8], rng.normal(0, 0.1, rows))
    t = pl.from_epoch(pl.Series(1_700_000_000 + np.arange(rows))) if dated else np.arange(rows) / 10
    style = {"separator": ";", "decimal_comma": True, "datetime_format": "%d.%m.%Y %H:%M:%S"} if dated else {}
    pl.DataFrame({"t": t, "u": u, "y": y.round(6)}).write_csv(path, **style)
    return path


def seconds(*command):
    start = time.perf_counter()
    subprocess.run(command, check=True, capture_output=True)
    return time.perf_counter() - start


def in_turns(commands, rounds=3):
    """The median time of each command. A first round warms the caches."""
    times = [[seconds(*command) for command in commands.values()] for _ in range(1 + rounds)]
    return dict(zip(commands, map(statistics.median, zip(*times[1:], strict=True)), strict=True))


@pytest.fixture(scope="module")
def log(tmp_path_factory):
    return write_log(tmp_path_factory.mktemp("logs") / "million.csv", MILLION)


def test_replay_beside_pandas(log, tmp_path, ratio):
    out, made = tmp_path / "out.csv", tmp_path / "made.npy"
    replay, dated = (*PETERKA, "replay", "--out", out), write_log(tmp_path / "dated.csv", MILLION, True)
    seconds(*replay, log, "--model", "arx")
    np.save(made, pl.read_csv(out, infer_schema=False).cast(pl.Float64).to_numpy()[:, 2:].T)
    times = in_turns(
        {
            "pandas": (sys.executable, "-c", PANDAS, log, made, out),
            "arx": (*replay, log, "--model", "arx"),
            "arx, date-times and decimal commas": (*replay, dated, "--model", "arx"),
            "auto": (*replay, log, "--model", "auto"),
        }
    )
    peer = times.pop("pandas")
    for name, ours in times.items():
        target = 1 if name == "arx" else None
        ratio(f"replay of 10⁶ rows, {name}", ours, "pandas reading and writing", peer, faster=target)


def test_report(log, tmp_path, ratio, figure):
    replay, page = (*PETERKA, "replay", log, "--model", "arx"), tmp_path / "report.html"
    times = in_turns({"with": (*replay, "--report", page), "without": replay})
    ratio("replay of 10⁶ rows with a report", times["with"], "without", times["without"])
    figure("the report of 10⁶ rows", page.stat().st_size / 1e6, "MB", at_most=3)


def test_memory_does_not_grow_with_the_log(log, tmp_path, figure):
    def peak(path):
        flags = "--model", "arx", "--out", os.devnull, "--report", os.devnull
        command = sys.executable, "-c", PEAK, *PETERKA, "replay", path, *flags
        return int(subprocess.run(command, check=True, capture_output=True).stdout) / 1024

    peak(log)  # a compile would count
    short, long = peak(log), peak(write_log(tmp_path / "long.csv", 10 * MILLION))
    (tmp_path / "long.csv").unlink()
    figure("replay's memory, 10⁷ ÷ 10⁶ rows", long / short, "×", f"{long:.0f} MB; {short:.0f} MB", at_most=2)


def test_feed(log, tmp_path, figure):
    with Daemon(tmp_path, '[streams."*"]\nmodel = "arx"', "--no-state") as daemon:
        for block, rows in ((1, MILLION // 4), (1000, MILLION)):
            path = log if rows == MILLION else write_log(tmp_path / "short.csv", rows)
            flags = (
                "--stream",
                f"s{block}",
                "--samples",
                daemon.samples,
                "--speed",
                "0",
                "--block",
                str(block),
            )
            before = daemon.ask(op="status")["counters"]["rows"]
            took = seconds(*PETERKA, "feed", path, *flags)
            assert daemon.ask(op="status")["counters"]["rows"] - before == rows
            figure(f"feed, {block} row(s) to a message", rows / took, "rows/s")
