"""How often ``predict --elements`` ranks a planted instance first, for trained models.

Bags hold 20 to 40 standard normal instances of 8 features. In half of them, the first feature of
one instance is shifted. ``compare`` trains on 200 bags, and 100 new bags with a planted instance
are scored. Chance is about 3%. With ``--decoy``, every bag also has an instance whose second
feature is shifted as far, which says nothing about the label.
"""

import argparse
import csv
import tempfile
from pathlib import Path

import numpy as np

from pyg_setpool.bench import compare, predict

POOLS = "learned_quantile,fspool,pswe,fsw,gated_attention,pma,sse,umbc,mean"


def write_bags(
    folder: Path, labels: list[int], shift: float, decoy: bool, rng: np.random.Generator
) -> dict:
    """Writes a bag per label, and returns the position of each bag's planted instance."""
    folder.mkdir()
    planted = {}
    for number, label in enumerate(labels):
        x = rng.normal(size=(rng.integers(20, 41), 8)).astype(np.float32)
        row, other = rng.choice(len(x), 2, replace=False)
        if decoy:
            x[other, 1] += shift
        if label:
            planted[f"bag{number}"] = row
            x[row, 0] += shift
        np.save(folder / f"bag{number}.npy", x)
    return planted


def ranked_first(path: Path, planted: dict) -> float:
    """Returns the share of bags in which the planted instance alone has the highest weight."""
    weights: dict[str, list[float]] = {}
    with path.open(newline="") as file:
        for line in csv.DictReader(file):
            weights.setdefault(Path(line["name"]).stem, []).append(float(line["weight"]))
    hits = [weights[bag][row] > np.delete(weights[bag], row).max() for bag, row in planted.items()]
    return float(np.mean(hits))


def measure(folder: Path, pools: str, shift: float, seed: int, decoy: bool = False) -> dict:
    """Returns each pool's share of planted instances ranked first, and of those bags detected."""
    rng, labels = np.random.default_rng(seed), [0, 1] * 100
    write_bags(folder / "train", labels, shift, decoy, rng)
    lines = [f"bag{number},{label}\n" for number, label in enumerate(labels)]
    (folder / "train/labels.csv").write_text("".join(["name,label\n", *lines]))
    planted = write_bags(folder / "new", [1] * 100, shift, decoy, rng)
    run, scores, results = folder / "run", folder / "scores.csv", {}
    options = {"folds": 2, "epochs": 20, "hidden": 32, "seed": seed, "threads": 1}
    compare(dataset=folder / "train", pool=pools, out=run, save=True, quiet=True, **options)
    for pool in pools.split(","):
        predictions = predict(run, folder / "new", row=pool, elements=scores, quiet=True)
        detected = np.mean([str(line["prediction"]) == "1" for line in predictions])
        results[pool] = ranked_first(scores, planted), float(detected)
    return results


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pools", default=POOLS)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--shifts", type=float, nargs="+", default=[6, -6])
    parser.add_argument("--decoy", action="store_true")
    arguments = parser.parse_args()
    print("pool,shift,seed,ranked_first,detected")
    for seed in arguments.seeds:
        for shift in arguments.shifts:
            with tempfile.TemporaryDirectory() as folder:
                results = measure(Path(folder), arguments.pools, shift, seed, arguments.decoy)
            for pool, (first, detected) in results.items():
                print(f"{pool},{shift:g},{seed},{first:.2f},{detected:.2f}", flush=True)


if __name__ == "__main__":
    main()
