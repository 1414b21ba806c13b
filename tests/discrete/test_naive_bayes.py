import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import softmax
from sklearn import datasets
from sklearn.naive_bayes import CategoricalNB, GaussianNB

import peterka
from peterka import Flag, NaiveBayes


def mixed(count=400, seed=0):
    rng = np.random.default_rng(seed)
    y = rng.choice(3, count, p=[0.6, 0.3, 0.1])
    return np.column_stack([rng.normal(y, 1 + y), rng.normal(-y), rng.binomial(3, 0.2 + 0.3 * y)]), y


def trained(X, y, **options):
    model = NaiveBayes(3, 3, levels={"x3": 4}, **options)
    model.run(X, y)
    return model


@pytest.mark.parametrize("load", [datasets.load_iris, datasets.load_wine, datasets.load_breast_cancer])
def test_gaussian_features_agree_with_scikit_learn(load):
    X, y = load(return_X_y=True)
    model = NaiveBayes(y.max() + 1, X.shape[1])
    model.run(X, y)
    assert_allclose(model.predict(X), GaussianNB(var_smoothing=0).fit(X, y).predict_proba(X), atol=1e-10)


def test_categorical_features_agree_with_scikit_learn():
    X, y = datasets.load_digits(return_X_y=True)
    model = NaiveBayes(10, 64, levels=17, prior=0.5)
    model.run(X, y)
    assert_allclose(
        model.predict(X), CategoricalNB(alpha=0.5, min_categories=17).fit(X, y).predict_proba(X), atol=1e-10
    )


def test_mixed_and_weighted_features_agree_with_scikit_learn():
    X, y = mixed()
    weight = np.random.default_rng(1).uniform(0.5, 2, len(y))
    model = NaiveBayes(3, 3, levels={"x3": 4})
    model.run(X, y, weight=weight)
    gaussian, counts = (
        GaussianNB(var_smoothing=0).fit(X[:, :2], y, weight),
        CategoricalNB().fit(X[:, 2:], y, weight),
    )
    logs = gaussian.predict_joint_log_proba(X[:, :2]) + counts.predict_joint_log_proba(X[:, 2:])
    assert_allclose(model.predict(X), softmax(logs - counts.class_log_prior_, axis=1), atol=1e-12)
    assert_allclose(model.describe()["features"]["x2"]["std"] ** 2, gaussian.var_[:, 1])


def test_missing_features_are_skipped():
    X, y = mixed()
    X[::3, 0] = np.nan
    model = trained(X, y)
    assert_allclose(
        model.predict([None, 0.3, None]), GaussianNB().fit(X[:, 1:2], y).predict_proba([[0.3]])[0], rtol=1e-6
    )
    assert_allclose(model.predict({}), np.bincount(y) / len(y))
    assert_allclose(model.describe()["features"]["x1"]["mean"], [np.nanmean(X[y == k, 0]) for k in range(3)])


def test_each_row_is_predicted_before_it_is_learned():
    X, y = mixed(100)
    whole, stepped = (NaiveBayes(3, 3, levels={"x3": 4}, forgetting=0.98) for _ in range(2))
    trace = whole.run(X, y)
    for k in range(len(y)):
        assert_array_equal(stepped.predict(X[k]), trace.pred[k])
        assert_array_equal(stepped.update(X[k], y[k]), trace.pred[k])
    assert_array_equal(stepped.estimate(), whole.estimate())
    assert trace.flags[0] & Flag.WARMUP and not trace.flags[-1]
    assert trace.pred[:6].min() > 1e-4  # a class seen once is not taken to have no spread


def test_units_offsets_and_words_do_not_matter():
    X, y = mixed()
    classes, speeds = ["ok", "worn", "broken"], ["off", "low", "mid", "high"]
    frame = pd.DataFrame(
        {"speed": np.take(speeds, X[:, 2].astype(int)), "a": 1e-30 * X[:, 0], "b": 1e9 + 1e3 * X[:, 1]}
    )
    model = NaiveBayes(classes, ["a", "b", "speed"], levels={"speed": speeds})
    model.run(frame, np.take(classes, y))
    expected = trained(X, y).predict(X)
    assert_allclose(model.predict(frame), expected, atol=1e-8)
    assert_allclose(model.predict(frame.to_dict("records")), expected, atol=1e-8)
    assert_allclose(model.predict(frame.iloc[0]), expected[0], atol=1e-8)
    assert_allclose(model.predict([1e100, -1e100, "off"]).sum(), 1)


def test_a_wild_value_is_not_learned_but_a_new_level_is():
    X, y = mixed()
    model, clean = trained(X, y, forgetting=0.99), trained(X, y, forgetting=0.99)
    model.update([1e9, 0, 0], 0)
    clean.update([None, 0, 0], 0)
    assert model.flags == ["outlier"]
    assert_array_equal(model.predict(X), clean.predict(X))
    X, y = mixed(20_000)
    model.run(X + np.array([1e4, 0, 0]), y)
    assert_allclose(model.describe()["features"]["x1"]["mean"] - 1e4, [0, 1, 2], atol=0.6)


def test_a_rare_class_is_remembered():
    X, y = mixed()
    model = trained(X, y, forgetting=0.99)
    model.run(np.tile(X[y == 0], (500, 1)), np.zeros(500 * (y == 0).sum()))
    assert model.predict([9, -3, 3]).argmax() == 2


def test_a_saved_model_carries_on_bit_for_bit(tmp_path):
    X, y = mixed()
    model = trained(X[:200], y[:200], forgetting=0.99)
    model.save(tmp_path / "state")
    loaded = peterka.load(tmp_path / "state")
    assert_array_equal(loaded.estimate(), model.estimate())
    assert_array_equal(loaded.run(X[200:], y[200:]).pred, model.run(X[200:], y[200:]).pred)


@pytest.mark.parametrize(
    ("x", "y", "message"),
    [
        ([0, 0, 0], 3, "y holds the unknown value 3"),
        ([0, 0, 4], 0, "x3 holds the unknown value 4"),
        ([np.inf, 0, 0], 0, "holds inf"),
        (["hot", 0, 0], 0, "must hold numbers"),
        ([0, 0], 0, "x must have"),
    ],
)
def test_bad_input_is_named_and_changes_nothing(x, y, message):
    model = trained(*mixed())
    before = pickle.dumps(model)
    with pytest.raises(ValueError, match=message):
        model.update(x, y)
    with pytest.raises(ValueError, match=message):
        model.run([[0, 0, 0], x], [0, y])
    assert pickle.dumps(model) == before
