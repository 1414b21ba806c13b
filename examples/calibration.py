"""Calibrate a thermistor: plan the bath temperatures, measure there, and see what the result rests on."""

import numpy as np

import peterka

DATA_SHEET = {"R25": 10_000.0, "B": 3950.0, "leads": 0.0}  # ohms, kelvins, ohms
THIS_SENSOR = np.array([10_180.0, 3921.0, 4.0])  # what the calibration should find
READINGS = 12


def resistance(celsius, theta):
    r25, b, leads = theta
    return r25 * np.exp(b * (1 / (celsius + 273.15) - 1 / 298.15)) + leads


def meter_noise(celsius):
    """0.05% of the reading, plus 0.2 ohms."""
    return 5e-4 * resistance(celsius, list(DATA_SHEET.values())) + 0.2


def main():
    baths = np.arange(0.0, 101.0, 5.0)
    design = peterka.best_measurements(resistance, baths, DATA_SHEET, READINGS, noise_std=meter_noise(baths))
    even = np.linspace(0, 100, READINGS)
    even_cov = peterka.planned_covariance(resistance, even, DATA_SHEET, noise_std=meter_noise(even))
    print("Bath temperatures:", design.x)
    for name, best, plain in zip(DATA_SHEET, design.theta_std, np.sqrt(np.diag(even_cov)), strict=True):
        print(f"  {name}: expect ± {best:.3g}; evenly spaced baths would give ± {plain:.3g}")

    noise_std = meter_noise(design.x)
    measured = np.random.default_rng(1).normal(resistance(design.x, THIS_SENSOR), noise_std)
    fit = peterka.fit(resistance, design.x, measured, DATA_SHEET, noise_std=noise_std)
    print(fit.summary())

    for bath in np.unique(design.x):
        change = fit.amplification[1, design.x == bath].sum()
        print(f"Reading 1% high at {bath:g} °C would change B by {change:+.2f}%")
    return design, even_cov, fit


if __name__ == "__main__":
    main()
