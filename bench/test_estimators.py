"""ARX, ARMAX, Regression and Fleet beside their peers: targets S1 to S3, and the cost of size."""

import ctypes
import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import padasip
import pyroomacoustics
import pytest
from filterpy.kalman import KalmanFilter
from river import linear_model
from statsmodels.regression.recursive_ls import RecursiveLS

from peterka import ARMAX, ARX, Fleet, Regression
from plants import RINGING, lagged, noise, signs

ROWS = 20_000
U, Y = RINGING.simulate(ROWS, seed=7)


def stepping(estimator, rows=ROWS):
    samples, step = list(zip(U[:rows].tolist(), Y[:rows].tolist(), strict=True)), estimator.step

    def work():
        for u, y in samples:
            step(u, y)

    return work, rows


def python_peers(rows=2000):
    """Each predicts and learns 8 parameters, from regressors that were built for it beforehand."""
    x, y = lagged(U[: rows + 4], Y[: rows + 4], 4, 3)
    samples, maps = list(zip(x, y.tolist(), strict=True)), [dict(enumerate(row)) for row in x.tolist()]

    def with_padasip():
        rls = padasip.filters.FilterRLS(8, mu=0.999, w="zeros")
        for row, value in samples:
            rls.predict(row)
            rls.adapt(value, row)

    def with_pyroomacoustics():
        rls = pyroomacoustics.adaptive.RLS(8, lmbd=0.999, dtype=np.float64)
        for row, value in samples:
            rls.update(row[4], value)

    def with_river():
        model = linear_model.BayesianLinearRegression()
        for row, (_, value) in zip(maps, samples, strict=True):
            model.predict_one(row)
            model.learn_one(row, value)

    def with_filterpy():
        kalman = KalmanFilter(8, 1)
        for row, value in samples:
            kalman.update(value, H=row[None])

    peers = with_padasip, with_pyroomacoustics, with_river, with_filterpy
    return {peer.__name__.removeprefix("with_"): (peer, rows) for peer in peers}


def test_arx_step(race):
    race("S1 ARX.step, 8 parameters", stepping(ARX(4, 3)), python_peers(), faster=10)


def test_regression_update(race):
    (x, y), update = lagged(U, Y, 4, 3), Regression(8).update
    samples = list(zip(x, y.tolist(), strict=True))
    ours = lambda: [update(row, value) for row, value in samples], len(samples)
    race("Regression.update, 8 parameters", ours, python_peers())


@pytest.mark.parametrize("model", [ARX, Regression])
@pytest.mark.parametrize("n", [8, 16, 32])
def test_run(race, model, n):
    """The peer's compiled filter alone, with its model built beforehand and nothing read out."""
    x, y = lagged(U, Y, n // 2, n // 2 - 1)
    peer = RecursiveLS(y, x)
    ours = (lambda: ARX(n // 2, n // 2 - 1), U, Y) if model is ARX else (lambda: Regression(n), x, y)
    estimator = ours[0]()
    what = f"S2 {model.__name__}.run, {n} parameters"
    race(
        what,
        (lambda: estimator.run(*ours[1:]), ROWS),
        {"statsmodels": (peer.ssm._filter, len(y))},
        21,
        faster=15,
    )


@pytest.mark.parametrize("noise", [{"nc": 1}, {"C": [1, 0.3]}], ids=["learned", "known"])
def test_armax_step(race, noise):
    ours = ARMAX(3, 3, **noise) if "nc" in noise else ARMAX(4, 3, **noise)
    what = f"ARMAX.step, 8 parameters, C {'learned' if 'nc' in noise else 'known'}"
    race(what, stepping(ours), {"ARX.step": stepping(ARX(4, 3))}, within=2)


@pytest.fixture(scope="module")
def eigen(tmp_path_factory):
    if not Path("/usr/include/eigen3").is_dir():
        pytest.skip("needs g++ and Debian's libeigen3-dev")
    library, source = (
        tmp_path_factory.mktemp("eigen") / "rls.so",
        Path(__file__).parent / "peers/eigen_rls.cpp",
    )
    flags = "-O3 -march=native -DNDEBUG -std=c++17 -shared -fPIC -I/usr/include/eigen3"
    subprocess.run(["g++", *flags.split(), source, "-o", library], check=True, capture_output=True)
    run = ctypes.CDLL(library).run
    run.argtypes = [ctypes.c_long] * 3 + [ctypes.c_void_p] * 3
    return run


def endless(rows, seed):
    """A log whose end leads into its start, so that one round after another is a plant that runs on."""
    u, e = signs(rows, seed), RINGING.noise * noise(rows, seed)
    return u, RINGING.respond(np.tile(u, 2), np.tile(e, 2))[rows:]


@pytest.mark.parametrize("threads", [1, 2])
def test_fleet(race, eigen, threads):
    rows, members = 1000, 1024
    u, y = np.ascontiguousarray(np.transpose([endless(rows, k) for k in range(members)], (1, 2, 0)))

    def peer(tile):
        pred = np.empty_like(y)
        eigen(rows, members, tile, u.ctypes.data, y.ctypes.data, pred.ctypes.data)
        return pred

    fleet = Fleet(members, 4, 3, threads=threads)
    assert np.abs(fleet.run(u, y).pred - peer(1))[500:].mean() < 0.2 * RINGING.noise
    peers = {
        f"C++ Eigen, {tile} rows a turn": (lambda tile=tile: peer(tile), y.size) for tile in (1, 16, rows)
    }
    what = "S3 Fleet of 1,024, one core" if threads == 1 else "Fleet of 1,024, two threads"
    race(what, (lambda: fleet.run(u, y), y.size), peers, faster=2 if threads == 1 else None)


def test_cost_grows_as_parameters_squared(figure):
    sizes, times = [32, 64, 128, 256], []
    for n in sizes:
        estimator, rounds = ARX(n // 2, n // 2 - 1), []
        for _ in range(5):
            start = time.perf_counter()
            estimator.run(U[:4000], Y[:4000])
            rounds.append(time.perf_counter() - start)
        times.append(np.median(rounds))
    figure(
        "power of the parameters in the update's cost, 32 to 256",
        np.polyfit(np.log(sizes), np.log(times), 1)[0],
        at_most=2,
    )


@pytest.mark.parametrize("model", ["Auto()", "ARX()", "ARMAX()", "Fleet(8)"])
def test_cold_compile(figure, tmp_path, model):
    start, script = time.perf_counter(), f"import peterka; peterka.{model}.compile()"
    subprocess.run(
        [sys.executable, "-c", script], check=True, env=os.environ | {"XDG_CACHE_HOME": str(tmp_path)}
    )
    figure(
        f"cold compile, {model}",
        time.perf_counter() - start,
        "s",
        at_most=30 if model in ("Auto()", "ARX()") else None,
    )
