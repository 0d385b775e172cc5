"""The command line's accuracy and speed: `python -m tests.benchmarks.workbench [NAME ...]`.

MNIST and Fashion-MNIST are read from GOPHERNET_DATA, or downloaded.
`imports` needs the Go programs' files in GOPHERNET_TEST_DATA.
"""

import argparse
import json
import os
import shlex
import statistics
import subprocess
import sys
import tempfile
import time
import warnings
from contextlib import chdir
from pathlib import Path

import numpy as np

SEEDS = range(5)


def seconds_of(*python_args):
    """The time of a whole Python process, and what it printed."""
    start = time.perf_counter()
    done = subprocess.run([sys.executable, *python_args], capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    return time.perf_counter() - start, done.stdout


def gophernet(line):
    return json.loads(seconds_of("-m", "gophernet", *shlex.split(line), "--json")[1])


def report(what, figure, target, met):
    print(f"{'ok  ' if met else 'MISS'}  {what}: {figure} (target: {target})", flush=True)


def accuracy(flags, least, seeds=SEEDS):
    runs = [gophernet(f"train {flags} --seed {seed}") for seed in seeds]
    scores = [run["accuracy"] for run in runs]
    median, seconds = statistics.median(scores), statistics.median(run["seconds"] for run in runs)
    spread = f", median of {len(runs)} seeds from {min(scores):.2f} to {max(scores):.2f}" if len(runs) > 1 else ""
    report(f"train {flags}", f"{median:.2f}% in {seconds:.1f} s{spread}", f"{least}%", round(median, 2) >= least)
    return runs


def digits():
    flags = "digits -layers=3 -hidden=55 -epochs=95 -rate=.1"
    accuracy(flags, 96)
    accuracy(f"{flags} --preset classic", 95.8)
    accuracy(f"{flags} --preset classic -activator=tanh", 92)


def mnist():
    accuracy("mnist -hidden=200 -epochs=5 -rate=.1", 97.73, seeds=[0])


def tables():
    """Each of scikit-learn's four tables as a CSV file, beside its MLP on the same scaled rows."""
    from sklearn import datasets
    from sklearn.neural_network import MLPClassifier, MLPRegressor

    from gophernet.data import load_problem

    means = []
    for name in ("iris", "wine", "breast_cancer", "diabetes"):
        x, y = getattr(datasets, f"load_{name}")(return_X_y=True)
        header = ",".join([*(f"x{index}" for index in range(x.shape[1])), "target"])
        np.savetxt(f"{name}.csv", np.column_stack([x, y]), "%.10g", ",", header=header, comments="")
        runs = [gophernet(f"train {name}.csv --target target --seed {seed}") for seed in SEEDS]
        ours = np.mean([run["r2"] if "r2" in run else run["accuracy"] / 100 for run in runs])
        rows = load_problem(f"{name}.csv", target="target")  # standardised, a regression's target too
        with warnings.catch_warnings(action="ignore"):
            peers = [(MLPClassifier if rows.labels else MLPRegressor)(random_state=seed) for seed in SEEDS]
            theirs = np.mean([each.fit(rows.x, rows.y.ravel()).score(rows.x_test, rows.y_test) for each in peers])
        print(f"      {name}: {ours:.4f}, scikit-learn {theirs:.4f}", flush=True)
        means.append((ours, theirs))
    ours, theirs = np.mean(means, axis=0)
    report("mean accuracy or R² over four tables", f"{ours:.4f}", f"scikit-learn's {theirs:.4f}", ours >= theirs)


def mlp():
    accuracy("digits --preset mlp", 98)
    accuracy("mnist --preset mlp", 98.5, seeds=[0])


def cnn_digits():
    beside_pytorch("digits", accuracy("digits --preset cnn", 99.4, seeds=range(3)))


def cnn_mnist():
    beside_pytorch("mnist", accuracy("mnist --preset cnn", 99.6, seeds=range(3)))


def cnn_fashion():
    accuracy("fashion-mnist --preset cnn", 93, seeds=range(3))


def cnn_folder():
    """The first 500 MNIST digits as drawings and photos, and as they are, tested on the test digits."""
    from PIL import Image

    from gophernet.data import datasets

    from ..data.pictures.rendering import KINDS, render

    x, y, x_test, y_test = datasets.load("mnist")
    rng = np.random.default_rng(0)
    np.savez("test.npz", x=np.rint(255 * x_test).astype(np.uint8).reshape(-1, 28, 28), y=y_test)
    for at, (image, label) in enumerate(zip(x[:500].reshape(-1, 28, 28), y, strict=False)):
        exact, drawn = Path("exact", str(label)), Path("drawn", str(label))
        for folder in (exact, drawn):
            folder.mkdir(parents=True, exist_ok=True)
        Image.fromarray(np.rint(255 * image).astype(np.uint8)).save(exact / f"{at}.png")
        path = render(image, KINDS[at % len(KINDS)], rng, drawn)
        path.rename(path.with_stem(str(at)))
    for folder in ("exact", "drawn"):
        accuracy(f"{folder} --test test.npz", 97, seeds=[0])


def beside_pytorch(name, runs):
    ours = statistics.median(run["seconds"] for run in runs)  # with compiling
    theirs, score = in_pytorch(name, Path(runs[0]["path"]))
    figure = f"{ours:.1f} s, PyTorch {theirs:.1f} s to {score:.2f}%: {ours / theirs:.2f} of its time"
    report(f"cnn on {name}", figure, "under 0.5", ours < theirs / 2)


def in_pytorch(name, path):
    """The seconds and the accuracy of a saved run's network and recipe in PyTorch, channels last, with fused AdamW."""
    import torch
    from torch.nn import functional

    import gophernet as gn
    from gophernet.experiments.networks import build_augmentation
    from gophernet.experiments.runs import Run

    run = Run.read(path)
    recipe, shape = run.recipe, run.encoder.image_shape
    assert (recipe.optimizer, recipe.schedule) == ("adamw", "one-cycle")
    x, y, x_test, y_test = map(torch.tensor, gn.datasets.load(name))
    x, x_test = (rows.reshape(-1, *shape) for rows in (x, x_test))
    torch.manual_seed(0)
    layers = [
        getattr(torch.nn, type(layer).__name__)(**{k: v for k, v in layer.arguments().items() if k != "dtype"})
        for layer in run.model[1:]  # after Unflatten
    ]
    model = torch.nn.Sequential(*layers).to(memory_format=torch.channels_last)
    optimizer = torch.optim.AdamW(model.parameters(), recipe.rate, weight_decay=recipe.weight_decay, fused=True)
    steps = recipe.epochs * -(-len(x) // recipe.batch_size)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, recipe.rate, total_steps=steps, cycle_momentum=False)
    affine = build_augmentation(recipe, x.numpy(), shape)
    # The grid runs from -1 to 1, so a shift by a share of the side is twice that share.
    reach = [*np.radians([affine.degrees[1], affine.shear[1]]), affine.scale[1] - 1, *np.multiply(affine.translate, 2)]
    reach = torch.tensor(reach, dtype=torch.float32)[:, None]

    def jittered(images):
        turn, slant, zoom, right, down = reach * (2 * torch.rand(5, len(images)) - 1)
        cos, sin, slant = turn.cos() / (1 + zoom), turn.sin() / (1 + zoom), slant.tan()
        matrices = torch.stack([cos - slant * sin, sin + slant * cos, right, -sin, cos, down], 1).reshape(-1, 2, 3)
        grid = functional.affine_grid(matrices, images.shape, align_corners=False)
        return functional.grid_sample(images, grid, align_corners=False)

    start = time.perf_counter()
    for _ in range(recipe.epochs):
        for batch in torch.randperm(len(x)).split(recipe.batch_size):
            outputs = model(jittered(x[batch]).contiguous(memory_format=torch.channels_last))
            optimizer.zero_grad()
            functional.cross_entropy(outputs, y[batch], label_smoothing=recipe.smoothing).backward()
            optimizer.step()
            schedule.step()
    seconds = time.perf_counter() - start
    with torch.no_grad():
        guesses = torch.cat([model.eval()(rows).argmax(1) for rows in x_test.split(500)])
    return seconds, 100 * (guesses == y_test).float().mean().item()


def sweep():
    torch_seconds = statistics.median(seconds_of("-c", "import torch")[0] for _ in range(7))
    seconds, text = seconds_of("-m", "gophernet", "sweep", "digits", "--trials", "830", "--json")
    result = json.loads(text)
    figure = f"{seconds:.1f} s, or {seconds / torch_seconds:.0f} × import torch ({torch_seconds:.2f} s)"
    figure += f"; the winner scores {result['winner']['accuracy']:.2f}%"
    report(f"sweep of {len(result['ranking'])} trials", figure, "under 100 ×", seconds < 100 * torch_seconds)


def imports():
    if "GOPHERNET_TEST_DATA" not in os.environ:
        print("      imports: skipped, as GOPHERNET_TEST_DATA is not set")
        return
    go = Path(os.environ["GOPHERNET_TEST_DATA"], "go")
    for run in (
        run for program in ("gophernet", "gonn") for run in gophernet(f"import {shlex.quote(str(go / program))}")
    ):
        if run["name"] in ("digits", "mnist"):
            score, logged = gophernet(f"evaluate {shlex.quote(run['path'])}")["accuracy"], run.get("accuracy", 97.69)
            report(f"imported {run['name']}", f"{score:.2f}%", f"{logged:.2f}%", abs(score - logged) < 0.005)


def main():
    parts = (digits, mnist, tables, mlp, cnn_digits, cnn_mnist, cnn_fashion, cnn_folder, sweep, imports)
    by_name = {part.__name__.replace("_", "-"): part for part in parts}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"any of {', '.join(by_name)}; all by default")
    names = parser.parse_args().names or list(by_name)
    if unknown := set(names) - set(by_name):
        parser.error(f"there is no benchmark {', '.join(unknown)}; choose among {', '.join(by_name)}")
    for variable in {"GOPHERNET_DATA", "GOPHERNET_TEST_DATA"} & set(os.environ):
        os.environ[variable] = os.path.abspath(os.path.expanduser(os.environ[variable]))
    for name in names:
        with tempfile.TemporaryDirectory() as folder, chdir(folder):
            by_name[name]()


if __name__ == "__main__":
    main()
