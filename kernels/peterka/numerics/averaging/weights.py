"""Dynamic model averaging (Raftery, Kárný and Ettler 2010), with a tempered likelihood.

With its noise level integrated out, a model's likelihood is a power of its mean squared error. Here

    weight = slow⁻⁸ fast⁻² (1 + leverage)⁻²

over a long and a short memory. The powers are far below half the rows in each memory: no member is
the truth, and near-equals predict better together. The last factor quiets a member that extrapolates.
"""

import math
from typing import Any

from peterka.numerics.averaging.bank import AutoOutput
from peterka.numerics.jit import inline
from peterka.numerics.lanes import fma, lane_max, lane_sum, larger, smaller, where

SLOW_ROWS = 200.0
_FAST_RATE = 0.2
_CLIP = 25.0  # one row costs a member at most so many times what is usual, or what it cost the average
_TINY = 1e-290


@inline
def _least(out: AutoOutput, scores: Any) -> float:
    least = math.inf
    for s in range(out.members.factor.n + 1):
        least = smaller(scores[s], least)
    return max(-lane_max(-least), _TINY)


@inline
def average(out: AutoOutput, last: float) -> None:
    """Set the prediction from the row last reduced. The leverage includes the members' disagreement."""
    members, f = out.members, out.members.factor
    per_slow, per_fast = 1.0 / _least(out, members.slow), 1.0 / _least(out, members.fast)
    seeing = smaller(where(members.blind > 0, members.blind - 1, math.inf), out.length.chunk[0])
    guess = leverage = shares = guesses = leverages = 0.0
    for s in range(f.n + 1):
        if s > 0:
            xi = f.xi[s - 1]
            guess = fma(xi, f.r[s - 1], guess if s > 1 else -last)
            leverage = fma(xi * xi, f.p[s - 1], leverage)
        slow, fast = larger(members.slow[s] * per_slow, 1.0), larger(members.fast[s] * per_fast, 1.0)
        slow *= slow
        root = 1.0 / smaller(slow * slow * fma(fast, leverage, fast), 1e100)
        awake = (seeing >= s) & (abs(guess) + leverage < 1e120)
        share = members.share[s] = where(awake, root * root, 0.0)
        members.guess[s] = where(awake, guess, 0.0)
        shares += share
        guesses = fma(share, members.guess[s], guesses)
        leverages = fma(share, where(awake, leverage, 0.0), leverages)
    per_share = 1.0 / lane_sum(shares)
    mean, spread = lane_sum(guesses) * per_share, 0.0
    for s in range(f.n + 1):
        away = members.guess[s] - mean
        spread = fma(members.share[s] * away, away, spread)
    # Measured against the noise level alone, a disagreement would drive that level to zero.
    disagreement = lane_sum(spread) * per_share * smaller(1.0 / out.noise, per_fast)
    out.pred = last + mean
    out.leverage = lane_sum(leverages) * per_share + (min(disagreement, 1e100) if out.rows > 0 else 0.0)


@inline
def score(out: AutoOutput, last: float) -> None:
    """Charge each member its squared error. One that could not predict is charged that of the average."""
    members, step = out.members, out.y - last
    out.scored = min(out.scored + 1, 4 * SLOW_ROWS)
    # At first the memory is a quarter of the rows so far, so that the errors of starting up soon fade.
    slow_rate = 4.0 / (out.scored + 3)
    fast_rate = max(slow_rate, _FAST_RATE)
    usual = out.weight * out.innovation * out.innovation
    most = min(_CLIP * max(usual, _least(out, members.slow)), 1e300)
    for s in range(members.factor.n + 1):
        error = step - members.guess[s]
        cost = smaller(where(members.share[s] > 0, out.weight * error * error, usual), most) + _TINY
        members.slow[s] = fma(slow_rate, cost, (1 - slow_rate) * members.slow[s])
        members.fast[s] = fma(fast_rate, cost, (1 - fast_rate) * members.fast[s])
