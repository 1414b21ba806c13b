import runpy
from pathlib import Path

import numpy as np


def test_the_calibration_finds_the_sensor_as_well_as_planned(capsys):
    example = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "calibration.py"))
    design, even_cov, fit = example["main"]()
    assert (np.abs(fit.theta - example["THIS_SENSOR"]) < 3 * fit.theta_std).all()
    np.testing.assert_allclose(fit.theta_std, design.theta_std, rtol=0.05)
    assert np.linalg.det(design.cov) < 0.5 * np.linalg.det(even_cov)
    assert "would change B" in capsys.readouterr().out
