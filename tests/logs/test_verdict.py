from types import SimpleNamespace

import numpy as np
import pytest

from peterkad.report.verdict import judge


def verdict(count, coverage):
    scores = SimpleNamespace(
        scored=np.array([float(count)]), skill=[0.5], coverage=[coverage], autocorrelation=np.zeros((1, 30))
    )
    return judge(scores, 0).text


@pytest.mark.parametrize(
    ("count", "coverage", "words"),
    [
        (575, 0.997, "too wide"),
        (300, 1.0, "too wide"),
        (40, 1.0, "about right"),
        (575, 0.97, "about right"),
        (575, 0.92, "about right"),
        (575, 0.89, "too narrow"),
        (1, 1.0, "Only 1 row could"),
    ],
)
def test_coverage_is_judged_by_what_chance_allows(count, coverage, words):
    assert words in verdict(count, coverage)
