"""How often ``predict --elements`` ranks a planted instance first, for trained models.

Bags hold 20 to 40 standard normal instances of 8 features. In half of them, the first feature of
one instance is shifted. ``compare`` trains on 200 bags, and 100 new bags with a planted instance
are scored. Chance is about 3%. Every bag also has a decoy: an instance whose second
feature is shifted as far, which says nothing about the label.
"""

import argparse
import csv
import tempfile
from pathlib import Path

import numpy as np

from pyg_setpool.bench import compare, predict

POOLS = "learned_quantile,fspool,pswe,fsw,gated_attention,pma,sse,umbc,mean"


def make_bags(
    labels: list[int], shift: float, rng: np.random.Generator
) -> tuple[list[np.ndarray], list[int]]:
    """Returns a bag per label, and the position in each that is planted if the label is 1."""
    bags, positions = [], []
    for label in labels:
        x = rng.normal(size=(rng.integers(20, 41), 8)).astype(np.float32)
        planted, other = rng.choice(len(x), 2, replace=False)
        x[planted, 0] += shift * label
        x[other, 1] += shift
        bags.append(x)
        positions.append(planted)
    return bags, positions


def ranked_first(path: Path, positions: list[int]) -> float:
    """Returns the share of bags in which the planted instance alone has the highest weight."""
    weights: dict[str, list[float]] = {}
    with path.open(newline="") as file:
        for line in csv.DictReader(file):
            weights.setdefault(line["name"], []).append(float(line["weight"]))
    pairs = zip(weights.values(), positions, strict=True)
    return float(np.mean([bag[row] > np.delete(bag, row).max() for bag, row in pairs]))


def measure(folder: Path, pools: str, shift: float, seed: int) -> dict:
    """Returns each pool's share of planted instances ranked first, and of those bags detected."""
    rng, labels = np.random.default_rng(seed), [0, 1] * 100
    bags, _ = make_bags(labels, shift, rng)
    new, positions = make_bags([1] * 100, shift, rng)
    run, scores, results = folder / "run", folder / "scores.csv", {}
    options = {"folds": 2, "epochs": 20, "hidden": 32, "seed": seed, "threads": 1}
    compare(dataset=bags, labels=labels, pool=pools, out=run, save=True, quiet=True, **options)
    for pool in pools.split(","):
        predictions = predict(run, new, row=pool, elements=scores, quiet=True)
        detected = np.mean([str(line["prediction"]) == "1" for line in predictions])
        results[pool] = ranked_first(scores, positions), float(detected)
    return results


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pools", default=POOLS)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--shifts", type=float, nargs="+", default=[6, -6])
    arguments = parser.parse_args()
    print("pool,shift,seed,ranked_first,detected")
    for seed in arguments.seeds:
        for shift in arguments.shifts:
            with tempfile.TemporaryDirectory() as folder:
                results = measure(Path(folder), arguments.pools, shift, seed)
            for pool, (first, detected) in results.items():
                print(f"{pool},{shift:g},{seed},{first:.2f},{detected:.2f}", flush=True)


if __name__ == "__main__":
    main()
