import runpy
from pathlib import Path


def test_more_alarms_call_for_stronger_action():
    example = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "alarm_decision.py"))
    assert example["main"]() == ["keep running", "inspect", "replace"]
