"""Is a vibration alarm worth a stop? Learn how faults and alarms go together, then weigh the costs."""

import numpy as np

import peterka

STATES = ["sound", "faulty"]
UTILITY = {  # per shift, by the pump's true state
    "keep running": {"sound": 0, "faulty": -20_000},
    "inspect": {"sound": -800, "faulty": -5_000},
    "replace": {"sound": -3_000, "faulty": -3_000},
}


def maintenance_log(shifts=20_000):
    """Each shift's true state, and whether the two alarms rang."""
    rng = np.random.default_rng(0)
    faulty = rng.random(shifts) < 0.01
    return {
        "pump": np.take(STATES, faulty.astype(int)),
        "vibration": rng.random(shifts) < np.where(faulty, 0.9, 0.04),
        "heat": rng.random(shifts) < np.where(faulty, 0.7, 0.02),
    }


def main():
    log = maintenance_log()

    # How often is the pump faulty? A stream keeps this up to date, shift by shift.
    fault_rate = peterka.Discrete(STATES)
    fault_rate.run(None, log["pump"])
    low, high = fault_rate.interval(0.95)
    print(f"Faulty in {fault_rate.pred[1]:.2%} of shifts (95%: {low[1]:.2%} to {high[1]:.2%})")

    prior = peterka.Table({"pump": STATES}, fault_rate.pred)
    alarms = peterka.Table.from_data(log, given="pump", prior=1)

    actions = []
    for evidence in ({"vibration": False}, {"vibration": True}, {"vibration": True, "heat": True}):
        belief = prior.bayes(alarms, evidence)
        decision = peterka.decide(belief, UTILITY)
        chance, cost = belief.probability(pump="faulty"), -decision.expected[decision.action]
        print(
            f"{evidence}: faulty with probability {chance:.1%}; {decision.action}, expected cost {cost:.0f}"
        )
        actions.append(decision.action)
    return actions


if __name__ == "__main__":
    main()
