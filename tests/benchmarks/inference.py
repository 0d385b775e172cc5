"""Predicting with random networks, for many rows and for one."""

import dataclasses
import itertools
import math
from functools import partial

import numpy as np

import gophernet as gn
import minigrad as mg

from . import peer_jax, peer_onnx, peer_torch
from .course import LastStep, States, attention_block, mixed_networks, normalized_conv
from .report import figure, micro, reporting_failure, row, summarize, table
from .timing import checked_race, seconds, seconds_to_warm, warm_up, warmed
from .workloads import Workload, dense, only, random_networks

PEERS = "ONNX Runtime", "PyTorch", "JAX"
PATIENCE = 0.6  # seconds without a gain, after which a contestant counts as warm; half of that for one row


def large_networks(seed):
    """Dense, convolutional, attention and recurrent networks in turn, of 5 to 30 million weights."""
    generator = np.random.default_rng(seed)

    def cnn(width, depth):
        widths = [3, width // 8, width // 4, width // 2]
        stages = [[*normalized_conv(a, b), gn.ReLU(), gn.MaxPool2d(2)] for a, b in itertools.pairwise(widths)]
        stages += [[*normalized_conv(a, width), gn.ReLU()] for a in [width // 2, *[width] * depth]]
        stages.append([gn.MaxPool2d(2), gn.MaxPool2d(2)])
        return gn.Sequential(*itertools.chain(*stages), gn.Flatten(), gn.Linear(width, 10))

    def attention(width, depth):
        blocks = [layer for _ in range(depth) for layer in attention_block(width, 4)]
        return gn.Sequential(gn.Linear(32, width), *blocks, LastStep(head=gn.Linear(width, 10)))

    def lstm(width, depth):
        layers = [States(recurrence=gn.LSTM(a, width, batch_first=True)) for a in [32, *[width] * depth]]
        return gn.Sequential(*layers, LastStep(head=gn.Linear(width, 10)))

    # A family's row shape, and about how many weights a layer has, in squares of its width.
    families = (None, None, 1), (cnn, (3, 32, 32), 9), (attention, (16, 32), 12), (lstm, (16, 32), 8)
    for build, inputs, squares in itertools.cycle(families):
        weights, depth = math.exp(generator.uniform(math.log(6e6), math.log(22e6))), int(generator.integers(2, 5))
        width = 8 * round(math.sqrt(weights / depth / squares) / 8)
        if build:
            yield Workload(f"{build.__name__} {depth}×{width}", partial(build, width, depth), inputs, 10, "sgd", 1, 1)
        else:
            yield dense(f"dense {depth}×{width}", [256, *[width] * (depth + 1), 10], only(gn.ReLU), "sgd", 1, 1)


def networks(seed, count):
    """Of every five, two are mixed, two are dense and one is large."""
    mixed, small = mixed_networks(seed, count), random_networks(seed, count)
    return map(next, itertools.islice(itertools.cycle([mixed, small, mixed, small, large_networks(seed)]), count))


def in_best_pieces(outputs, x):
    """A peer takes the rows all at once or in pieces, whichever is quicker."""

    def run(size):
        return [outputs(x[i : i + size]) for i in range(0, len(x), size)]

    def warm_seconds(size):
        outputs(x[:size])
        return seconds(run, size)

    sizes = {len(x), min(len(x), 256 if x.ndim == 2 and x.dtype.kind == "f" else 64)}
    pieces, job = warmed(run, min(sizes, key=warm_seconds), warming=PATIENCE)
    return np.concatenate(pieces), job


def contest(workload, model):
    """The number of rows, and the seconds until `predict` is warm, for all the rows and for one.

    The rows are as many as PyTorch takes in 40 ms.
    """
    workload = dataclasses.replace(workload, build=lambda: model, optimizer="sgd")
    torch, few = peer_torch.Torch(workload), workload.data(32)[0]
    each = min(seconds(torch.outputs, few) for _ in range(2)) / len(few)
    x = workload.data(2 ** min(max(5, round(math.log2(0.04 / each))), 14))[0]
    runtime, one = peer_onnx.Runtime(torch.model, x[:2]), x[:1]

    @mg.jit
    def compiled(x):
        with mg.no_grad():
            return model(x)

    warm_after = seconds_to_warm(warm_up(partial(gn.predict, model, x), PATIENCE))
    many = {
        "predict": lambda: warmed(gn.predict, model, x),
        "ONNX Runtime": lambda: in_best_pieces(runtime.outputs, x),
        "PyTorch": lambda: in_best_pieces(torch.outputs, x),
        "JAX": lambda: in_best_pieces(peer_jax.Jit(workload).outputs, x),
    }
    calls = {
        "predict": partial(gn.predict, model, one),
        "mg.jit": lambda: compiled(one).numpy(),
        "ONNX Runtime": partial(runtime.outputs, one),
        "PyTorch": partial(torch.outputs, one),
    }
    single = {name: partial(warmed, call, warming=PATIENCE / 2) for name, call in calls.items()}
    return len(x), warm_after, checked_race(workload.name, many), checked_race(f"{workload.name}, one row", single)


def inference(options):
    headings = ["Network", "Weights", "Built-in layers", "Rows", "Warm after, s", "predict", *PEERS, "Lead"]
    headings += ["One row: mg.jit", "ONNX Runtime", "Lead", "One row: predict", "PyTorch", "Lead"]
    table(f"Random networks from seed {options.seed}: many rows in milliseconds, and one in microseconds", *headings)
    many_leads, jit_leads, built_in_leads = [], [], []
    for workload in networks(options.seed, options.count):
        name = workload.name.partition("; batch")[0].partition(" batch")[0]
        with reporting_failure(name):
            model = workload.model().eval()
            rows, warm_after, many, one = contest(workload, model)
            built_in = all(type(module).__module__.startswith("gophernet.") for module in model.modules())
            lead = min(many[peer] for peer in PEERS if peer in many) / many["predict"]
            jit_lead, predict_lead = one["ONNX Runtime"] / one["mg.jit"], one["PyTorch"] / one["predict"]
            cells = [name, f"{sum(x.size for x in model.parameters()):,}", "yes" if built_in else "no", f"{rows:,}"]
            cells.append(f"{warm_after:.2f}")
            cells += [*(figure(1000 * many[x]) if x in many else "" for x in ("predict", *PEERS)), f"{lead:.2f}×"]
            cells += [*micro(one, "mg.jit", "ONNX Runtime"), f"{jit_lead:.2f}×"]
            row(*cells, *micro(one, "predict", "PyTorch"), f"{predict_lead:.2f}×")
            many_leads.append(lead)
            jit_leads.append(jit_lead)
            built_in_leads += [predict_lead] * built_in
    if many_leads:
        summarize("Many rows through predict", many_leads, 1.3, 0.9)
        summarize("One row through mg.jit, over ONNX Runtime", jit_leads, 1.3)
    if built_in_leads:
        summarize("One row through predict with built-in layers, over PyTorch", built_in_leads, 1)
