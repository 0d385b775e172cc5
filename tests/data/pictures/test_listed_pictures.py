"""Labels for pictures from a table of file names."""

import json
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner
from PIL import Image

from gophernet.cli import main
from gophernet.data import load_problem, load_source

NAMES = [(f"{label}{number}", label) for label in ("cat", "dog") for number in range(10)]


@pytest.fixture(autouse=True)
def pictures(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    random = np.random.default_rng(0)
    for name, label in NAMES:
        image = Image.fromarray(random.integers(256, size=(8, 12, 3), dtype=np.uint8))
        for folder in Path("set/images"), Path("sorted", label):
            folder.mkdir(parents=True, exist_ok=True)
            image.save(folder / f"{name}.png")


def write(row, header="file,kind", names=NAMES, path="set/labels.csv"):
    Path(path).write_text("\n".join([header, *(row.format(*each, at) for at, each in enumerate(names))]))
    return path


def load(path, **options):
    return load_problem(path, pretrained="none", **options)


@pytest.mark.parametrize("row", ["images/{}.png,{}", "images\\{}.png,{}", "{}.png,{}", "{},{}", "images/{},{}"])
@pytest.mark.parametrize("options", [{}, {"target": "kind"}])
def test_a_table_gives_what_a_folder_gives(row, options):
    listed, folder = load(write(row), **options), load("sorted")
    assert listed.labels == folder.labels and listed.image_shape == (3, 8, 12)
    for part in "x", "y", "x_test", "y_test":
        np.testing.assert_array_equal(getattr(listed, part), getattr(folder, part))
    assert load_source(listed.contents.source, encoder=listed.encoder).fingerprint == listed.fingerprint


def test_all_missing_files_are_named_at_once():
    with pytest.raises(FileNotFoundError, match=r"2 pictures that cannot be found: lost\.png, gone\.png.*ignore"):
        load(write("{}.png,{}", names=[("lost", "cat"), *NAMES, ("gone", "dog")]))


def test_a_picture_has_one_class():
    with pytest.raises(ValueError, match=r"cat0\.png is both cat and dog"):
        load(write("{}.png,{}", names=[*NAMES, ("cat0", "dog")]))


def test_a_second_table_can_be_the_test():
    test = write("{},{}", names=NAMES[::-5], path="set/test.csv")
    problem = load(write("{},{}", names=[each for each in NAMES if each not in NAMES[::-5]]), test=test)
    assert len(problem.x) == 16 and sorted(problem.y_test) == [0, 0, 1, 1]
    wanted = problem.encoder.encode_picture("set/images/cat4.png")[0]
    assert any(np.allclose(row, wanted, atol=0.01) for row in problem.x_test[problem.y_test == 0])


def test_other_columns_are_named_and_can_be_used_instead():
    path = write("{0}.png,{2}.5,{1}", "file,weight,kind")
    assert any("Left out weight" in line for line in load(path, target="kind").lines)
    assert load(path, target="kind", ignore=["file"]).encoder.input_names == ["weight"]


def test_a_table_that_was_trained_on_without_its_pictures_stays_a_table():
    path = write("{0}.png,{2}.5,{1}", "file,weight,kind", path="labels.csv")
    problem = load(path, target="kind")
    assert problem.image_shape is None
    Path("set/images").rename("images")
    assert load_source(problem.contents.source, encoder=problem.encoder).fingerprint == problem.fingerprint


def test_describing_an_input_asks_for_the_table():
    path = write("{0}.png,{2}.5,{1}", "file,weight,kind")
    assert load(path, target="kind", numeric=["weight"]).encoder.input_names == ["weight"]
    assert load(path, target="kind", categorical=["kind"]).image_shape == (3, 8, 12)


@pytest.mark.parametrize("options", [{"group": "weight"}, {"latest": "weight"}, {"latest": "row"}])
def test_splits_by_a_column_are_refused(options):
    with pytest.raises(ValueError, match=r"lists pictures, which .* cannot split"):
        load(write("{0}.png,{2}.5,{1}", "file,weight,kind"), target="kind", **options)


def test_evaluate_scores_the_column_that_was_trained_on():
    path = write("{0}.png,{1},cat", "file,kind,label")
    trained = CliRunner().invoke(main, ["train", path, "--target=kind", "--epochs=1"])
    assert "Took the pictures from file, and their classes from kind" in trained.output
    result = CliRunner().invoke(main, ["evaluate", "labels", "--file", path, "--json"])
    assert [sum(row) for row in json.loads(result.stdout)["confusion"]] == [10, 10]
