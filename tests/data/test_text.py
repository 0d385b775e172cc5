import numpy as np
import pytest
from scipy import sparse

from gophernet.data import load_problem
from gophernet.data.encode.text.linear_model import Design, Objective, _minimise
from gophernet.experiments.ensemble.folds import Folds
from gophernet.experiments.ensemble.linear import baseline


@pytest.mark.parametrize("classes", [0, 2, 4])
def test_the_linear_model_agrees_with_scikit_learn(classes):
    models = pytest.importorskip("sklearn.linear_model")
    random = np.random.default_rng(0)
    texts, terms = ((random.random(shape) < 0.2).astype(np.float32) / 2 for shape in [(120, 20), (20, 30)])
    design = Design(sparse.csr_array(texts), sparse.csr_array(terms), np.ones((120, 1), np.float32))
    x, y = np.hstack([texts @ terms, design.dense]), random.permutation(120) % (classes or 120)
    counts = 1 + np.arange(120) % 3
    objective = Objective.of(y, classes, counts)
    objective = objective._replace(constant=0 * objective.constant)
    weights = _minimise(design, objective, 2.0, np.zeros((31, len(objective.constant)), np.float32))
    if classes:
        oracle = models.LogisticRegression(C=0.5, fit_intercept=False, tol=1e-8).fit(x, y, counts)
    else:
        oracle = models.Ridge(2.0, fit_intercept=False).fit(x, (y - np.average(y, weights=counts)) / y.std(), counts)
    np.testing.assert_allclose(weights.T, np.atleast_2d(oracle.coef_), atol=0.01)


def problem_of(tmp_path, rows):
    path = tmp_path / "texts.csv"
    path.write_text("body,label\n" + "".join(f"{text},{label}\n" for text, label in rows), encoding="utf-8")
    return load_problem(path, text=["body"], holdout=0.2)


def test_every_one_of_many_classes_reaches_the_ensembles_linear_model(tmp_path):
    noise = np.random.default_rng(0).integers(0, 50, (800, 3))
    rows = [("".join(chr(0x4E00 + k) for k in [*noise[at], 100 + at % 40]), f"c{at % 40}") for at in range(800)]
    problem = problem_of(tmp_path, rows)
    folds = Folds.stratified(problem.x, problem.y, 40, None, 5)
    weight, bias = (each.numpy()[0] for each in baseline(folds, None, problem.encoder.text_scores).parameters())
    assert np.mean((problem.x_test @ weight.T + bias).argmax(axis=1) == problem.y_test) > 0.95
    assert sum("pretrained" in line for line in problem.lines) == 1


def test_word_order_and_the_spelling_of_new_words_count(tmp_path):
    kinds = [("dog bites man", "a"), ("man bites dog", "b"), ("wonderful day", "c")]
    encoder = problem_of(tmp_path, [(f"{kinds[at % 3][0]} n{at}", kinds[at % 3][1]) for at in range(150)]).encoder
    asked = ["dog bites man", "man bites dog", "wonderfully"]
    assert [encoder.encode_cells({"body": text}).ravel()[:3].argmax() for text in asked] == [0, 1, 2]
    assert np.isfinite(encoder.encode_cells({"body": ""})).all()


@pytest.mark.parametrize("cell", ["this is about topic{kind} and n{at}", "shop{kind}"])
def test_sample_weights_decide_between_contradicting_rows(cell):
    pd, estimators = pytest.importorskip("pandas"), pytest.importorskip("gophernet.sklearn")
    kinds, y = np.arange(1200) % 60, np.arange(1200) // 60 % 2
    frame = pd.DataFrame({"it": [cell.format(kind=kind, at=at) for at, kind in enumerate(kinds)]})
    weights = np.where(y == kinds % 2, 9.0, 1.0)
    fitted = estimators.Classifier(members=1, epochs=1).fit(frame, y, sample_weight=weights)
    asked = [cell.format(kind=kind, at="") for kind in range(60)]
    scores = np.array([fitted.encoder_.encode_cells({"it": it}).ravel()[0] for it in asked])
    assert abs(np.corrcoef(scores, kinds[:60] % 2)[0, 1]) > 0.9
