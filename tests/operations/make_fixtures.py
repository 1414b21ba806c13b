"""Writes the format-1 files that are missing, each with the next samples and what must follow from them.

A file that exists is never written again: it stands for those on users' disks.

    make fixtures
"""

import shutil
import tempfile
from pathlib import Path

import numpy as np

from daemons import Daemon
from operations.plants import ARX
from operations.specimens import MODEL_NAMES, build, outputs, predictions, samples

FOLDER = Path(__file__).parent / "format1"
LEARNED, FURTHER = 500, 20


def write_continuation(name, estimator, rows):
    u, y, t = zip(*rows, strict=True)
    np.savez_compressed(FOLDER / f"{name}.npz", u=u, y=y, t=t, pred=predictions(estimator, rows))


def main():
    FOLDER.mkdir(exist_ok=True)
    for name in MODEL_NAMES:
        if (FOLDER / f"{name}.state").exists():
            continue
        estimator = build(name)
        rows = samples(name, estimator, LEARNED + FURTHER)
        outputs(estimator, rows[:LEARNED])
        estimator.save(FOLDER / f"{name}.state")
        write_continuation(name, estimator, rows[LEARNED:])
    if (FOLDER / "daemon.state").exists():
        return
    with tempfile.TemporaryDirectory() as folder:
        with Daemon(folder, ARX, "--state", folder) as daemon:
            for u, y, t in samples("arx", build("arx"), LEARNED + FURTHER)[:LEARNED]:
                assert daemon.ask(op="step", stream="oven", u=u, y=y, t=t)["ok"]
        shutil.copy(Path(folder, "streams.state"), FOLDER / "daemon.state")


if __name__ == "__main__":
    main()
