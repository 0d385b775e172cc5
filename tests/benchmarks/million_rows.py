"""The time and memory of `gophernet train` on a million rows with text: python -m tests.benchmarks.million_rows"""

import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

ROWS, CHUNK = 1_000_000, 50_000


def write_table(path):
    """Six numbers, an id, eight words of 20,000, one of 5,000 shops, one of eight colours, and a moment."""
    random = np.random.default_rng(0)
    worth = random.normal(size=5000)
    with path.open("w", encoding="utf-8") as file:
        file.write("a,b,c,d,e,f,id,note,shop,colour,when,label\n")
        for start in range(0, ROWS, CHUNK):
            numbers, words = random.normal(size=(CHUNK, 6)).round(3), random.zipf(1.3, (CHUNK, 8)) % 20_000
            shops, moments = random.integers(0, 5000, CHUNK), random.integers(16 * 10**8, 17 * 10**8, CHUNK)
            signal = numbers[:, 0] * numbers[:, 1] + worth[shops] + 2 * (words == 6).any(axis=1)
            labels = np.where(signal + random.normal(0, 0.5, CHUNK) > 0.5, "yes", "no")
            for at, moment in enumerate(moments.astype("datetime64[s]")):
                note = " ".join(f"word{word}" for word in words[at].tolist())
                cells = [*numbers[at].tolist(), f"u{start + at}x", note, f"shop {shops[at]}", "abcdefgh"[at % 8]]
                print(*cells, moment, labels[at], sep=",", file=file)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        write_table(Path(folder, "orders.csv"))
        start = time.perf_counter()
        subprocess.run([sys.executable, "-m", "gophernet", "train", "orders.csv"], cwd=folder, check=True)
        seconds, used = time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN)
    peak = used.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    print(f"{seconds:.0f} s, {used.ru_utime + used.ru_stime:.0f} s of processor time, {peak / 1e9:.2f} GB at most")
