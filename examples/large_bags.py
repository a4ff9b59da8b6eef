"""Trains a classifier on bags of a million elements that are read from disk, and the same model on
subsampled bags.

Without a path the bags are generated, in a temporary folder of 400 MB: normal noise, and ten rare
elements whose kind is the label. With a path it reads PATH/train/CLASS/*.npy and
PATH/test/CLASS/*.npy, each file a bag of shape [elements, channels] with values of about unit size.
"""

import argparse
import copy
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn

from pyg_setpool import PMAAggregation, pool_chunks

CHUNK, SUBSAMPLE, RARE, WIDTH = 16_384, 4096, 10, 16
Bags = list[tuple[Path, int]]
Reader = Callable[[Path], list[np.ndarray]]


def generate(folder: Path, elements: int, rng: np.random.Generator) -> None:
    kinds = 5 * np.array([[1, 1, -1, 1], [1, -1, 1, 1]])
    for split in "train", "test":
        for i in range(24):
            x = rng.standard_normal((elements, 4), np.float32)
            x[rng.choice(elements, RARE, replace=False)] += kinds[i % 2]
            path = folder / split / f"kind-{i % 2}" / f"{i}.npy"
            path.parent.mkdir(parents=True, exist_ok=True)
            np.save(path, x.astype(np.float16))


def find_bags(folder: Path) -> tuple[Bags, Bags, int]:
    """Returns the training bags, the test bags and the number of classes."""
    files = [sorted(folder.glob(f"{split}/*/[!.]*.npy")) for split in ("train", "test")]
    if not all(files):
        raise SystemExit(f"Expected bags in {folder}/train/CLASS/*.npy and test/CLASS/*.npy")
    classes = sorted({path.parent.name for paths in files for path in paths})
    train, test = ([(path, classes.index(path.parent.name)) for path in paths] for paths in files)
    return train, test, len(classes)


def whole(path: Path) -> list[np.ndarray]:
    bag = np.load(path, mmap_mode="r")  # a slice is read only when it is pooled
    return [bag[start : start + CHUNK] for start in range(0, len(bag), CHUNK)]


def subsampled(path: Path) -> list[np.ndarray]:
    bag = np.load(path, mmap_mode="r")
    return [bag[torch.randint(len(bag), (SUBSAMPLE,)).numpy()]]


class Encoder(nn.Linear):
    def forward(self, x: torch.Tensor) -> torch.Tensor:
        # The factor makes the initial attention sharp. Under uniform attention, the rare elements
        # and their gradient would be lost among the others.
        return 100 * super().forward(x.float())


class Classifier(nn.Module):
    def __init__(self, channels: int, num_classes: int) -> None:
        super().__init__()
        self.encoder = Encoder(channels, WIDTH)
        self.pool = PMAAggregation(WIDTH, num_seeds=2, heads=4)
        self.head = nn.Linear(self.pool.out_channels, num_classes)

    def forward(self, chunks: list[np.ndarray]) -> torch.Tensor:
        return self.head(pool_chunks(self.pool, chunks, 1, self.encoder))[0]


def train(model: Classifier, bags: Bags, read: Reader, steps: int) -> None:
    optimizer = torch.optim.Adam(model.parameters(), lr=0.005)
    order = torch.cat([torch.randperm(len(bags)) for _ in range(steps // len(bags) + 1)])
    for path, label in (bags[i] for i in order[:steps]):
        optimizer.zero_grad()
        F.cross_entropy(model(read(path)), torch.tensor(label)).backward()
        optimizer.step()


@torch.no_grad()
def accuracy(model: Classifier, bags: Bags, read: Reader) -> float:
    return sum(int(model(read(path)).argmax()) == label for path, label in bags) / len(bags)


def compare(folder: Path, steps: int) -> None:
    train_bags, test_bags, num_classes = find_bags(folder)
    start = Classifier(np.load(train_bags[0][0], mmap_mode="r").shape[1], num_classes)
    # A step on a subsample is cheap, so it gets more of them.
    for read, count in (whole, steps), (subsampled, 20 * steps):
        model = copy.deepcopy(start)
        train(model, train_bags, read, count)
        scores = [f"{accuracy(model, test_bags, r):.0%} {r.__name__}" for r in (whole, subsampled)]
        print(
            f"{count} steps on {read.__name__} bags. {len(test_bags)} test bags:", ", ".join(scores)
        )


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("path", nargs="?", type=Path, help="a folder of real bags")
    parser.add_argument("--steps", type=int, default=48, help="training steps, one bag per step")
    parser.add_argument("--elements", type=int, default=1_000_000, help="per generated bag")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args(argv)
    if args.steps < 0 or args.elements < RARE:
        parser.error(f"--steps must be at least 0, and --elements at least {RARE}")
    torch.manual_seed(args.seed)
    if args.path:
        compare(args.path, args.steps)
        return
    print(f"The data is generated: {RARE} of a bag's {args.elements:,} elements decide its label.")
    with tempfile.TemporaryDirectory() as folder:
        generate(Path(folder), args.elements, np.random.default_rng(args.seed))
        compare(Path(folder), args.steps)


if __name__ == "__main__":
    main()
