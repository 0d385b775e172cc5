import math

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gophernet as gn
import minigrad as mg

PAIRED = [gn.SquaredError, gn.MSELoss, gn.L1Loss, gn.HuberLoss, gn.BCELoss, gn.BCEWithLogitsLoss]


@pytest.mark.parametrize("kind", PAIRED)
def test_a_column_against_a_vector_is_compared_row_by_row(kind):
    prediction, target = np.array([0.1, 0.5, 0.8]), np.array([0.0, 1.0, 1.0])
    expected = kind()(prediction[:, None], target[:, None]).item()
    assert kind()(prediction[:, None], target).item() == kind()(prediction, target[:, None]).item() == expected


@pytest.mark.parametrize("kind", PAIRED)
@pytest.mark.parametrize("shapes", [((3, 3), (3,)), ((3, 1), (1, 3)), ((3, 2), (3, 1)), ((3, 2), (2,)), ((3,), ())])
def test_nothing_else_is_broadcast(kind, shapes):
    with pytest.raises(ValueError, match="predictions of shape"):
        kind()(np.zeros(shapes[0]), np.zeros(shapes[1]))


def test_squared_error_is_half_the_sum_for_each_sample():
    prediction, target = np.array([[1.0, 2.0], [0.0, 3.0]]), np.zeros((2, 2))
    assert gn.SquaredError()(prediction, target).item() == 3.5
    assert gn.SquaredError()(prediction[0], target[0]).item() == 2.5
    assert gn.SquaredError("none")(prediction, target).tolist() == [2.5, 4.5]


@pytest.mark.parametrize("kind", [*PAIRED, gn.CrossEntropyLoss])
def test_sample_weights_act_like_repeated_rows(kind):
    prediction, target = mg.random.uniform(size=(2, 3, 3)).numpy()
    repeated = kind()(prediction[[0, 0, 2]], target[[0, 0, 2]])
    assert_allclose(kind()(prediction, target, [2, 0, 1]).item(), repeated.item())


@pytest.mark.parametrize("kind", [*PAIRED, gn.CrossEntropyLoss])
def test_a_loss_follows_the_dtype_of_the_prediction(kind):
    assert kind()(np.full((2, 2), 0.5, np.float32), np.eye(2), np.ones(2)).dtype == np.float32


def test_binary_cross_entropy_at_logit_zero():
    value, slope = mg.value_and_grad(lambda x: gn.BCEWithLogitsLoss()(x, 0))(0.0)
    assert (value.item(), slope.item()) == (math.log(2), 0.5)


def test_binary_label_smoothing_moves_targets_toward_a_half():
    smooth = gn.BCEWithLogitsLoss(label_smoothing=0.2)([1.0, -2.0], [1, 0])
    assert_allclose(smooth.item(), gn.BCEWithLogitsLoss()([1.0, -2.0], [0.9, 0.1]).item())


@pytest.mark.parametrize(
    ("loss", "scores", "target", "expected"),
    [
        (gn.CrossEntropyLoss(), [[1e8, 1e8]], [0], math.log(2)),
        (gn.CrossEntropyLoss(), [[0, -np.inf]], [0], 0),
        (gn.CrossEntropyLoss(), [[0, -np.inf]], [[1.0, 0.0]], 0),
        (gn.CrossEntropyLoss(ignore_index=1), [[0, 0]], [1], 0),
        (gn.BCEWithLogitsLoss(), [100, -100], [0, 1], 100),
        (gn.BCELoss(), [0, 1], [0, 1], 0),
        (gn.BCELoss(), [0, 1], [1, 0], math.log(1e30)),
        (gn.HuberLoss(), [1e30], [0], 1e30),
    ],
)
def test_float32_extremes(loss, scores, target, expected):
    value, slope = mg.value_and_grad(lambda x: loss(x, target))(np.array(scores, np.float32))
    assert_allclose(value.item(), expected, rtol=1e-6)
    assert np.isfinite(slope.numpy()).all()


@pytest.mark.parametrize(
    "ending",
    [gn.Softmax(), mg.softmax, gn.Sequential(gn.Softmax(), gn.Flatten()), lambda x: mg.softmax(x).astype(float)],
)
def test_softmax_into_cross_entropy_is_refused(ending):
    with pytest.raises(ValueError, match="Remove the model's last Softmax"):
        gn.CrossEntropyLoss()(ending(gn.Linear(2, 3)(np.ones((1, 2)))), [0])


def test_softmax_is_refused_without_a_graph_too():
    with pytest.raises(ValueError, match="last Softmax"):
        gn.CrossEntropyLoss()(gn.Softmax()(np.ones((1, 2))), [0])


def test_sigmoid_into_a_loss_on_logits_is_refused():
    with pytest.raises(ValueError, match="last Sigmoid"):
        gn.BCEWithLogitsLoss()(gn.Sequential(gn.Linear(2, 1), gn.Sigmoid())(np.ones((1, 2))).reshape(-1), [0])


@pytest.mark.parametrize("label", [-1, 3])
def test_a_label_out_of_range(label):
    with pytest.raises(IndexError, match="from 0 to 2"):
        gn.CrossEntropyLoss()(np.zeros((2, 3)), [0, label])
    with pytest.raises(ValueError, match="from 0 to 2"):
        gn.one_hot([0, label], 3)


def test_the_class_axis_is_found_or_asked_for():
    scores, labels = mg.random.normal(size=(2, 3, 4)).numpy(), np.array([[0, 1, 2], [2, 2, 1]])
    expected = gn.CrossEntropyLoss()(scores.reshape(6, 4), labels.ravel()).item()
    assert_allclose(gn.CrossEntropyLoss()(scores, labels).item(), expected)
    assert_allclose(gn.CrossEntropyLoss()(scores.swapaxes(1, 2), labels).item(), expected)
    assert_allclose(gn.CrossEntropyLoss()(scores.reshape(6, 4), labels.reshape(6, 1)).item(), expected)
    with pytest.raises(ValueError, match="dim=1 or dim=-1"):
        gn.CrossEntropyLoss()(scores[..., :3], labels)


def test_one_hot():
    assert_array_equal(gn.one_hot([2, 0]), np.eye(3, dtype=np.float32)[[2, 0]], strict=True)
    assert gn.one_hot([1.0], 2, off=-1).tolist() == [[-1, 1]]
    with pytest.raises(ValueError, match="whole numbers"):
        gn.one_hot(["cat"])


class Spread(gn.Loss):
    """The first output is a centre and the second its weight."""

    def terms(self, prediction, target):
        self.target_type = target.dtype
        return prediction[:, 1] * (prediction[:, 0] - target) ** 2


@pytest.mark.parametrize(("target", "dtype"), [([0, 1], np.int64), ([0.0, 1.0], np.float32)])
def test_a_loss_of_your_own_may_take_targets_of_another_shape(target, dtype):
    loss, prediction = Spread(), np.array([[1, 2], [3, 4]], np.float32)
    with pytest.raises(ValueError, match="same_shape = False"):
        loss(prediction, target)
    loss.same_shape = False
    assert (loss(prediction, target, [1, 0.5]).item(), loss.target_type) == (5, dtype)
    with pytest.raises(ValueError, match="one target for each row"):
        loss(prediction, target[:1])
