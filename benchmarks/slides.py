"""Peak memory of the whole command as it trains on large bags in CLAM's layout.

Prints Markdown. The exit status is 1 if a run takes 2 GB or more. The default bags need 8.2 GB of
temporary disk space. Linux only.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import h5py
import numpy as np

from benchmarks.report import markdown


def write_slides(folder: Path, count: int, instances: int, features: int) -> None:
    (folder / "h5_files").mkdir()
    rng, lines = np.random.default_rng(0), ["case_id,slide_id,label"]
    for n in range(count):
        x = rng.standard_normal((instances, features), np.float32)
        x[: instances // 20] += n % 2  # a twentieth of a positive bag stands out
        with h5py.File(folder / "h5_files" / f"slide{n}.h5", "w") as file:
            file["features"] = x
        lines.append(f"case{n},slide{n},{n % 2}")
    (folder / "labels.csv").write_text("\n".join(lines))


def train(folder: str, pool: str) -> tuple[float, float]:
    """Seconds, and the process's largest resident set in gigabytes."""
    flags = ["--dataset", folder, "--pool", pool, "--folds", "2", "--epochs", "1"]
    flags += [
        "--backbone",
        "mlp(dropout=0,input_layer=false,norm=none,residual=false)",
        "--hidden",
        "256",
    ]
    flags += ["--head", "linear", "--device", "cpu"]
    start = time.perf_counter()
    process = subprocess.Popen([sys.executable, "-m", "pyg_setpool", "bench", *flags], stdout=2)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"The run with {pool} failed.")
    return time.perf_counter() - start, usage.ru_maxrss * 1024 / 1e9


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--bags", type=int, default=40)
    parser.add_argument("--instances", type=int, default=100_000)
    parser.add_argument("--features", type=int, default=512)
    parser.add_argument("--pools", nargs="+", default=["gated_attention", "mean"])
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        write_slides(Path(folder), args.bags, args.instances, args.features)
        results = {pool: train(folder, pool) for pool in args.pools}
    data = 4 * args.bags * args.instances * args.features / 1e9
    lines = [
        [f"`{pool}`", f"{seconds:.0f}", f"{peak:.2f}", f"{peak / data:.2f}"]
        for pool, (seconds, peak) in results.items()
    ]
    print(markdown(["Pool", "Time (s)", "Memory (GB)", "Memory / data"], lines))
    sys.exit(any(peak >= 2 for _, peak in results.values()))


if __name__ == "__main__":
    main()
