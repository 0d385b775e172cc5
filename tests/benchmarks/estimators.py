"""`Classifier.fit` beside scikit-learn's `MLPClassifier.fit` on the digits: python -m tests.benchmarks.estimators

Both get the same rows, network, optimizer, batch size and epochs, on one thread. Each pairing runs in a new process, so
the first fit includes whatever is loaded or compiled on first use, though not the import of the estimator.
"""

import json
import os
import statistics
import subprocess
import sys
import time
import warnings

ROUNDS, LATER_FITS = 3, 2
# name: hidden nodes, activator, optimizer, rate, batch size, epochs
CASES = {
    "small batches": (64, "relu", "adam", 0.003, 32, 34),
    "scikit-learn's default": (100, "relu", "adam", 0.001, 200, 200),
    "one row a step": (55, "sigmoid", "sgd", 0.1, 1, 10),
}


def ours(hidden, activator, optimizer, rate, batch_size, epochs):
    from gophernet.sklearn import Classifier

    shared = {"hidden": hidden, "activator": activator, "optimizer": optimizer, "rate": rate, "epochs": epochs}
    shared |= {"members": 1, "layers": 3, "dropout": 0}
    return Classifier(**shared, batch_size=batch_size, schedule="constant", weight_decay=0, scale=False)


def theirs(hidden, activator, optimizer, rate, batch_size, epochs):
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.neural_network import MLPClassifier

    warnings.simplefilter("ignore", ConvergenceWarning)  # it is meant to use every epoch
    return MLPClassifier(
        (hidden,),
        activation={"sigmoid": "logistic"}.get(activator, activator),
        solver=optimizer,
        alpha=0,
        batch_size=batch_size,
        learning_rate_init=rate,
        momentum=0,
        max_iter=epochs,
        n_iter_no_change=epochs,
        random_state=0,
    )


def measure(side, case):
    import gophernet as gn

    x, y, x_test, y_test = gn.datasets.load("digits")
    seconds = []
    for _ in range(1 + LATER_FITS):
        estimator = {"ours": ours, "theirs": theirs}[side](*CASES[case])
        start = time.perf_counter()
        estimator.fit(x, y)
        seconds.append(time.perf_counter() - start)
    assert estimator.n_iter_ == CASES[case][-1]
    return {"first": seconds[0], "later": statistics.median(seconds[1:]), "accuracy": estimator.score(x_test, y_test)}


def in_new_process(side, case):
    one_thread = dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"], "1")
    command = [sys.executable, "-m", __spec__.name, side, case]
    return json.loads(subprocess.check_output(command, env=os.environ | one_thread))


def main():
    print("| Settings | Network, batch, epochs | MLPClassifier | First fit | Later fits | Accuracy, theirs and ours |")
    print("|---|---|---|---|---|---|")
    for case, (hidden, activator, optimizer, _, batch_size, epochs) in CASES.items():
        rounds = [[in_new_process(side, case) for side in ("theirs", "ours")] for _ in range(ROUNDS)]
        peer, own = (
            {key: statistics.median(result[key] for result in side) for key in side[0]}
            for side in zip(*rounds, strict=True)
        )
        cells = [case, f"64-{hidden}-10 {activator}, {optimizer}, {batch_size}, {epochs}", f"{peer['later']:.2f} s"]
        cells += [f"{own[fit]:.2f} s ({peer[fit] / own[fit]:.1f}×)" for fit in ("first", "later")]
        print("|", " | ".join([*cells, f"{peer['accuracy']:.1%}, {own['accuracy']:.1%}"]), "|", flush=True)


if __name__ == "__main__":
    if len(sys.argv) > 1:
        print(json.dumps(measure(*sys.argv[1:])))
    else:
        main()
