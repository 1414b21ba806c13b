"""The plant of extended_kalman.toml: x is (level, outlet), and u is (inflow,)."""

import math


def f(x, u):
    level, outlet = x[0], x[1]
    return level + u[0] - outlet * math.sqrt(max(level, 0.0)), outlet


def h(x, u):
    return x[0]
