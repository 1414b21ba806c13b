"""All that surrounds a learner: lags, missing values, faults, the noise level and changes."""
