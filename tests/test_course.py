"""The exercises of a first course, written from the manual alone, each checked against what it should achieve."""

import copy

import numpy as np
import pytest
from numpy.testing import assert_allclose

import gophernet as gn
import minigrad as mg


@pytest.fixture(autouse=True)
def seeded():
    mg.seed(0)


def mlp(inputs, outputs, width=32, activation=gn.Tanh, dtype=None):
    layers = [gn.Linear(a, b, dtype=dtype) for a, b in [(inputs, width), (width, width), (width, outputs)]]
    return gn.Sequential(layers[0], activation(), layers[1], activation(), layers[2])


def test_a_gan_with_two_optimizers():
    def start():
        mg.seed(0)
        forger, critic, loss = mlp(4, 1), mlp(1, 1, activation=gn.LeakyReLU), gn.BCEWithLogitsLoss()
        forging, judging = (gn.Adam(part.parameters(), lr=0.001, betas=(0.5, 0.99)) for part in (forger, critic))

        def step():
            real, fake = mg.random.normal(2, 0.5, (128, 1)), forger(mg.random.normal(size=(128, 4)))
            judging.zero_grad()
            (loss(critic(real), mg.ones(128)) + loss(critic(fake.detach()), mg.zeros(128))).backward()
            judging.step()
            forging.zero_grad()
            fooling = loss(critic(fake), mg.ones(128))
            fooling.backward()
            forging.step()
            return fooling

        return forger, step

    step = start()[1]
    eager = [step().item() for _ in range(10)]
    forger, step = start()
    step = mg.jit(step)
    assert_allclose([step().item() for _ in range(10)], eager, rtol=1e-4)
    moments = []
    for _ in range(20):
        for _ in range(150):
            step()
        samples = gn.predict(forger, mg.random.normal(size=(1000, 4)))
        moments.append([samples.mean(), samples.std()])
    assert_allclose(np.mean(moments[10:], 0), [2, 0.5], atol=0.1)  # a GAN circles around its goal


def test_a_gaussian_process_and_its_hessian_under_jit():
    x = np.linspace(0, 6, 30)
    y = np.sin(x) + np.random.default_rng(0).normal(0, 0.1, 30)

    def covariance(logs):
        length, signal, noise = np.exp(logs)
        return signal**2 * np.exp(-0.5 * ((x[:, None] - x) / length) ** 2) + noise**2 * np.eye(30)

    def surprise(logs):
        root = np.linalg.cholesky(covariance(logs))
        return 0.5 * (np.linalg.solve(root, y) ** 2).sum() + np.log(np.diag(root)).sum() + 15 * np.log(2 * np.pi)

    @mg.jit
    def newton(logs):
        (value, slope), curvature = mg.value_and_grad(surprise)(logs), mg.hessian(surprise)(logs)
        return logs - mg.linalg.solve(curvature, slope), value, slope, curvature

    logs = np.log([1.5, 0.8, 0.1])
    for _ in range(8):
        logs, value, slope, curvature = newton(logs)
    best, h = logs.numpy(), 1e-3 * np.eye(3)
    density = np.linalg.slogdet(2 * np.pi * covariance(best))[1] + y @ np.linalg.inv(covariance(best)) @ y
    differences = [
        [sum(s * t * surprise(best + s * a + t * b) for s in (1, -1) for t in (1, -1)) for a in h] for b in h
    ]
    assert_allclose(value.item(), density / 2)
    assert_allclose(curvature.numpy(), np.array(differences) / 4e-6, atol=1e-3)
    assert abs(slope.numpy()).max() < 1e-6 and 0.05 < np.exp(best[2]) < 0.15


def test_per_sample_gradient_clipping():
    x, y = gn.datasets.load("digits")[:2]
    layers = [gn.Unflatten(1, (1, 8, 8)), gn.Conv2d(1, 4, 3), gn.ReLU(), gn.MaxPool2d(2), gn.Flatten()]
    model, loss, limit = gn.Sequential(*layers, gn.Linear(36, 10)), gn.CrossEntropyLoss(), 3.3
    twin, optimizer = copy.deepcopy(model), gn.SGD(model.parameters(), lr=0.5)

    def row_loss(weights, row, label):
        return loss(gn.functional_call(model, weights, row[None]), label[None])

    @mg.jit
    def step(rows, labels):
        weights = dict(model.named_parameters())
        gradients = mg.vmap(mg.grad(row_loss), in_axes=(None, 0, 0))(weights, rows, labels)
        lengths = mg.sqrt(sum((g.reshape(len(rows), -1) ** 2).sum(1) for g in gradients.values()))
        shares = mg.minimum(limit / (lengths + 1e-6), 1) / len(rows)
        for key, weight in weights.items():
            weight.grad = mg.einsum("n,n...->...", shares, gradients[key])
        optimizer.step()
        return lengths

    for rows in slice(16), slice(16, 32):
        lengths, clipped = step(x[rows], y[rows]).numpy(), []
        for row, label in zip(x[rows], y[rows], strict=True):
            twin.zero_grad()
            loss(twin(row[None]), [label]).backward()
            gn.clip_grad_norm_(twin.parameters(), limit)
            clipped.append([p.grad.numpy() for p in twin.parameters()])
        for found, wanted, *gradients in zip(model.parameters(), twin.parameters(), *clipped, strict=True):
            wanted.data -= 0.5 * np.mean(gradients, 0)
            assert_allclose(found.numpy(), wanted.numpy(), atol=1e-6)
    assert lengths.min() < limit < lengths.max()


def test_a_two_input_model_fed_by_a_loader():
    class Priced(gn.Module):
        def __init__(self):
            self.kind, self.head = gn.Embedding(5, 4), mlp(4 + 2, 1)

        def forward(self, kind, measures):
            return self.head(mg.concatenate([self.kind(kind), measures], axis=1))

    random, model = np.random.default_rng(0), Priced()
    kind, measures = random.integers(5, size=1000), random.normal(size=(1000, 2)).astype(np.float32)
    price = (kind - 2) * measures[:, 0] / 2 + measures[:, 1]
    loader = gn.DataLoader(kind[:900], measures[:900], price[:900], batch_size=64, shuffle=True)
    history = gn.fit(model, loader, optimizer=gn.Adam(model.parameters(), lr=0.01), epochs=20, progress=False)
    assert history.compiled
    assert abs(gn.predict(model, (kind[900:], measures[900:]))[:, 0] - price[900:]).mean() < 0.15


def test_an_encoder_decoder_with_attention_reverses_padded_sequences():
    padding, start, length = 0, 1, 7

    class Translator(gn.Module):
        def __init__(self):
            self.words = gn.Embedding(10, 16, padding_idx=padding)
            self.encoder = gn.GRU(16, 16, batch_first=True, bidirectional=True)
            self.attention = gn.MultiheadAttention(32, 1, batch_first=True)
            self.cell, self.head = gn.GRUCell(16 + 32, 32), gn.Linear(32, 10)

        def forward(self, source, previous=None):
            memory, ends = self.encoder(self.words(source))

            def advance(carry, taught):
                h, word = carry
                context, _ = self.attention(h[:, None], memory, memory, key_padding_mask=source == padding)
                h = self.cell(mg.concatenate([self.words(word if taught is None else taught), context[:, 0]], 1), h)
                scores = self.head(h)
                return (h, scores.argmax(1)), scores

            first = mg.concatenate(list(ends), axis=1), mg.full(len(source), start)
            return mg.loop(advance, first, None if previous is None else previous.T, length)[1].swapaxes(0, 1)

    random, model = np.random.default_rng(0), Translator()
    sizes = random.integers(3, length + 1, (2200, 1))
    real = np.arange(length) < sizes
    source = random.integers(2, 10, real.shape) * real
    target = np.take_along_axis(source, sizes - 1 - np.arange(length), 1) * real
    previous = np.hstack([np.full_like(sizes, start), target[:, :-1]])
    options = {"loss": gn.CrossEntropyLoss(ignore_index=padding), "schedule": "one-cycle", "progress": False}
    optimizer = gn.Adam(model.parameters(), lr=0.02)
    assert gn.fit(model, (source[:2000], previous[:2000]), target[:2000], optimizer=optimizer, **options).compiled
    written = gn.predict(model, source[2000:]).argmax(-1)  # each step now reads the word that it wrote before
    assert ((written == target[2000:]) | ~real[2000:]).all(1).mean() > 0.95


def adding_problem(rows, length):
    """Each step has a number and a mark. The answer is the sum of the two marked numbers, one in each half."""
    random = mg.random.generator()
    x = np.stack([random.random((rows, length)), np.zeros((rows, length))], -1).astype(np.float32)
    x[np.arange(rows)[:, None], random.integers(length // 2, size=(rows, 2)) + np.array([0, length // 2]), 1] = 1
    return x, x.prod(-1).sum(1)


def test_a_gru_solves_the_adding_problem_at_400_steps():
    (x, y), (x_test, y_test) = adding_problem(3200, 400), adding_problem(256, 400)
    model = gn.Sequential(gn.GRU(2, 16, batch_first=True), lambda pair: pair[1][0], gn.Linear(16, 1))
    optimizer = gn.Adam(model.parameters(), lr=0.02)
    assert gn.fit(model, x, y, optimizer=optimizer, epochs=10, clip_norm=1, progress=False).compiled
    assert np.mean((gn.predict(model, x_test)[:, 0] - y_test) ** 2) < 0.01  # always answering 1 scores 0.167


def test_a_neural_ode_of_2000_runge_kutta_steps_compiles():
    field, first = gn.Linear(2, 2, bias=False, dtype=np.float64), np.eye(2)

    def solve(steps):
        def advance(y, _):
            k1 = field(y) / steps
            k2 = field(y + k1 / 2) / steps
            k3 = field(y + k2 / 2) / steps
            return y + (k1 + 2 * k2 + 2 * k3 + field(y + k3) / steps) / 6, None

        field.zero_grad()
        last = mg.loop(advance, first, length=steps)[0]
        mg.trace(last).backward()
        return last, field.weight.grad

    values, vectors = np.linalg.eig(field.weight.numpy().T)
    exponential = (vectors * np.exp(values) @ np.linalg.inv(vectors)).real  # also the gradient of its own trace
    for found in mg.jit(solve)(2000):
        assert_allclose(found.numpy(), exponential, rtol=1e-10)
    assert len(mg.record(solve, 2000).graph.ops) == len(mg.record(solve, 20).graph.ops)
