import pytest
from PIL import Image

import gophernet as gn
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
