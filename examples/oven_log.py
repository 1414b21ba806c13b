"""Print the log of a simulated oven, for `peterka replay`.

    python examples/oven_log.py > oven.csv
    peterka replay oven.csv --u heater --y temperature --report oven.html

The heater acts after three samples. It loses a third of its power part of the way through, and the
sensor spikes once and drops out for a while.
"""

from datetime import datetime, timedelta

import numpy as np

rng = np.random.default_rng(1)
heater = rng.uniform(20, 80, 100).round().repeat(rng.integers(4, 30, 100))[:1500]
rise = np.zeros(len(heater))
for k in range(3, len(heater)):
    power = 0.06 if k < 800 else 0.04
    rise[k] = 1.5 * rise[k - 1] - 0.54 * rise[k - 2] + power * heater[k - 3] + rng.normal(0, 0.15)
temperature = 20 + rise
temperature[400] += 25
temperature[1100:1110] = np.nan

print("Time,Heater (%),Temperature (°C)")
for k, (u, y) in enumerate(zip(heater, temperature, strict=True)):
    print(f"{datetime(2025, 3, 3, 8) + timedelta(seconds=10 * k)},{u:.0f},{y:.2f}")
