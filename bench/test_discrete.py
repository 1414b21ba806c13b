"""Discrete and NaiveBayes, beside ARX, river and scikit-learn."""

import numpy as np
from river import naive_bayes
from sklearn.naive_bayes import CategoricalNB, GaussianNB

import peterka

rng = np.random.default_rng(0)
U, Y = rng.integers(0, 2, (2, 200_000))
X = rng.normal(Y[:, None], 1, (len(Y), 8))


def stepping(step, *columns):
    rows = list(zip(*(column.tolist() for column in columns), strict=True))

    def work():
        for first, second in rows:
            step(first, second)

    return work, len(rows)


def test_discrete_step(race):
    u, y = 2.0 * U[:20_000] - 1, rng.normal(0, 0.1, 20_000)
    for k in range(1, len(y)):
        y[k] += 0.8 * y[k - 1] + 0.5 * u[k - 1]
    ours = stepping(peterka.Discrete(na=2, nb=2, forgetting=0.999).step, U[:20_000], Y[:20_000])
    race("Discrete.step, na = nb = 2", ours, {"ARX.step": stepping(peterka.ARX().step, u, y)}, 31, within=1)


def test_discrete_run(race):
    def batch():
        contexts = (2 * Y[:-1] + U[:-1])[:, None]
        CategoricalNB().fit(contexts, Y[1:]).predict_proba(contexts)

    ours = lambda: peterka.Discrete(na=1, nb=1).run(U, Y), len(Y)
    race("Discrete.run, na = nb = 1", ours, {"scikit-learn, fit and predict": (batch, len(Y))}, faster=1)


def test_discrete_forecast(race):
    """Its intervals take a thousand draws of the table's 32 cells; the peer only makes those."""
    model, plan = peterka.Discrete(na=2, nb=2), U[:10]
    model.run(U[:2000], Y[:2000])
    draws = lambda: rng.standard_gamma(model.counts + 1, (1000, 16, 2)), 1
    race(
        "Discrete.forecast, 10 steps",
        (lambda: model.forecast(plan), 1),
        {"numpy's draws": draws},
        101,
        within=1,
    )


def test_naive_bayes_update(race):
    peer, rows = naive_bayes.GaussianNB(), [dict(enumerate(x)) for x in X[:1000].tolist()]

    def online():
        for x, y in zip(rows, Y[:1000].tolist(), strict=True):
            peer.predict_proba_one(x)
            peer.learn_one(x, y)

    ours = stepping(peterka.NaiveBayes(2, 8).update, X[:5000], Y[:5000])
    race("NaiveBayes.update, 8 features", ours, {"river": (online, len(rows))}, faster=5)


def test_naive_bayes_run(race):
    ours = lambda: peterka.NaiveBayes(2, 8).run(X, Y), len(Y)
    batch = lambda: GaussianNB().fit(X, Y).predict_proba(X), len(Y)
    race("NaiveBayes.run, 8 features", ours, {"scikit-learn, fit and predict": batch}, faster=1)
