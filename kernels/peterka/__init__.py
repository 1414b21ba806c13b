"""Bayesian system identification in real time: every estimate comes with its uncertainty."""

from importlib import import_module
from typing import Any

from peterka.flags import Flag
from peterka.models import MODELS

__version__ = "0.1.0"

# Loaded on first use, so that a client or `peterka --help` never waits for numba.
_HOMES = {
    **{name: f"peterka.models.{module}" for module, name in MODELS.values()},
    "Estimator": "peterka.models.base",
    "Forecast": "peterka.results",
    "Trace": "peterka.results",
    "load": "peterka.storage",
    **dict.fromkeys(("fit", "fit_mean", "fit_polynomial", "powers"), "peterka.analysis.fitting"),
    "fit_likelihood": "peterka.analysis.likelihood",
    **dict.fromkeys(("Fit", "FitWarning"), "peterka.analysis.fits"),
    **dict.fromkeys(("planned_covariance", "best_measurements"), "peterka.analysis.design"),
    **dict.fromkeys(("excitation", "prbs", "multisine"), "peterka.analysis.excitation"),
    "decide": "peterka.analysis.decisions",
    "Table": "peterka.analysis.tables",
}

__all__ = ["Flag", *_HOMES]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'peterka' has no attribute {name!r}")
    value = globals()[name] = getattr(import_module(_HOMES[name]), name)
    return value


def __dir__() -> list[str]:
    return __all__
