"""Times us beside the peers and prints Markdown: `python -m tests.benchmarks [SECTION ...]`."""

import argparse
import os
import secrets
import statistics
import subprocess
import sys

import numpy as np

from . import ours, peer_jax, peer_sklearn, peer_torch, processes
from .timing import PASSES, peak_flops, race, step_times
from .workloads import BY_NAME, FEATURES, STANDARD, random_networks

PEERS = [peer_jax.Scan, peer_jax.Jit, peer_torch.Torch]
misses = []


def table(title, *headings):
    print(f"\n### {title}\n")
    row(*headings)
    row(*["---"] * len(headings))


def row(*cells):
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def figure(value):
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def micro(times, *names):
    return [figure(times[name] * 1e6) if name in times else "" for name in names]


def judged(what, ratio, target):
    """The ratio and its target as two cells."""
    if ratio < target:
        misses.append(f"{what}: {ratio:.2f}×, against {target:g}×")
    return f"{ratio:.2f}×", f"{target:g}×" + " (missed)" * bool(ratio < target)


def lead(times):
    return min(value for name, value in times.items() if not name.startswith("fit")) / times["fit"]


def workloads(options):
    peak, ratios = peak_flops(), {}
    names = ["fit", "fit, shuffled", "JAX scan", "JAX jit", "PyTorch", "scikit-learn"]
    table(
        f"Microseconds a step; the peak is {peak / 1e9:.0f} GFLOP/s",
        "Workload",
        *names,
        "Lead",
        "Required",
        "Aim",
        "Of peak",
    )
    for workload in STANDARD:
        dense_batches = len(workload.inputs) == 1 and not workload.squared
        times = step_times(workload, [ours.Fit, ours.Shuffled, *PEERS, *[peer_sklearn.Sklearn] * dense_batches])
        ratios[workload.name] = times
        verdict = judged(workload.name, lead(times), workload.required)
        row(
            workload.name,
            *micro(times, *names),
            *verdict,
            f"{workload.aim:g}×",
            f"{workload.flops() / times['fit'] / peak:.0%}",
        )
    if options.chart:
        chart(ratios, options.chart)


def against_peers(title, networks, passes):
    names, leads = ["fit", "JAX scan", "JAX jit", "PyTorch"], []
    table(title, "Network", *names, "Lead")
    for workload in networks:
        times = step_times(workload, [ours.Fit, *PEERS], passes)
        leads.append(lead(times))
        row(workload.name, *micro(times, *names), f"{leads[-1]:.2f}×")
    return leads


def features(options):
    against_peers("Other layers, in microseconds a step", FEATURES, PASSES)


def random(options):
    title = f"Twenty random networks from seed {options.seed}, in microseconds a step"
    leads = against_peers(title, random_networks(options.seed, 20), 3)
    print(
        "\nGeometric mean {}, against {}.".format(*judged("random, mean", statistics.geometric_mean(leads), 2)), end=" "
    )
    print("Lowest {}, against {}.".format(*judged("random, lowest", min(leads), 1)))


def eager(options):
    table("A plain loop, in microseconds a step", "Workload", "Plain loop", "PyTorch", "Lead", "Target")
    for workload in STANDARD[:-1]:
        times = step_times(workload, [ours.Eager, peer_torch.Torch])
        verdict = judged(f"plain loop on {workload.name}", times["PyTorch"] / times["eager"], 1)
        row(workload.name, *micro(times, "eager", "PyTorch"), *verdict)


def calls(options):
    table("One call, in microseconds", "Call", "Ours", "JAX", "PyTorch", "Lead", "Target")
    times = step_times(BY_NAME["digits-online"], [ours.Jit, peer_jax.Jit])
    verdict = judged("mg.jit", times["JAX jit"] / times["mg.jit"], 2)
    row("`mg.jit` step, digits-online", *micro(times, "mg.jit", "JAX jit", "PyTorch"), *verdict)
    for workload in (BY_NAME[name] for name in ("digits-online", "mnist-batch", "cnn")):
        contestants = [kind(workload) for kind in (ours.Fit, peer_jax.Jit, peer_torch.Torch)]
        for rows, warm, count in (1, 3000, 2000), (10_000, 100 if workload.inputs[0] > 1 else 20, 10):
            x, jobs = workload.data()[0][:rows] if rows <= workload.rows else workload.data(rows)[0], {}
            for contestant in contestants:
                for _ in range(warm):
                    outputs = contestant.outputs(x)
                np.testing.assert_allclose(outputs, contestants[0].outputs(x), atol=1e-4)
                jobs[contestant.name] = (
                    (lambda c=contestant, x=x, n=count: [c.outputs(x).size for _ in range(n)]),
                    count,
                )
            times, what = race(jobs), f"`gn.predict`, {workload.name}, {rows:,} row{'s' * (rows > 1)}"
            row(what, *micro(times, "fit", "JAX jit", "PyTorch"), *judged(what, lead(times), 1))


def start(options):
    table("Seconds to the first compiled step", "Workload", "Ours", "JAX", "Lead", "Target")
    for name in (workload.name for workload in STANDARD):
        runs = [[processes.in_new_process("first_step", kind, name)[0] for kind in ("fit", "JAX")] for _ in range(3)]
        mine, theirs = np.median(runs, 0)
        row(name, f"{mine:.2f}", f"{theirs:.2f}", *judged(f"first step of {name}", theirs / mine, 1))
    times = race(processes.commands())
    table("Seconds for a whole process", "Command", "Ours", "Yardstick", "Its time", "Lead", "Target")
    for name, yardstick, multiple in ("train", "import torch", 1), ("predict", "import numpy", 4):
        verdict = judged(f"gophernet {name}", multiple * times[yardstick] / times[name], 1)
        row(
            f"`gophernet {name}`",
            f"{times[name]:.2f}",
            f"{multiple} × `{yardstick}`",
            f"{multiple * times[yardstick]:.2f}",
            *verdict,
        )


def memory(options):
    table("Peak memory less the data, on mnist-batch", "Contestant", "Rows", "Epochs", "MB", "Seconds an epoch")
    runs = [("fit", 60_000, 3), ("fit", 60_000, 30), ("fit", 600_000, 3), ("PyTorch", 60_000, 3)]
    results = [processes.in_new_process("memory", kind, "mnist-batch", *size) for kind, *size in runs]
    for (kind, rows, epochs), (peak, seconds) in zip(runs, results, strict=True):
        row(kind, f"{rows:,}", epochs, f"{peak / 1e6:.0f}", f"{seconds:.2f}")
    usual, longer, larger, torch = results
    print("\nPyTorch takes {} the memory, against {}.".format(*judged("memory", torch[0] / usual[0], 2)))
    judged("flat memory", usual[0] / longer[0], 0.98)
    judged("ten times the rows", 11 * usual[1] / larger[1], 1)
    print(f"Ten times the rows take {larger[1] / usual[1]:.1f}× the time, against at most 11×.")


def crowding(options):
    table("With another process on one core, in microseconds a step", "Workload", "Idle", "Crowded", "Slower by")
    for workload in (BY_NAME[name] for name in ("mnist-online", "digits-batch", "mnist-batch")):
        idle = step_times(workload, [ours.Fit], 3)
        with subprocess.Popen([sys.executable, "-c", "for _ in range(10**10): pass"]) as hog:
            try:
                crowded = step_times(workload, [ours.Fit], 3)
            finally:
                hog.kill()
        row(workload.name, *micro(idle, "fit"), *micro(crowded, "fit"), f"{crowded['fit'] / idle['fit']:.2f}×")


def chart(results, path):
    from matplotlib.figure import Figure

    figure = Figure(figsize=(7.5, 3.6), layout="constrained")
    axes, places = figure.subplots(), np.arange(len(results))
    series = {
        "gophernet": ("#1b6ca8", ["fit"]),
        "JAX": ("#9aa5b1", ["JAX scan", "JAX jit"]),
        "PyTorch": ("#e0a458", ["PyTorch"]),
    }
    for i, (label, (colour, names)) in enumerate(series.items()):
        speeds = [lead(times) * times["fit"] / min(times[name] for name in names) for times in results.values()]
        bars = axes.bar(places + 0.28 * (i - 1), speeds, 0.27, color=colour, label=label)
        axes.bar_label(bars, [f"{speed:.2f}" for speed in speeds], fontsize=8)
    axes.set_xticks(places, list(results))
    axes.set_ylabel("Training speed (fastest peer = 1)")
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(frameon=False, ncols=3, loc="outside upper center")
    figure.savefig(path, metadata={"Date": None})


def main():
    sections = {x.__name__: x for x in (workloads, features, random, eager, calls, start, memory, crowding)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", help=f"any of {', '.join(sections)}; all by default")
    parser.add_argument("--seed", type=int, default=secrets.randbelow(10**6), help="of the random networks")
    parser.add_argument("--chart", help="where to save a chart of the workloads")
    options = parser.parse_args()
    if unknown := set(options.sections) - set(sections):
        parser.error(f"no section is called {', '.join(unknown)}")
    if {"OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"} & set(os.environ):
        parser.error("unset OPENBLAS_CORETYPE and OPENBLAS_L2_SIZE, which slow the peers that use NumPy")
    for name in options.sections or sections:
        sections[name](options)
    print("\nMissed:\n- " + "\n- ".join(misses) if misses else "\nEvery target holds.")


main()
