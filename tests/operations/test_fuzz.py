"""No input crashes or hangs a reader. The slow cases add up to a million."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

CASES = {"samples": 550_000, "requests": 370_000, "configs": 30_000, "states": 50_000}


@pytest.mark.parametrize("share", [0.005, pytest.param(1, marks=pytest.mark.slow)])
@pytest.mark.parametrize("reader", CASES)
def test_fuzz(reader, share):
    cases = round(CASES[reader] * share)
    path = os.pathsep.join([str(Path(__file__).parents[1]), *sys.path])
    ended = subprocess.run(
        [sys.executable, "-m", "operations.fuzz", reader, str(cases), "1"],
        env=os.environ | {"PYTHONPATH": path, "OPENBLAS_NUM_THREADS": "1"},
        capture_output=True,
        text=True,
    )
    assert ended.returncode == 0, ended.stderr[-3000:]
    taken, refused = map(int, ended.stdout.split())
    assert taken + refused == cases
    assert min(taken, refused) > cases / 50
