import pickle

import numpy as np
import pytest
from click.testing import CliRunner

import gophernet as gn
from gophernet.cli import main
from gophernet.experiments.runs import find_run

pd = pytest.importorskip("pandas")
pytest.importorskip("sklearn")

from sklearn.datasets import load_iris  # noqa: E402
from sklearn.model_selection import GridSearchCV, cross_val_score  # noqa: E402
from sklearn.pipeline import make_pipeline  # noqa: E402
from sklearn.preprocessing import PolynomialFeatures  # noqa: E402
from sklearn.utils.estimator_checks import parametrize_with_checks  # noqa: E402

from gophernet.sklearn import Classifier, Regressor  # noqa: E402

EXPECTED_FAILURES = {
    "check_sample_weight_equivalence_on_dense_data": "It asks for 1e-7, which float32 training meets only by luck.",
}
QUICK = {"epochs": 10, "hidden": 8, "rate": 0.05}


@parametrize_with_checks(
    [Classifier(**QUICK), Regressor(**QUICK)], expected_failed_checks=lambda estimator: EXPECTED_FAILURES
)
def test_scikit_learn_s_own_checks(estimator, check):
    check(estimator)


def rows_and_numbers(rows=200):
    x = np.random.default_rng(0).normal(size=(rows, 2)) * [1, 1000] + [5, 1e6]
    return x, 3e4 * x[:, 0] - 20 * x[:, 1]


@pytest.mark.parametrize("kind", [Classifier, Regressor])
def test_in_a_whole_batch_a_weight_is_a_number_of_copies(kind):
    x, y = rows_and_numbers(20)
    y = y > np.median(y) if kind is Classifier else y / y.std()
    weights = np.arange(20) % 4
    weighted = kind(**QUICK).fit(x, y, weights)
    repeated = kind(**QUICK).fit(x.repeat(weights, 0), y.repeat(weights))
    method = "predict_proba" if kind is Classifier else "predict"
    found, wanted, unweighted = (getattr(model, method)(x) for model in (weighted, repeated, kind(**QUICK).fit(x, y)))
    np.testing.assert_allclose(found, wanted, atol=1e-4)
    assert abs(found - unweighted).max() > 0.01


def test_the_command_line_trains_the_same_weights(tmp_path):
    arguments = ["train", "digits", "--preset=table", "--hidden=12", "--epochs=2", "--seed=3", f"--out={tmp_path}"]
    assert CliRunner().invoke(main, arguments).exit_code == 0
    x, y, _, _ = gn.datasets.load("digits")
    estimator = Classifier(hidden=12, epochs=2, random_state=3, scale=False).fit(x, y)
    assert estimator.history_.compiled
    for name, weights in find_run("digits", tmp_path).model.state_dict().items():
        np.testing.assert_array_equal(estimator.model_.state_dict()[name].numpy(), weights.numpy())


def test_grid_search_over_a_pipeline_of_data_frames():
    iris = load_iris(as_frame=True)
    species = pd.Series(iris.target_names[iris.target], dtype="category")
    pipeline = make_pipeline(PolynomialFeatures().set_output(transform="pandas"), Classifier(**QUICK))
    search = GridSearchCV(pipeline, {"classifier__rate": np.array([1e-9, 0.05])}, cv=3).fit(iris.data, species)
    assert search.best_params_ == {"classifier__rate": 0.05} and search.best_score_ > 0.85
    assert pickle.loads(pickle.dumps(search)).predict(iris.data[:1]).tolist() == ["setosa"]


def test_columns_in_another_order_are_refused():
    x, y = rows_and_numbers()
    frame = pd.DataFrame(x, columns=["a", "b"])
    with pytest.raises(ValueError, match="same order"):
        Regressor(**QUICK).fit(frame, y).predict(frame[["b", "a"]])


def test_unscaled_columns_and_targets_need_no_preparation():
    assert cross_val_score(Regressor(**QUICK), *rows_and_numbers(), cv=2).min() > 0.95


def test_convolutions_on_raw_pixels():
    x, y, x_test, y_test = gn.datasets.load("digits")
    estimator = Classifier("cnn", image_shape=(1, 8, 8), channels=4, hidden=32, epochs=3, rate=0.02, augment=0)
    assert estimator.fit(x * 16, y).score(x_test * 16, y_test) > 0.85


def test_no_seed_gives_a_new_network_each_time():
    x, y = rows_and_numbers()
    first, second = (Regressor(**QUICK, random_state=None).fit(x, y).predict(x) for _ in range(2))
    assert not np.allclose(first, second, rtol=1e-9)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"batch_size": 0}, "^`batch_size` must be a whole number"),
        ({"preset": "big"}, "^`preset` must be one of"),
        ({"preset": "cnn"}, "need image_shape"),
        ({"image_shape": (1, 2, 2)}, "with product 2"),
        ({"loss": "cross-entropy"}, "the loss is squared"),
        ({"optimizer": "sgd", "rate": 1000}, "diverged"),
    ],
)
def test_bad_settings_are_named_as_python_spells_them(settings, message):
    with pytest.raises(ValueError, match=message):
        Regressor(**QUICK | settings).fit(*rows_and_numbers())


def test_a_negative_weight_is_refused():
    with pytest.raises(ValueError, match="0 or more"):
        Regressor(**QUICK).fit(*rows_and_numbers(3), sample_weight=[1, -1, 1])
