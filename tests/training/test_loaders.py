"""Several inputs and outputs, loaders, metrics and schedulers, against the loop that a user would write."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gophernet as gn
import minigrad as mg

RANDOM = np.random.default_rng(0)
A, B = RANDOM.normal(size=(21, 3)), RANDOM.integers(0, 4, 21)
LABELS, AMOUNTS = (A[:, 0] > 0).astype(int), A[:, 1:] + B[:, None]
both_paths = pytest.mark.parametrize("compile", [False, True], ids=["eager", "compiled"])


class Pair(gn.Module):
    def __init__(self, pack=lambda kind, amount: (kind, amount)):
        super().__init__()
        mg.seed(0)
        self.dense, self.table, self.pack = gn.Linear(3, 4, dtype=float), gn.Embedding(4, 4, dtype=float), pack

    def forward(self, a, b):
        h = self.dense(a) + self.table(b)
        return self.pack(h[:, :2], h[:, 2:])


def classifier():
    return Pair(lambda kind, amount: kind * amount)


def by_hand(model, loss, epochs=2):
    optimizer = gn.Adam(model.parameters())
    for rows in [slice(0, 8), slice(8, 16), slice(16, 21)] * epochs:
        optimizer.zero_grad()
        loss(model(A[rows], B[rows]), rows).backward()
        optimizer.step()
    return model.dense.weight.numpy()


def joint(outputs, rows):
    return gn.CrossEntropyLoss()(outputs[0], LABELS[rows]) + gn.MSELoss()(outputs[1], AMOUNTS[rows])


@both_paths
@pytest.mark.parametrize("form", ["tuples", "dicts", "losses", "one function"])
def test_several_inputs_and_outputs(form, compile):
    model, x, y, loss = Pair(), (A, B), (LABELS, AMOUNTS), None
    if form == "dicts":
        model = Pair(lambda kind, amount: {"kind": kind, "amount": amount})
        x, y, loss = {"b": B, "a": A}, {"amount": AMOUNTS, "kind": LABELS}, None
    elif form == "losses":
        loss = gn.CrossEntropyLoss(), gn.MSELoss()
    elif form == "one function":
        loss = lambda out, t: gn.CrossEntropyLoss()(out[0], t[0]) + ((out[1] - t[1]) ** 2).mean()  # noqa: E731
    history = gn.fit(model, x, y, loss=loss, epochs=2, batch_size=8, shuffle=False, validation=(x, y), compile=compile)
    assert history.compiled == compile
    assert_allclose(model.dense.weight.numpy(), by_hand(Pair(), joint), atol=1e-12)
    outputs = gn.predict(model, x, batch_size=4)
    assert type(outputs) is type(y)
    assert_allclose(history.validation_loss[-1], joint(mg.leaves_of(outputs), ...).item())


class Unsized:
    def __iter__(self):
        return (({"a": A[i : i + 8], "b": B[i : i + 8]}, LABELS[i : i + 8]) for i in (0, 8, 16))


def torch_loader():
    torch = pytest.importorskip("torch")
    return torch.utils.data.DataLoader(torch.utils.data.TensorDataset(*map(torch.tensor, (A, B, LABELS))), batch_size=8)


@pytest.mark.parametrize(
    "make",
    [
        lambda: gn.DataLoader(A, B, LABELS, batch_size=8),
        lambda: gn.DataLoader((A, B), LABELS, batch_size=8),
        lambda: list(Unsized()),
        Unsized,
        torch_loader,
    ],
)
def test_any_loader_trains_compiled(make):
    model, seen = classifier(), []
    history = gn.fit(model, make(), epochs=2, validation=make(), callbacks=lambda _: seen.append(model.dense.bias.grad))
    assert history.compiled and all(gradient.numpy().any() for gradient in seen)
    expected = by_hand(classifier(), lambda outputs, rows: gn.CrossEntropyLoss()(outputs, LABELS[rows]))
    assert_allclose(model.dense.weight.numpy(), expected, atol=1e-12)
    outputs = gn.predict(model, (A, B))
    assert_allclose(history.validation_loss[-1], gn.CrossEntropyLoss()(outputs, LABELS).item())
    assert_allclose(history.validation_accuracy[-1], (outputs.argmax(1) == LABELS).mean())
    if not isinstance(make(), list):
        assert_allclose(gn.predict(model, make()), outputs)


def test_a_loader_that_steers_the_model_between_steps_is_heeded():
    class Steering:
        def __iter__(self):
            for model[1].negative_slope in 1.0, 0.0, 0.5:
                yield -np.ones((2, 1)), np.zeros((2, 1))

    model = gn.Sequential(gn.Linear(1, 1, bias=False), gn.LeakyReLU())
    model[0].weight.data = 1
    history = gn.fit(model, Steering(), optimizer=gn.SGD(model.parameters(), 0), epochs=1)
    assert history.compiled and history.loss == [pytest.approx(1.25 / 3)]


@pytest.fixture
def repeaters(monkeypatch):
    made, repeater = [], mg.Repeater
    monkeypatch.setattr(mg, "Repeater", lambda *args: made.append(repeater(*args)) or made[-1])
    return made


def test_batches_of_ever_new_shapes_are_not_each_compiled(repeaters, no_other_threads):
    gn.fit(gn.Linear(3, 2), [(A[:n], AMOUNTS[:n]) for n in range(1, 21)], epochs=2)
    assert repeaters[0].traces == 1


def test_a_loader_gives_every_row_once_in_a_new_order():
    loader = gn.DataLoader(np.arange(10), {"twice": 2 * np.arange(10)}, batch_size=4, shuffle=True)
    first, second = ([(x.tolist(), y["twice"].tolist()) for x, y in loader] for _ in range(2))
    assert [len(x) for x, _ in first] == [4, 4, 2] and len(loader) == 3 and first != second
    assert sorted(n for x, _ in first for n in x) == list(range(10))
    assert all(y == [2 * n for n in x] for x, y in first)
    assert [x.tolist() for x in gn.DataLoader(range(5), batch_size=2, drop_last=True)] == [[0, 1], [2, 3]]


def test_a_tuple_of_rows_is_still_one_array():
    model = gn.Linear(3, 2)
    assert gn.fit(model, tuple(A), tuple(AMOUNTS), epochs=1, compile=False).loss
    assert_array_equal(gn.predict(model, tuple(A)), gn.predict(model, A))


@pytest.mark.parametrize("data", [((A, B), LABELS), (gn.DataLoader(A, B, LABELS, batch_size=8),)])
def test_metrics_see_all_rows_at_once(data):
    def spread(outputs, targets):
        return np.ptp(outputs[targets == 1])

    model = classifier()
    history = gn.fit(model, *data, epochs=3, metrics=["accuracy", spread], validation=((A[:9], B[:9]), LABELS[:9]))
    outputs = gn.predict(model, (A, B))
    assert {name: values[-1] for name, values in history.metrics.items()} == pytest.approx(
        {
            "accuracy": (outputs.argmax(1) == LABELS).mean(),
            "spread": spread(outputs, LABELS),
            "validation_spread": spread(outputs[:9], LABELS[:9]),
        }
    )
    assert len(history.to_dict()["spread"]) == 3


@both_paths
def test_groups_keep_their_own_rates_under_a_plateau_and_a_checkpoint(compile, tmp_path):
    def run(epochs, **options):
        model = classifier()
        groups = [{"params": model.dense.parameters()}, {"params": model.table.parameters(), "lr": 0.0}]
        optimizer = gn.SGD(groups, 0.1)
        options |= {"schedule": gn.ReduceLROnPlateau(optimizer, factor=0.5, patience=1, threshold=0.9)}
        options |= {"metrics": "accuracy", "compile": compile}
        return model, gn.fit(model, gn.DataLoader(A, B, LABELS), optimizer=optimizer, epochs=epochs, **options)

    model, history = run(6)
    assert (history.rate, history.compiled) == ([0.1, 0.1, 0.1, 0.05, 0.05, 0.025], compile)
    assert_array_equal(model.table.weight.numpy(), classifier().table.weight.numpy())
    run(4, checkpoint=tmp_path / "run")
    resumed = run(6, checkpoint=tmp_path / "run", resume=True)[1]
    assert (resumed.loss, resumed.rate, resumed.metrics) == (history.loss, history.rate, history.metrics)


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        ((A,), {}, "needs targets"),
        ((iter(Unsized()),), {}, "empty after one epoch"),
        (([],), {}, "no batches"),
        (([A],), {}, r"must be \(inputs, targets\)"),
        ((Unsized(), LABELS), {}, "Leave out y"),
        ((Unsized(),), {"batch_size": 4}, "chooses its own batches"),
        ((Unsized(),), {"schedule": "cosine"}, "__len__"),
        (((A, B[1:]), LABELS), {}, "same number of rows"),
        (((A, B), (LABELS, AMOUNTS)), {}, "outputs one tensor"),
        (((A, B), LABELS), {"metrics": ["f1"]}, "functions of"),
        (((A, B), AMOUNTS), {"metrics": "accuracy"}, "no accuracy"),
        (([((A * np.nan, B), LABELS)],), {}, "Row 0 of the training x in the latest batch"),
        (((A, B), LABELS), {"schedule": gn.StepLR(gn.SGD(Pair().parameters()), 1)}, "another optimizer"),
    ],
)
def test_mistakes_are_named(data, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        gn.fit(classifier(), *data, compile=False, **options)


def test_predict_does_not_guess_whether_a_batch_ends_in_targets():
    class Masked(gn.Module):
        def forward(self, x, mask=None):
            return x if mask is None else x * mask

    with pytest.raises(ValueError, match="an input or the targets"):
        gn.predict(Masked(), gn.DataLoader(A, A))
    assert_array_equal(gn.predict(Masked(), gn.DataLoader((A,), A)), A)


@pytest.mark.parametrize(("epochs", "programs"), [(10, 1), (11, 2)])
def test_a_short_last_batch_is_compiled_only_for_a_longer_run(epochs, programs, repeaters, no_other_threads):
    gn.fit(gn.Linear(3, 2), A, AMOUNTS, epochs=epochs, batch_size=8)
    assert repeaters[0].traces == programs


@pytest.mark.parametrize("loss", [gn.MSELoss(reduction="sum"), lambda outputs, t: ((outputs - t) ** 2).sum()])
def test_a_summed_loss_is_validated_on_the_scale_of_training(loss):
    model = gn.Linear(3, 2)
    options = {"optimizer": gn.SGD(model.parameters(), 0), "batch_size": 8, "shuffle": False, "compile": False}
    history = gn.fit(model, A, AMOUNTS, loss=loss, validation=(A, AMOUNTS), epochs=1, **options)
    assert_allclose(history.validation_loss, history.loss, rtol=1e-6)


@pytest.mark.parametrize("rows", [12, 13])
def test_predict_joins_each_output_along_its_own_rows(rows):
    layer, x = gn.GRU(3, 4, batch_first=True, dtype=float), RANDOM.normal(size=(rows, 5, 3))
    for joined, whole in zip(gn.predict(layer, x, batch_size=6), layer(x), strict=True):
        assert_allclose(joined, whole.numpy())
    with pytest.raises(ValueError, match="how to join"):
        gn.predict(gn.Sequential(mg.mean), x, batch_size=6)


def test_predict_refuses_to_swallow_a_gradient():
    with pytest.raises(TypeError, match=r"model\(x\)"):
        mg.grad(lambda x: gn.predict(gn.Linear(3, 2), x).sum())(A)
    assert_array_equal(gn.predict(gn.Identity(), mg.Tensor(A, requires_grad=True) * 1), A)


def test_a_loader_has_rows_and_takes_its_settings_by_name():
    rows = gn.DataLoader(A, B).dataset
    assert (len(rows), rows[3][1].item()) == (21, B[3])
    with pytest.raises(TypeError, match="by name"):
        gn.DataLoader(list(zip(A, B, strict=True)), 8)
