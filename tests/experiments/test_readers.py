"""Each reader gives a result or a ValueError, whatever it is fed."""

import copy
import json
import struct
from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import gophernet as gn
from gophernet.cli.browsing import as_record
from gophernet.data import load_problem
from gophernet.experiments.learning import train_run
from gophernet.experiments.recipes import Recipe
from gophernet.experiments.runs import Run
from gophernet.experiments.runs.run_log import GO_COLUMNS, Sheet
from gophernet.experiments.sweep.journal import Sweep, plan_sweep
from gophernet.interop.go import import_folder, read_matrix
from gophernet.wording import as_text
from tests.cli.test_import import ROW, W, write_matrix
from tests.fuzzing import accepts_some

JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=8),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=5), inner, max_size=3),
    max_leaves=4,
)
FISHING = load_problem("fishing", labels=["yes", "no"], holdout=0.3)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("readers")


@pytest.fixture(scope="module")
def run(folder):
    return train_run(Recipe(epochs=1), FISHING, folder / "out")


@pytest.fixture(scope="module")
def plan(folder):
    return json.loads(plan_sweep(FISHING, {"hidden": [2, 3]}, folder).path.read_text())


def places(tree):
    for key, value in tree.items() if isinstance(tree, dict) else enumerate(tree):
        yield tree, key
        if isinstance(value, dict | list):
            yield from places(value)


def each_change(tree, value):
    """The tree with each of its parts in turn replaced by `value`."""
    for position in range(len(list(places(tree)))):
        changed = copy.deepcopy(tree)
        parent, key = list(places(changed))[position]
        parent[key] = value
        yield changed


@accepts_some
@given(value=JSON)
def test_run_records(accepted, run, value):
    metadata = gn.read_metadata(run.path)
    for record in each_change(metadata["run"], value):
        with pytest.MonkeyPatch.context() as patch, suppress(ValueError):
            patch.setattr("gophernet.storage.read_metadata", lambda _, record=record: metadata | {"run": record})
            opened = Run.read(run.path)
            assert opened.id in opened.summary
            json.dumps(as_record(opened), allow_nan=False)
            accepted.append(True)


@accepts_some
@given(value=JSON, line=JSON | st.lists(JSON, min_size=3, max_size=3), garbage=st.binary())
def test_sweep_journals(accepted, folder, plan, value, line, garbage):
    path = folder / "journal.jsonl"
    for changed in each_change({**plan, "base": {"rate": 0.1}}, value):
        path.write_bytes(f"{json.dumps(changed)}\n[0, 50.0, 1.0]\n{json.dumps(line)}\n".encode() + garbage)
        with suppress(ValueError):
            sweep = Sweep.read(path)
            assert len(sweep.ranking()) <= len(sweep.recipes)
            accepted.append(True)


def test_a_newer_journal_is_refused(folder, plan):
    (path := folder / "newer.jsonl").write_text(json.dumps(plan | {"format": 3}))
    with pytest.raises(ValueError, match="Upgrade"):
        Sweep.read(path)


@given(rows=st.integers(1, 4), columns=st.integers(1, 4), marked=st.booleans(), cut=st.integers(1, 23))
def test_matrices_in_both_layouts(folder, rows, columns, marked, cut):
    matrix, path = np.arange(rows * columns).reshape(rows, columns) / 4, folder / "matrix"
    write_matrix(path, matrix, marked)
    assert np.array_equal(read_matrix(path), matrix)
    path.write_bytes(path.read_bytes()[:-cut])
    with pytest.raises(ValueError, match="not a whole"):
        read_matrix(path)


@given(
    sizes=st.tuples(*[st.integers(-(2**63), 2**63 - 1) | st.integers(-2, 2)] * 2), body=st.integers(0, 32).map(bytes)
)
def test_matrices_that_claim_any_size(folder, sizes, body):
    (path := folder / "matrix").write_bytes(struct.pack("<qq", *sizes) + body)
    if min(sizes) > 0 and 8 * sizes[0] * sizes[1] == len(body):
        assert read_matrix(path).shape == sizes
    else:
        with pytest.raises(ValueError, match="not a whole"):
            read_matrix(path)


@accepts_some
@given(content=st.binary(), after_header=st.booleans())
def test_logs_of_any_bytes(accepted, folder, content, after_header):
    (path := folder / "log.csv").write_bytes(b"Name,Activator\n" * after_header + content)
    with suppress(ValueError):
        sheet = Sheet.read(path)
        count = len(list(sheet.records()))
        sheet.add([{"Name": "x", "Activator": "tanh"}])
        assert len(list(sheet.records())) == count + 1
        accepted.append(True)


@given(names=st.lists(st.text(st.characters(categories=["L", "N", "P", "S"]), min_size=1), min_size=1, max_size=3))
def test_the_log_reads_back_any_name(folder, names):
    (path := folder / "own.csv").unlink(missing_ok=True)
    for name in names:
        sheet = Sheet.read(path)
        sheet.add([dict.fromkeys(GO_COLUMNS, "1") | {"Name": name}])
        sheet.write(path)
    assert [row[0] for row in Sheet.read(path).rows] == [as_text(name) for name in names]


@pytest.mark.filterwarnings("ignore:Skipped")
@accepts_some
@settings(max_examples=100)
@given(column=st.integers(0, 12), cell=st.text(max_size=6) | (st.floats() | st.integers() | st.integers(1, 9)).map(str))
def test_go_logs_with_any_cell(accepted, folder, column, cell):
    (go := folder / "go").mkdir(exist_ok=True)
    for layer, matrix in enumerate(W):
        write_matrix(go / f"pets-1700000000-{layer}.wgt", matrix)
    cells = ROW.split(",")
    cells[column] = cell
    (go / "analysis.csv").write_text(f"{','.join(GO_COLUMNS)}\n{','.join(cells)}\n", encoding="utf-8")
    with suppress(ValueError):
        assert [run.outputs for run in import_folder(go, folder / "imported")] == [2]
        accepted.append(True)
