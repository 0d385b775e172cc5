"""What bfloat16 costs in accuracy: python -m tests.benchmarks.precision DATA [FLAGS OF gophernet train]"""

import statistics
import sys

from .whole_runs import train, verdict

SEEDS, ALLOWED_LOSS = range(3), 0.2  # in points of accuracy


def median_accuracy(arguments, precision):
    accuracies = [train(*arguments, "--precision", precision, "--seed", seed)[1]["accuracy"] for seed in SEEDS]
    print(f"{precision}: {', '.join(f'{accuracy:.2f}%' for accuracy in accuracies)}", flush=True)
    return statistics.median(accuracies)


if __name__ == "__main__":
    exact, rounded = (median_accuracy(sys.argv[1:], precision) for precision in ("float32", "bfloat16"))
    holds = verdict(exact - rounded <= ALLOWED_LOSS)
    print(f"Medians {exact:.2f}% and {rounded:.2f}%, against a loss of at most {ALLOWED_LOSS} points: {holds}")
