"""The Octave program in the docs, against a real daemon."""

import re
import shutil
import subprocess
from pathlib import Path

import pytest

from daemons import Daemon, wait_until

PAGE = (Path(__file__).parents[2] / "docs" / "tools.md").read_text()


def test_octave_feeds_raw_frames(tmp_path):
    octave = shutil.which("octave-cli")
    if not octave or subprocess.run([octave, "--eval", "pkg load zeromq"], capture_output=True).returncode:
        pytest.skip("needs Debian's octave and octave-zeromq")
    config, program = re.search(r"```toml\n(.*?)```.*?```octave\n(.*?)```", PAGE, re.DOTALL).groups()
    with Daemon(tmp_path, config) as daemon:
        (tmp_path / "feed.m").write_text(program.replace("tcp://127.0.0.1:5710", daemon.samples))
        subprocess.run([octave, "feed.m"], cwd=tmp_path, check=True, timeout=120)
        wait_until(lambda: daemon.ask(op="get", stream="rig").get("seq") == 500)
        assert daemon.ask(op="get", stream="rig")["theta"][0] == pytest.approx([0.8, 0.5, 0], abs=0.05)
