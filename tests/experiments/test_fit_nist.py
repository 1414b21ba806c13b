"""The certified results of NIST's Statistical Reference Datasets."""

import re

import numpy as np
import pytest
from numpy import arctan, cos, exp, pi, sin

import peterka


def saturating(x, b):
    return b[0] * (1 - exp(-b[1] * x))


def chwirut(x, b):
    return exp(-b[0] * x) / (b[1] + b[2] * x)


def lanczos(x, b):
    return sum(b[k] * exp(-b[k + 1] * x) for k in (0, 2, 4))


def gauss(x, b):
    return b[0] * exp(-b[1] * x) + sum(b[k] * exp(-((x - b[k + 1]) ** 2) / b[k + 2] ** 2) for k in (2, 5))


def rational(x, b):
    split = len(b) // 2 + 1
    return np.polyval(b[:split][::-1], x) / (1 + x * np.polyval(b[split:][::-1], x))


def enso(x, b):
    cycles = (12, b[1], b[2]), b[3:6], b[6:9]
    return b[0] + sum(c * cos(2 * pi * x / period) + s * sin(2 * pi * x / period) for period, c, s in cycles)


MODELS = {
    "Bennett5": lambda x, b: b[0] * (b[1] + x) ** (-1 / b[2]),
    "BoxBOD": saturating,
    "Chwirut1": chwirut,
    "Chwirut2": chwirut,
    "DanWood": lambda x, b: b[0] * x ** b[1],
    "ENSO": enso,
    "Eckerle4": lambda x, b: b[0] / b[1] * exp(-0.5 * ((x - b[2]) / b[1]) ** 2),
    "Gauss1": gauss,
    "Gauss2": gauss,
    "Gauss3": gauss,
    "Hahn1": rational,
    "Kirby2": rational,
    "Lanczos1": lanczos,
    "Lanczos2": lanczos,
    "Lanczos3": lanczos,
    "MGH09": lambda x, b: b[0] * (x**2 + x * b[1]) / (x**2 + x * b[2] + b[3]),
    "MGH10": lambda x, b: b[0] * exp(b[1] / (x + b[2])),
    "MGH17": lambda x, b: b[0] + b[1] * exp(-x * b[3]) + b[2] * exp(-x * b[4]),
    "Misra1a": saturating,
    "Misra1b": lambda x, b: b[0] * (1 - (1 + b[1] * x / 2) ** -2),
    "Misra1c": lambda x, b: b[0] * (1 - (1 + 2 * b[1] * x) ** -0.5),
    "Misra1d": lambda x, b: b[0] * b[1] * x / (1 + b[1] * x),
    "Nelson": lambda x, b: b[0] - b[1] * x[:, 0] * exp(-b[2] * x[:, 1]),
    "Rat42": lambda x, b: b[0] / (1 + exp(b[1] - b[2] * x)),
    "Rat43": lambda x, b: b[0] / (1 + exp(b[1] - b[2] * x)) ** (1 / b[3]),
    "Roszman1": lambda x, b: b[0] - b[1] * x - arctan(b[2] / (x - b[3])) / pi,
    "Thurber": rational,
}


def read(data, name):
    """x, y, and a column per number that the header gives for each parameter."""
    lines = (data / "nist" / f"nist_{name}.dat").read_text().splitlines()
    header = [
        found[1].split() for line in lines[:60] if (found := re.match(r"\s*(?:b\d+ =|B\d+ )(.*\d)\s*$", line))
    ]
    table = np.loadtxt(lines[60:])
    return table[:, 1:].squeeze(), table[:, 0], np.array(header, float).T


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("start", [0, 1])
@pytest.mark.parametrize("name", MODELS)
def test_nonlinear_sets_give_six_certified_digits(data, name, start):
    x, y, (*starts, theta, theta_std) = read(data, name)
    fit = peterka.fit(MODELS[name], x, np.log(y) if name == "Nelson" else y, starts[start])
    np.testing.assert_allclose(fit.theta, theta, rtol=1e-6)
    if name != "Lanczos1":  # its residuals are rounding errors
        np.testing.assert_allclose(fit.theta_std, theta_std, rtol=1e-6)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "name", ["Norris", "Pontius", "Filip", "Wampler1", "Wampler2", "Wampler3", "Wampler4"]
)
def test_polynomial_sets_give_six_certified_digits(data, name):
    x, y, (theta, theta_std) = read(data, name)
    fit = peterka.fit_polynomial(x, y, len(theta) - 1)
    np.testing.assert_allclose(fit.theta, theta, rtol=1e-6)
    np.testing.assert_allclose(fit.theta_std, theta_std, rtol=1e-6, atol=1e-8 * (not theta_std.any()))
