"""Files that `samples.py` once wrote must open, and mean the same, in every release."""

import csv
import shutil
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

import gophernet as gn
from gophernet.cli import main
from gophernet.experiments.evaluation import score
from gophernet.experiments.runs import list_runs
from gophernet.experiments.sweep.journal import load_sweep

from . import samples


@pytest.fixture(autouse=True)
def in_a_copy(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(Path(__file__).with_name("v1"), tmp_path / "v1"))


@pytest.mark.parametrize(("name", "x"), [("images", samples.ROWS), ("text", samples.TOKENS)])
def test_a_model_gives_the_outputs_that_it_gave(name, x):
    outputs = gn.read_metadata(f"{name}.safetensors")["outputs"]
    np.testing.assert_allclose(gn.predict(gn.load(f"{name}.safetensors"), x), outputs, atol=1e-5)


def test_a_model_keeps_the_settings_that_only_training_uses():
    model = gn.load("images.safetensors")
    assert (model[9].p, model[3].momentum, model[3].num_batches_tracked.item()) == (0.25, 0.1, 1)


def test_a_checkpoint_resumes_as_its_run_went_on():
    trained = []
    history = samples.fit_for_checkpoint(
        checkpoint="checkpoint.safetensors", resume=True, callbacks=lambda history: trained.append(history.epochs)
    )
    assert trained == [3, 4]
    assert history.loss == pytest.approx([2.625795, 2.657967, 1.651420, 0.660113], rel=1e-4)


def test_runs_answer_queries():
    kinds, weights = list_runs("out")
    assert (kinds.name, kinds.labels, kinds.network, kinds.recipe.rate) == ("fruit", ["apple", "pear"], "4-4-2", 0.05)
    assert (len(kinds.history["loss"]), len(weights.history["loss"])) == (40, 200)

    def answer(run, query):
        return run.answers(run.encoder.encode_query(query))[0]["prediction"]

    assert [answer(kinds, "110,red"), answer(kinds, "colour=red,grams=220")] == ["pear", "apple"]
    assert 100 < answer(weights, "red,pear") < 160 < answer(weights, "red,apple") < 240


def test_runs_find_their_data_and_repeat_their_scores():
    runs = list_runs("out")
    assert [set(run.scores) for run in runs] == [{"accuracy"}, {"rmse", "r2"}]
    for run in runs:
        x, y, _ = run.test_rows()
        assert score(run.outputs_for(x), y, run.encoder) == pytest.approx(run.scores, rel=1e-4)


def test_the_log_takes_a_new_row_and_keeps_its_own():
    def rows():
        return list(csv.DictReader(Path("out/analysis.csv").read_text("utf-8").splitlines()))

    before = rows()
    assert [row["Run"] for row in before] == [run.id for run in list_runs("out")]
    result = CliRunner().invoke(main, ["train", "fruit.csv", "--target=kind", "--hidden=3", "--epochs=1"])
    assert result.exit_code == 0, result.output
    *kept, added = rows()
    assert [{name: row[name] for name in before[0]} for row in kept] == before
    assert (added["Name"], added["Hiddens"], added["Target Labels"]) == ("fruit", "3", "apple, pear")


def test_a_sweep_keeps_its_trials():
    sweep = load_sweep(list_runs("out")[0])
    assert (sweep.plan.metric, sweep.plan.varied, sweep.plan.seeds) == ("accuracy", ["hidden"], 2)
    assert [(standing.settings, standing.scores) for standing in sweep.ranking()] == [
        ({"hidden": 4}, [100, 100]),
        ({"hidden": 2}, [100, 40]),
    ]


def test_a_run_goes_on_reading_cells_as_it_was_trained():
    """Release 0.1.0 trained on a table that is now read otherwise in nearly every column, and wrote its answers."""
    folder = Path(__file__).with_name("v1_spellings")
    [run] = list_runs(folder / "out")
    expected = list(csv.reader((folder / "answers.csv").read_text("utf-8").splitlines()))[1:]
    answers = run.answers(run.encoder.encode_file(folder / "odd.csv").x)
    shares = [[*answer["probabilities"].values()] for answer in answers]
    np.testing.assert_allclose(shares, np.array(expected)[:, 2:].astype(float), atol=2e-6)
    x, y, _ = run.test_rows()
    assert score(run.outputs_for(x), y, run.encoder) == run.scores
