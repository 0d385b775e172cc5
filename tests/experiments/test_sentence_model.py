"""A sentence model in a run on text: training with it, and keeping it in the run's file."""

import csv
import json
import pickle
import shutil
from dataclasses import replace
from itertools import count
from types import SimpleNamespace

import numpy as np
import pytest
from tokenizers import Tokenizer, models, pre_tokenizers

import gophernet as gn
import minigrad as mg
from gophernet import storage
from gophernet.data import Encoder, load_problem
from gophernet.data.encode.text.embedding import Embedder
from gophernet.experiments.learning import train_run
from gophernet.experiments.recipes import PRESETS
from gophernet.experiments.runs import Run
from gophernet.experiments.runs.parts import load_embedder, rebuild
from gophernet.models.bert import Bert
from gophernet.models.resnet import ResNet

WORDS = {"pets": ["cat", "dog", "fish", "bird"], "food": ["rice", "soup", "bread", "pie"]}
COMMON = ["the", "a", "my", "good", "old", "new", "is", "here"]


def write_model(folder):
    vocabulary = {word: at for at, word in enumerate(["[PAD]", "[UNK]", *COMMON, *WORDS["pets"], *WORDS["food"]])}
    tokenizer = Tokenizer(models.WordLevel(vocabulary, "[UNK]"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.save(str(folder / "tokenizer.json"))
    config = {"model_type": "bert", "vocab_size": len(vocabulary), "max_position_embeddings": 12, "type_vocab_size": 1}
    config |= {"hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 2, "num_hidden_layers": 1}
    config |= {"hidden_dropout_prob": 0.1, "attention_probs_dropout_prob": 0.1}
    (folder / "config.json").write_text(json.dumps(config))
    mg.seed(0)
    model = Bert(Bert.read_config(lambda name: (folder / name).read_text() if (folder / name).exists() else None))
    gn.save(model.state_dict(), folder / "model.safetensors")
    return folder


def write_notes(path):
    rng = np.random.default_rng(0)
    with path.open("w", newline="") as file:
        rows = [
            [*(" ".join([*rng.choice(COMMON, 4), rng.choice(WORDS[topic])]) for _ in range(2)), topic]
            for topic in [*WORDS] * 40
        ]
        csv.writer(file).writerows([["title", "note", "topic"], *rows])
    return path


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return write_model(tmp_path_factory.mktemp("model"))


@pytest.fixture(scope="module")
def notes(tmp_path_factory):
    return write_notes(tmp_path_factory.mktemp("data") / "notes.csv")


def problem_of(notes, model, loader=load_embedder, **options):
    return load_problem(notes, text=["title", "note"], pretrained=str(model), load_embedder=loader, **options)


@pytest.fixture(scope="module")
def trained(notes, model, tmp_path_factory):
    folder = shutil.copytree(model, tmp_path_factory.mktemp("work") / "model")
    problem = problem_of(notes, folder)
    run = train_run(replace(PRESETS["default"], epochs=2), problem, folder.parent / "out")
    shutil.rmtree(folder)
    return problem, shutil.copy(run.path, folder.parent / "copy.safetensors")


def test_the_stored_model_gives_the_published_models_vectors(model):
    texts = ["the cat is here", "soup", "the cat is here"]
    np.testing.assert_allclose(load_embedder(model)(texts), gn.pretrained(model).encode(texts), atol=1e-5)


def test_a_copied_run_needs_no_other_file(trained, notes):
    problem, path = trained
    np.testing.assert_allclose(
        Run.read(path).encoder.encode_file(notes).x[problem.test_rows], problem.x_test, atol=1e-4
    )


def test_the_model_changes_the_inputs(trained, notes):
    assert not np.array_equal(load_problem(notes, text=["title", "note"]).x_test, trained[0].x_test)


def test_two_columns_share_one_copy_of_the_model_outside_the_header(trained):
    arrays = storage.read_attached(trained[1], "")
    assert sum(b"[UNK]" in values.tobytes() for values in arrays.values()) == 1
    assert "[UNK]" not in json.dumps(gn.read_metadata(trained[1]))


def test_listing_reads_no_arrays(trained, monkeypatch):
    monkeypatch.delattr(storage, "read_file")
    run = Run.read(trained[1])
    assert run.is_rival_of(run) and "notes" in run.summary


def test_a_row_does_not_depend_on_the_others(trained, notes, tmp_path):
    lines = notes.read_text().splitlines()
    (tmp_path / "two.csv").write_text("\n".join([*lines[:2], "cat " * 40 + ",,pets"]))
    among_all, beside_one = (Run.read(trained[1]).encoder.encode_file(path).x for path in (notes, tmp_path / "two.csv"))
    np.testing.assert_allclose(among_all[0], beside_one[0], atol=1e-4)


def test_an_encoder_survives_pickle_and_json(trained, notes):
    encoder = trained[0].encoder
    as_json = json.loads(json.dumps(encoder.to_dict()))
    for copy in pickle.loads(pickle.dumps(encoder)), Encoder.from_dict(as_json, build=rebuild):
        assert copy == encoder
        np.testing.assert_allclose(copy.encode_file(notes).x, encoder.encode_file(notes).x, atol=1e-4)


def test_each_text_is_embedded_once_for_all_folds(notes, model, monkeypatch):
    asked, encode = [], Bert.encode
    monkeypatch.setattr(Bert, "encode", lambda self, texts: asked.extend(texts) or encode(self, texts))
    assert len(list(problem_of(notes, model, folds=2).folds())) == 2
    assert len(asked) == len(set(asked)) > 100


def test_many_texts_keep_their_order_and_show_progress(monkeypatch, capsys):
    monkeypatch.setattr("gophernet.wording.time", SimpleNamespace(monotonic=count(step=0.01).__next__))
    embed = Embedder("numbers", {}, lambda _: lambda texts: np.array(texts, float)[:, None])
    numbers = np.random.default_rng(0).permutation(5000)
    np.testing.assert_array_equal(embed([*map(str, numbers)])[:, 0], numbers)
    assert " of 5,000" in capsys.readouterr().err


def test_a_missing_array_is_reported_as_damage(trained):
    with pytest.raises(ValueError, match=r"damaged.*missing"):
        Encoder.from_dict(gn.read_metadata(trained[1])["encoder"])


def test_a_table_without_text_is_refused_before_any_download(tmp_path):
    (tmp_path / "t.csv").write_text("a,b\n" + "".join(f"{at % 7},{'xy'[at % 2]}\n" for at in range(30)))
    with pytest.raises(ValueError, match="no column of text"):
        load_problem(tmp_path / "t.csv", target="b", pretrained="any/name", load_embedder=pytest.fail)


def test_a_picture_model_is_refused(notes, monkeypatch):
    monkeypatch.setattr("gophernet.models.pretrained", lambda name: ResNet.__new__(ResNet))
    with pytest.raises(ValueError, match=r"ResNet.*Choose a sentence model"):
        problem_of(notes, "pictures")
