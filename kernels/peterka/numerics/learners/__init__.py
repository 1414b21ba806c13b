"""The ways to learn one output from its regressors. Each gives bodies to the verbs in stream/plant.py."""
