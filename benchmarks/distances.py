"""All sliced-Wasserstein distances between 1,000 sets: `SetEmbedding` beside POT, on one thread."""

import argparse
import time

import numpy as np
import ot
import torch
from sklearn.metrics import euclidean_distances
from threadpoolctl import threadpool_limits

from benchmarks.report import format_number, markdown, processor_name
from benchmarks.script import positive
from pyg_setpool.sklearn import SetEmbedding

SETTINGS = (128, 32), (128, 256), (512, 64)  # slices and quantiles


def draw_sets(count: int, rng: np.random.Generator) -> list[np.ndarray]:
    """Returns sets of 50 to 200 points in 3D, each from its own two Gaussians."""
    sets = []
    for n in rng.integers(50, 201, count):
        points = rng.normal(size=(n, 3)) @ rng.normal(0, 0.5, (3, 3))
        sets.append(points + rng.normal(size=(2, 3))[rng.integers(2, size=n)])
    return sets


def compare(sets: list[np.ndarray], pairs: np.ndarray, slices: int, quantiles: int) -> list[str]:
    """Returns a table row. POT takes one pair per call, and uses our directions."""
    start, embedding = time.perf_counter(), SetEmbedding(slices, quantiles, random_state=0)
    ours = euclidean_distances(embedding.fit_transform(sets))
    middle, directions = time.perf_counter(), embedding.directions_.T
    theirs = [
        ot.sliced_wasserstein_distance(sets[i], sets[j], projections=directions) for i, j in pairs
    ]
    all_pairs = len(sets) * (len(sets) - 1) / 2
    seconds = middle - start, (time.perf_counter() - middle) * all_pairs / len(pairs)
    errors = 100 * np.abs(ours[tuple(pairs.T)] / theirs - 1)
    figures = *seconds, seconds[1] / seconds[0], np.median(errors), errors.max()
    return [f"{slices}, {quantiles}", *map(format_number, figures)]


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sets", type=int, default=1000)
    parser.add_argument("--pairs", type=positive, default=1000, help="random pairs for POT")
    args = parser.parse_args(argv)
    if args.sets < 2:
        parser.error("--sets must be at least 2")
    rng = np.random.default_rng(0)
    sets = draw_sets(args.sets, rng)
    pairs = rng.permutation(np.transpose(np.triu_indices(args.sets, 1)))[: args.pairs]
    torch.set_num_threads(1)
    with threadpool_limits(1):
        compare(sets[:2], np.array([[0, 1]]), 2, 2)  # loads the kernels
        lines = [compare(sets, pairs, *setting) for setting in SETTINGS]
    print(f"On {processor_name()}. POT's time is scaled up from {len(pairs):,} pairs.\n")
    headings = "Ours (s)", "POT (s)", "POT / ours", "Median error (%)", "Largest error (%)"
    print(markdown(["Slices, quantiles", *headings], lines), end="")


if __name__ == "__main__":
    main()
