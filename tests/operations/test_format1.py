"""Files that were written in the past still open. Another processor may round a little differently."""

import shutil

import numpy as np
import pytest

import peterka
from daemons import Daemon
from operations.make_fixtures import FOLDER
from operations.plants import ARX
from operations.specimens import MODEL_NAMES, functions, predictions


def continuation(name):
    with np.load(FOLDER / f"{name}.npz") as stored:
        return list(zip(*(stored[key].tolist() for key in "uyt"), strict=True)), stored["pred"]


@pytest.mark.parametrize("name", MODEL_NAMES)
def test_a_saved_model_goes_on_as_it_did(name):
    rows, expected = continuation(name)
    estimator = peterka.load(FOLDER / f"{name}.state", **functions(name))
    assert np.isfinite(expected).any()
    np.testing.assert_allclose(predictions(estimator, rows), expected, rtol=1e-7)


def test_a_daemon_resumes_its_checkpoint(tmp_path):
    rows, expected = continuation("arx")
    shutil.copy(FOLDER / "daemon.state", tmp_path / "streams.state")
    with Daemon(tmp_path, ARX, "--state", tmp_path) as daemon:
        found = [daemon.ask(op="step", stream="oven", u=u, y=y, t=t)["pred"][0] for u, y, t in rows]
    np.testing.assert_allclose(np.array(found, float), expected, rtol=1e-7)
