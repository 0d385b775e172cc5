import matplotlib.pyplot as plt
import numpy as np
import pytest
from PIL import Image

import gophernet as gn
import minigrad as mg
from gophernet.plots import plot_history

from .names import AWKWARD, texts


def test_a_history_gives_one_panel_for_each_measure(tmp_path):
    history = gn.History([3, 2, 1], [4, 3, 3], [0.5, 0.6, 0.7], [0.3, 0.2, 0.1], [9] * 3)
    figure = history.plot(tmp_path / "curves.png")
    drawn = {axes.get_title("left"): [line.get_ydata().tolist() for line in axes.lines] for axes in figure.axes}
    assert drawn == {"loss": [[3, 2, 1], [4, 3, 3]], "accuracy": [[0.5, 0.6, 0.7]], "learning rate": [[0.3, 0.2, 0.1]]}
    assert list(figure.axes[0].lines[0].get_xdata()) == [1, 2, 3]
    with Image.open(tmp_path / "curves.png") as image:
        assert image.width > 2 * image.height


@pytest.mark.parametrize(("loss", "scale"), [([1, 0.001], "log"), ([1, 0.5], "linear"), ([1, 0], "linear")])
def test_a_loss_that_falls_far_gets_a_log_scale(loss, scale):
    figure = plot_history({"loss": loss})
    assert figure.axes[0].get_yscale() == scale
    assert not any("$" in text for text in texts(figure._repr_svg_()))


def test_a_constant_rate_gets_no_panel():
    assert len(gn.History([2, 1], rate=[0.1, 0.1]).plot().axes) == 1


def test_names_appear_as_typed():
    assert set(AWKWARD) <= set(texts(plot_history({name: [1, 2] for name in AWKWARD}).svg()))


def test_an_empty_history_is_refused():
    with pytest.raises(ValueError, match="empty"):
        gn.History().plot()


@pytest.fixture(autouse=True)
def without_a_window():
    plt.switch_backend("agg")
    yield
    plt.close("all")


def test_pyplot_shows_a_figure_that_is_not_written(tmp_path):
    history = gn.History([2, 1])
    history.plot(tmp_path / "curves.png")
    assert not plt.get_fignums()
    assert history.plot() is plt.gcf()


def test_curves_on_given_axes():
    history, (figure, axes) = gn.History([2, 1], [3, 2], [0.5, 0.6]), plt.subplots(3)
    assert history.plot(ax=axes[0]) is history.plot(ax=axes[1:]) is figure
    assert [(x.get_title("left"), len(x.lines)) for x in axes] == [("loss", 2), ("loss", 2), ("accuracy", 1)]


@pytest.mark.parametrize(
    ("weight", "ending", "options", "where"),
    [
        ([[0, 0], [1, 0]], gn.Identity(), {}, -0.25),
        ([[1, 0]], gn.Sigmoid(), {}, -0.25),
        ([[1, 0]], gn.Identity(), {}, -0.25),
        ([[1, 0]], gn.Identity(), {"threshold": 0.5}, 0.25),
    ],
)
def test_the_boundary_lies_where_the_answer_changes(weight, ending, options, where):
    layer = gn.Linear(2, len(weight))
    layer.weight.data, layer.bias.data = weight, 0.25 * np.array(weight)[:, 0]
    axes = gn.plot_decision_boundary(gn.Sequential(layer, ending), [[-1, -1], [1, 1]], [-1, 1], **options).axes[0]
    contour, first_class = axes.collections[:2]
    np.testing.assert_allclose(contour.get_paths()[0].vertices[:, 0], where, atol=1e-3)
    assert first_class.get_offsets().tolist() == [[-1, -1]]
    left, right = axes.images[0].get_array()[0, [0, -1]]
    assert left[2] > left[0] and right[0] > right[2]  # blue, then orange


def peaks(figure):
    axes = figure.axes[0]
    steps = [patch.get_data() for patch in axes.patches]
    return {
        label.get_text(): x.edges[x.values.argmax()] for label, x in zip(axes.get_yticklabels(), steps, strict=True)
    }


def test_histograms_by_layer():
    model = gn.Sequential(gn.Linear(1, 1), gn.ReLU(), gn.Linear(1, 1), gn.Sigmoid())
    model.load_state_dict({"0.weight": [[3.0]], "0.bias": [0.0], "2.weight": [[0.01]], "2.bias": [-0.03]})
    assert peaks(gn.plot_activations(model, [[1.0]])) == pytest.approx({"1: ReLU": 3, "3: Sigmoid": 0.5}, abs=0.05)
    assert list(peaks(gn.plot_activations(model, [[1.0]], layers=["2"]))) == ["2: Linear"]
    wanted = {"0.weight": np.log10(0.25 * 0.01), "2.weight": np.log10(0.25 * 3)}
    assert peaks(gn.plot_gradients(model, [[1.0]], [[0.0]])) == pytest.approx(wanted, abs=0.05)
    assert "100% are 0" in gn.plot_gradients(model, [[-1.0]], [[0.0]]).svg()


@pytest.mark.parametrize(
    "plot", [gn.plot_decision_boundary, gn.plot_gradients, lambda m, x, y: gn.plot_activations(m, x)]
)
def test_a_plot_changes_nothing(plot):
    model = gn.Sequential(gn.Linear(2, 9), gn.BatchNorm1d(9), gn.Dropout(), gn.Tanh(), gn.Linear(9, 12))
    x, y = gn.datasets.blobs(classes=12)
    position = mg.random.get_state()
    plot(model, x, y)
    assert model.training and model[0].weight.grad is None and not model[3]._registered_hooks
    assert (mg.random.get_state(), model[1].num_batches_tracked.item()) == (position, 0)


def test_layers_inside_a_loop_are_seen():
    class Repeated(gn.Module):
        def __init__(self):
            self.relu = gn.ReLU()

        def forward(self, x):
            return mg.loop(lambda h, _: (self.relu(h + 1), None), x, length=3)[0]

    (steps,) = gn.plot_activations(Repeated(), np.zeros((1, 1))).axes[0].patches
    assert np.count_nonzero(steps.get_data().values) == 3
    assert gn.summary(Repeated(), np.zeros((1, 1))).rows[1].shapes == [(1, 1)]


class TwoInputs(gn.Module):
    def __init__(self):
        super().__init__()
        self.join = gn.Linear(2, 3)

    def forward(self, left, right):
        return self.join(left - right)


@pytest.mark.parametrize("x", [(np.eye(2), np.ones((2, 2))), {"right": np.eye(2), "left": np.ones((2, 2))}])
def test_several_inputs_are_taken_as_fit_takes_them(x):
    assert gn.summary(TwoInputs(), x).rows[0].shapes == [(2, 3)]
    for figure in gn.plot_activations(TwoInputs(), x), gn.plot_gradients(TwoInputs(), x, [0, 2]):
        assert figure.axes[0].get_yticklabels()[0].get_text().startswith("join")
