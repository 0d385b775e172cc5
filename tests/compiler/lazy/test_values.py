"""Lazy evaluation gives a tensor one value, holds little memory, and hides neither a NaN nor a failed compile."""

import gc
import logging
import tracemalloc
import weakref
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext

import numpy as np
import pytest

import gophernet as gn
import minigrad as mg
from minigrad.compiler import costs
from minigrad.compiler.lazy import evaluator
from minigrad.compiler.lazy.pending import Pending
from minigrad.compiler.runtime.binding import Resident

from ...engine.checks import assert_same, normal
from .forcing import forced

X = normal(64, 48, dtype=np.float32)


class Loop:
    def __init__(self, width=40):
        mg.seed(0)
        self.model = gn.Sequential(gn.Linear(48, width), gn.Tanh(), gn.Linear(width, 10))
        self.optimizer, self.weight = gn.SGD(self.model.parameters(), lr=0.01), self.model[0].weight

    def finish(self, loss):
        self.optimizer.zero_grad()
        loss.backward()
        self.optimizer.step()

    def train(self, steps, x=X):
        for _ in range(steps):
            self.finish(mg.mean_square(self.model(x)))
        return self


@pytest.fixture(params=["here", "in another thread"])
def read(request):
    with ThreadPoolExecutor(1) as pool:
        yield mg.Tensor.numpy if request.param == "here" else lambda x: pool.submit(x.numpy).result()


@pytest.fixture
def only_steps_compile(monkeypatch):
    """So NumPy computes a read in mid-step, and machine code computes the step: their last digits differ."""
    compile = evaluator.LazyEvaluator._compile

    def compile_steps(self, estimate, graph, roles):
        if any(x.replaces for x in graph.outputs):
            compile(self, estimate, graph, roles)

    monkeypatch.setattr(evaluator.LazyEvaluator, "_compile", compile_steps)
    with forced() as threads:
        yield
        assert any(estimate.program for estimate in threads.evaluator.estimates.values())


def test_a_value_that_was_read_keeps_its_bits(only_steps_compile, read):
    loop = Loop().train(1)
    for _ in range(3):
        scores = loop.model(X)
        seen = read(scores).copy()
        best = scores >= seen.max(1, keepdims=True)
        loop.finish(mg.mean_square(scores))
        assert best.sum(1).tolist() == [1] * 64 and np.array_equal(scores.numpy(), seen)


def test_so_does_the_tensor_that_it_was_computed_from(only_steps_compile, read):
    loop = Loop().train(1)
    for _ in range(3):
        scores = loop.model(X)
        best = scores == read(scores.max(1, keepdims=True))
        loop.finish(mg.mean_square(scores))
        assert best.sum(1).tolist() == [1] * 64


@pytest.mark.parametrize("early", [False, True])
def test_a_gradient_has_the_bits_that_an_op_saw(only_steps_compile, read, early):
    loop = Loop().train(1)
    for _ in range(3):
        loop.optimizer.zero_grad()
        mg.mean_square(loop.model(X)).backward()
        peaks = loop.weight.grad.max(1)
        seen = read(loop.weight.grad) if early else None
        loop.optimizer.step()
        assert np.array_equal((seen if early else read(loop.weight.grad)).max(1), peaks.numpy())


@pytest.mark.parametrize("select", [lambda x: x.max(1), lambda x: mg.maximum(x[:, :5], x[:, 5:])])
def test_the_gradient_of_a_maximum_that_was_read_finds_its_winners(only_steps_compile, select):
    def gradient():
        loop = Loop().train(2)
        peaks = select(loop.model(X))
        peaks.numpy()
        loop.finish(peaks.sum())
        return loop.weight

    with mg.eagerly():
        expected = gradient()
    assert_same(gradient(), expected, roundings=1000)


@pytest.mark.parametrize("way", [nullcontext, mg.no_grad])
@pytest.mark.parametrize("view", [lambda x: x, mg.Tensor.detach])
def test_a_maximum_that_outlives_its_input_still_equals_it(only_steps_compile, way, view):
    loop = Loop().train(1)
    for _ in range(3):
        scores = loop.model(X) * 1e12
        with way():
            peaks = view(scores.max(1, keepdims=True))
        loss = mg.log(mg.exp(scores - peaks).sum(1)).mean() * 1e-12
        del scores
        loss.item()
        loop.finish(loss)
        assert np.isfinite(loop.weight.numpy()).all()


@pytest.mark.parametrize("compile", [False, True])
def test_a_buffer_may_be_refilled_as_soon_as_an_op_returns(compile):
    def story():
        loop, found = Loop().train(1), []
        x, labels, weights = np.empty_like(X), np.empty(64, int), np.empty(64, np.float32)
        for turn in range(3):
            loop.optimizer.zero_grad()
            x[:], labels[:], weights[:] = X + turn, turn, 1 + turn
            outputs = loop.model(x) + x[:, :10]
            losses = gn.CrossEntropyLoss(reduction="none")(outputs, labels) + outputs[np.arange(64), labels] * weights
            losses.backward(weights / 1000), losses.backward(weights)
            x[:], labels[:], weights[:] = np.nan, 9, np.nan
            found += [outputs, loop.weight.grad]
            loop.optimizer.zero_grad()
            loop.train(1)
        return found

    with mg.eagerly():
        expected = story()
    with forced(compile):
        assert_same(story(), expected, roundings=1000)


def accumulate(loop, x):
    for _ in range(128):
        mg.mean_square(loop.model(x)).backward()
    loop.optimizer.step()


def collect_outputs(loop, x):
    outputs = [loop.model(x).detach() for _ in range(128)]
    return [output.numpy() for output in outputs]


def collect_gradients(loop, x):
    return [loop.train(1, x).model[2].bias.grad for _ in range(128)]


def collect_losses(loop, x):
    losses = []
    for turn in range(128):
        loss = mg.mean_square(loop.model(x))
        losses += [loss.detach()] if turn % 2 else []
        loop.finish(loss)
        losses += [] if turn % 2 else [loss.detach()]
    return losses


def collect_after_an_eager_op(loop, x):
    own = mg.custom_op(np.tanh, lambda g, out, x: g * (1 - out**2))
    return [(own(loop.model[0](x)).mean() * loop.weight[0, 0]).detach() for _ in range(128)]


@pytest.mark.parametrize(
    "work", [accumulate, collect_outputs, collect_gradients, collect_losses, collect_after_an_eager_op]
)
def test_pending_work_holds_little_more_than_eager_work(work, monkeypatch):
    """Each batch is 50 KB and its graph 0.8 MB, so all of them would be 100 MB."""
    monkeypatch.setattr(costs, "MAX_PENDING_BYTES", 2 << 20)
    x, peaks = normal(256, 48, dtype=np.float32), []
    for way in mg.eagerly(), forced(compile=False):
        with way:
            loop = Loop(width=256).train(2, x)
            tracemalloc.start()
            work(loop, x)
            peaks.append(tracemalloc.get_traced_memory()[1])
            tracemalloc.stop()
    assert peaks[1] < peaks[0] + 2 * costs.MAX_PENDING_BYTES


def test_in_a_steady_loop_python_copies_no_weight_or_state(monkeypatch):
    with forced():
        loop = Loop()
        loop.optimizer = gn.Adam(loop.model.parameters())
        loop.train(3)
        monkeypatch.setattr(Resident, "keep", lambda _: pytest.fail("It was copied."))
        assert np.isfinite(loop.train(3).weight.grad.numpy()).all()


def test_a_detached_loss_lets_go_of_its_graph():
    with forced():
        loop = Loop().train(2)
        loss = mg.mean_square(loop.model(X))
        loop.finish(loss)
        graph, node = weakref.ref(loss.node), loss.detach().node
        del loss
        loop.train(1), gc.collect()
        assert graph() is None and node.value > 0


@pytest.mark.parametrize("way", [mg.eagerly, forced])
def test_the_data_of_a_loss_lets_go_of_its_graph(way):
    with way():
        loop, losses, graphs = Loop().train(2), [], []
        for _ in range(3):
            loss = mg.mean_square(loop.model(X))
            losses.append(loss.data)
            loop.finish(loss)
            losses.append(loss.data)
            graphs.append(weakref.ref(loss if way is mg.eagerly else loss.node))
        del loss
        loop.train(1), gc.collect()
        assert [graph() for graph in graphs] == [None] * 3 and losses[0].item() == losses[1].item() > losses[2].item()


@pytest.mark.parametrize("requires_grad", [False, True])
def test_after_a_loop_unrelated_ops_warn_of_nan(requires_grad, monkeypatch):
    monkeypatch.setattr(costs, "COMPILE_US", -1e9)
    monkeypatch.setattr(costs, "ENTER_US", -1e9)
    earlier = mg.Tensor(-np.ones((200, 200)), requires_grad)
    loop = Loop().train(20)
    assert isinstance(loop.model(X).node, Pending)
    for x in earlier, earlier, mg.Tensor(-np.ones(20_000), requires_grad):
        with pytest.warns(RuntimeWarning, match="invalid value"):
            mg.log(x * 2)


def test_a_failed_compile_is_logged_once_and_numpy_takes_over(monkeypatch, failed_compiles):
    monkeypatch.setattr(evaluator, "CompiledSubgraph", lambda *_: 1 / 0)
    with mg.eagerly():
        expected = Loop().train(4).weight
    with forced():
        loop = Loop().train(2)
        failed_compiles.clear()
        assert_same(loop.train(2).weight, expected)
        assert not failed_compiles
        loop.train(1, X[:3])
    (record,) = failed_compiles
    assert (record.levelno, record.exc_info[0]) == (logging.WARNING, ZeroDivisionError)
    failed_compiles.clear()
