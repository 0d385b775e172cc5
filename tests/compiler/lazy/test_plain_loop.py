"""A hand-written training loop cannot tell that its ops are lazy."""

import copy
import gc
import pickle
import signal
import threading
import tracemalloc
import warnings
import weakref

import numpy as np
import pytest

import gophernet as gn
import minigrad as mg
from minigrad.compiler import costs
from minigrad.compiler.lazy import evaluator, programs
from minigrad.compiler.runtime.executable import compile_graph
from minigrad.compiler.trace import compiled

from ...engine.checks import assert_same, normal
from .forcing import forced

X, Y = normal(12, 5), np.arange(12) % 3
F64 = {"dtype": np.float64}


class Loop:
    def __init__(self, *middle, optimizer=gn.Adam):
        self.model = gn.Sequential(gn.Linear(5, 6, **F64), *middle, gn.Tanh(), gn.Linear(6, 3, **F64))
        self.optimizer, self.weight = optimizer(self.model.parameters(), lr=0.05), self.model[0].weight

    def loss(self, rows=12):
        return gn.CrossEntropyLoss()(self.model(X[:rows]), Y[:rows])

    def step(self, rows=12):
        self.optimizer.zero_grad()
        loss = self.loss(rows)
        loss.backward()
        self.optimizer.step()
        return loss


def as_eagerly(story):
    """Run a generator eagerly, lazily in NumPy and lazily in machine code. What it yields is read only at the end."""

    @pytest.mark.parametrize("compile", [False, True], ids=["numpy", "compiled"])
    def test(compile, monkeypatch):
        runs, run = [], programs.CompiledSubgraph.run
        monkeypatch.setattr(programs.CompiledSubgraph, "run", lambda *args: runs.append(1) or run(*args))
        seen = []
        for way in mg.eagerly(), forced(compile):
            mg.seed(0)
            with way:
                seen.append(list(story()))
        assert seen[0] and bool(runs) == compile
        assert_same(*seen, roundings=1e6)

    return test


@as_eagerly
def test_rates_modes_and_shapes_change_on_the_way():
    loop = Loop(gn.Tanh(), gn.BatchNorm1d(6, **F64), gn.Dropout(0.3), optimizer=gn.AdamW)
    for turn in range(9):
        loop.optimizer.lr *= 0.9
        loop.model.train(turn != 4)
        loop.weight.requires_grad = turn != 6
        yield loop.step(rows=7 if turn % 3 == 2 else 12).detach()
    yield loop.model.state_dict(), loop.optimizer.state_dict()


@as_eagerly
def test_what_is_kept_from_earlier_steps_never_changes():
    loop = Loop()
    for _ in range(5):
        yield loop.step(), loop.weight.grad, loop.weight.detach(), loop.model.state_dict(), loop.optimizer.state_dict()


@as_eagerly
def test_an_old_graph_can_be_gone_through_again():
    loop = Loop()
    loop.step(), loop.step()
    hidden = loop.model[0](X).retain_grad()
    kept = (hidden**2).mean()
    old = loop.step()
    loop.step(), loop.step(), loop.optimizer.zero_grad()
    old.backward(), old.backward(), kept.backward()
    yield loop.weight.grad, hidden.grad


@as_eagerly
def test_each_step_may_use_the_graph_of_the_one_before():
    loop = Loop()
    earlier = loop.step()
    for _ in range(5):
        loop.optimizer.zero_grad()
        loss = loop.loss()
        (loss + earlier).backward()
        loop.optimizer.step()
        earlier = loss
    yield loop.weight, loop.weight.grad


@as_eagerly
def test_looking_in_mid_step():
    loop, norms = Loop(), []
    loop.model[1].register_forward_hook(lambda _, __, out: norms.append(out.std().item()))
    for _ in range(4):
        loop.optimizer.zero_grad()
        for rows in 12, 5:
            loss = loop.loss(rows)
            norms.append(float(f"{loss:.3f}"))
            loss.backward()
        norms.extend(mg.norm(p.grad).item() for p in loop.model.parameters())
        yield gn.clip_grad_norm_(loop.model.parameters(), 0.1)
        loop.optimizer.step()
    yield norms, loop.weight, [ord(sign) for sign in str(mg.explain(loop.step())) + mg.draw(loop.step()).source[:200]]


@as_eagerly
def test_two_optimizers_and_a_layer_that_runs_twice():
    # Without the tanh, the last bias's gradient would be only rounding error, which Adam magnifies.
    maker, judge = Loop(), gn.Sequential(gn.Tanh(), gn.BatchNorm1d(3, **F64), gn.Linear(3, 1, **F64))
    optimizer = gn.RMSprop(judge.parameters(), momentum=0.5)
    for _ in range(5):
        fake = maker.model(X)
        optimizer.zero_grad()
        (mg.softplus(judge(fake.detach())) + mg.softplus(-judge(X[:, :3]))).mean().backward()
        optimizer.step()
        maker.optimizer.zero_grad()
        (judge(fake) - X[:, :1]).abs().mean().backward()
        maker.optimizer.step()
    yield maker.weight, judge.state_dict()


@as_eagerly
def test_models_of_one_shape_share_a_program_but_no_weights():
    loops = [Loop(), Loop()]
    for _ in range(4):
        yield [loop.step() for loop in loops]
    twin = copy.deepcopy(loops[0])
    loops[1].model.load_state_dict(pickle.loads(pickle.dumps(loops[0].model.state_dict())))
    for _ in range(3):
        yield [loop.step() for loop in (*loops, twin)]


@as_eagerly
def test_state_is_carried_through_a_recurrent_layer():
    layer, state = gn.LSTM(5, 4, **F64), None
    optimizer = gn.SGD(layer.parameters(), 0.1, 0.5)
    for _ in range(4):
        optimizer.zero_grad()
        outputs, state = layer(X.reshape(4, 3, 5), state and tuple(x.detach() for x in state))
        mg.mean_square(outputs - 1).backward()
        optimizer.step()
    yield state, layer.state_dict()


@as_eagerly
def test_a_loop_whose_body_would_fail_on_zeros():
    weight = mg.Tensor(normal(4, 2, 2), requires_grad=True)
    total = mg.loop(lambda total, matrix: (total + mg.linalg.inv(matrix), None), mg.zeros((2, 2)), weight * 2)[0]
    total.sum().backward()
    yield total, weight.grad, (weight + 1).sum().item()


@as_eagerly
def test_jit_fit_predict_and_transforms_in_between():
    loop = Loop()
    fast = mg.jit(loop.step)
    for _ in range(3):
        yield loop.step(), loop.weight * 2, fast().detach(), loop.step(), gn.predict(loop.model, X)
        yield mg.hessian(lambda x: loop.model(x).sum())(X[0])
        loop.weight.data *= 0.9
    yield gn.fit(loop.model, X, Y, optimizer=loop.optimizer, epochs=2, progress=False).loss, loop.step()


@as_eagerly
def test_a_users_own_rules_run_at_every_step_on_arrays():
    calls = []

    class Signs(gn.Optimizer):
        def rule(self, weight, gradient, settings):
            calls.append(type(gradient) is np.ndarray)
            return (weight - settings.lr * np.cbrt(gradient),)

    noted = mg.custom_op(np.tanh, lambda g, out, x: calls.append(type(g) is np.ndarray) or g * (1 - out**2))
    for loop in Loop(optimizer=Signs), Loop(noted):
        yield [loop.step().detach() for _ in range(3)], list(calls)


def test_errors_come_at_their_own_lines():
    with forced():
        loop = Loop()
        loop.step(), loop.step()
        outputs = loop.model(X)
        with pytest.raises(ValueError, match="labels must go"):
            gn.CrossEntropyLoss()(outputs, Y + 1)
        with pytest.raises(IndexError):
            outputs[outputs.argmax(1) + 12]
        with pytest.raises(ValueError, match="broadcast"):
            outputs + X
        with pytest.raises(np.linalg.LinAlgError):
            mg.linalg.inv(outputs[:3] * 0)
        with np.errstate(divide="raise"), pytest.raises(FloatingPointError):
            mg.log(outputs * 0)
        with warnings.catch_warnings(action="error"), pytest.raises(RuntimeWarning):
            mg.log(outputs * 0)
        with mg.detect_anomaly(), pytest.raises(FloatingPointError, match="test_plain_loop"):
            mg.log(outputs - 100)
        assert np.isfinite(loop.step().item())


@as_eagerly
def test_old_weights_and_gradients_survive_steps_of_two_programs():
    loop, kept = Loop(), []
    for turn in range(9):
        loop.step(rows=7 if turn % 4 == 3 else 12)
        kept.append((copy.copy(loop.weight), loop.weight.grad))
    yield [(weight.detach(), gradient) for weight, gradient in kept]


@as_eagerly
def test_a_loops_body_may_read_values_index_differentiate_and_nest():
    w, xs = gn.Parameter(normal(3, 3) / 3), normal(4, 3)
    optimizer = gn.SGD([w], lr=0.1)

    def plain(h, x):
        return mg.tanh(w @ h + x), None

    bodies = [
        lambda h, x: (w @ h + x if (w @ h).sum().item() > 0 else -h, None),
        lambda h, x: (mg.Tensor(xs)[(w @ h + x).argmax()] * h, None),
        lambda h, x: (h - mg.grad(lambda z: plain(z, x)[0].sum())(h), None),
        lambda h, x: mg.loop(plain, h + mg.random.normal(size=3), mg.stack([x, x])),
    ]
    for body in bodies:
        optimizer.zero_grad()
        last, _ = mg.loop(body, 2 * w[0], xs)
        last.sum().backward()
        optimizer.step()
        yield last.detach(), w.grad


@pytest.mark.parametrize("reader", ["thread", "signal"])
def test_reading_from_elsewhere_changes_nothing(reader):
    results = []
    for watched in False, True:
        mg.seed(0)
        loop, ended, sums = Loop(), threading.Event(), []

        def read(*_, loop=loop, sums=sums):
            sums.extend(x.numpy().sum() for x in (loop.weight, loop.weight.grad) if x is not None)

        def disturb(ended=ended, read=read):
            while not ended.wait(0.0002):
                read() if reader == "thread" else signal.raise_signal(signal.SIGINT)

        earlier, thread = signal.signal(signal.SIGINT, read), threading.Thread(target=disturb if watched else None)
        try:
            with forced():
                loop.step(), loop.step(), thread.start()
                losses = [loop.step().item() for _ in range(400)]
        finally:
            ended.set(), thread.join()
            signal.signal(signal.SIGINT, earlier)
        results.append((losses, loop.weight.numpy().tobytes()))
    assert results[0] == results[1] and sums and np.isfinite(sums).all()


def test_memory_stays_flat_and_goes_with_the_optimizer():
    with forced() as threads:
        loop, total, sizes = Loop(), mg.zeros(()), []
        tracemalloc.start()
        for _ in range(3):
            for _ in range(100):
                total += loop.step().detach()
            gc.collect()
            sizes.append(tracemalloc.get_traced_memory()[0])
        tracemalloc.stop()
        assert sizes[2] - sizes[1] < 5000
        model = weakref.ref(loop.model)
        del loop
        gc.collect()
        assert model() is None and not threads.evaluator.estimates


def test_ops_with_no_step_in_sight_do_not_pile_up(monkeypatch):
    monkeypatch.setattr(costs, "MAX_PENDING_OPS", 50)
    with forced(compile=False):
        x = first = mg.ones(3) + 1
        first = weakref.ref(first.node)
        for _ in range(60):
            x = x + 1
        assert first() is None and x.tolist() == [62] * 3


def test_steps_too_long_to_defer_are_soon_left_alone(monkeypatch):
    monkeypatch.setattr(costs, "MAX_PENDING_OPS", 5)
    lazy, defer = [], evaluator.pending_op
    monkeypatch.setattr(evaluator, "pending_op", lambda *args: lazy.append(1) or defer(*args))
    loop = Loop()
    for _ in range(100):
        loop.step()
    assert 0 < len(lazy) < 100


@pytest.fixture
def compiles(monkeypatch):
    made, make = [], programs.CompiledSubgraph
    monkeypatch.setattr(evaluator, "CompiledSubgraph", lambda *args: made.append(1) or make(*args))
    return made


def convolutional(rows):
    mg.seed(0)
    model = gn.Sequential(gn.Conv2d(1, 8, 5), gn.ReLU(), gn.Flatten(), gn.Linear(8 * 24 * 24, 3))
    optimizer, images = gn.Adam(model.parameters()), normal(64, 1, 28, 28, dtype=np.float32)
    for count in rows:
        optimizer.zero_grad()
        mg.mean_square(model(images[:count])).backward()
        optimizer.step()
    return model[0].weight.numpy().tobytes()


def test_only_what_repays_it_is_compiled_and_the_bits_repeat(compiles):
    loop = Loop()
    for _ in range(300):
        loop.step()
    convolutional([64] * 12), convolutional(range(1, 45))
    assert not compiles
    assert convolutional([64] * 70) == convolutional([64] * 70)
    assert len(compiles) == 2
    with warnings.catch_warnings():
        warnings.simplefilter("error")  # only NumPy can raise those at their line
        convolutional([32] * 110)
    assert len(compiles) == 2


@pytest.mark.parametrize("is_pure", [True, False])
def test_predict_compiles_once_for_many_rows_and_follows_the_model(compiles, is_pure):
    model, rows = gn.Sequential(gn.Linear(5, 256), gn.LeakyReLU(0.5), gn.Linear(256, 2)), normal(1 << 16, 5)
    batches = []
    model.append(lambda x: x if is_pure else batches.append(1) or x)
    compile_graph.cache_clear()
    for turn in range(3):
        model[0].weight.data *= 1.1
        model[1].negative_slope = 0.1 + turn / 10
        assert_same(gn.predict(model, rows)[::99], model(rows[::99]))
        assert compile_graph.cache_info().misses == 1
        assert len(compiles) == (0 if is_pure else 1)  # a pure model is traced, not evaluated lazily


def test_a_rate_that_changes_at_every_call_of_a_jitted_step_costs_few_traces(monkeypatch):
    traces, trace = [], compiled.trace
    monkeypatch.setattr(compiled, "trace", lambda *args: traces.append(1) or trace(*args))
    w, rate = mg.zeros(()), 0.0
    step = mg.jit(lambda: w.assign(w + rate))
    for rate in np.arange(200).tolist():  # noqa: B007
        step()
    assert (w.item(), len(traces)) == (199 * 100, 9)
    for _ in range(100):
        step()
    assert (w.item(), len(traces), step._misses) == (199 * 200, 10, 0)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize(("threshold", "eager_steps"), [(57, 1), (58, costs.MIN_BACKOFF)])
def test_a_large_model_skips_the_first_back_off(threshold, eager_steps, monkeypatch):
    monkeypatch.setattr(costs, "LARGE_MODEL_WEIGHTS", threshold)
    loop = Loop()  # of 57 weights
    loop.step()  # the counting starts with the first update
    lazy = [isinstance(loop.step().node, evaluator.Pending) for _ in range(eager_steps)]
    assert lazy == [False] * (eager_steps - 1) + [True]
