"""Table 1 of the PSWE supplement: what each pool adds to a batch of point clouds."""

import argparse
import time
from collections import defaultdict

import numpy as np
import torch
from torch import Tensor, nn
from torch_geometric.nn import MeanAggregation

from benchmarks.report import format_number, processor_name
from pyg_setpool import ISAB, FSPoolAggregation, PMAAggregation, PSWEAggregation

CLASSES = 40
PHASES, BACKBONES = ("Training", "Inference"), ("MLP", "ISAB")


class Classifier(nn.Module):
    """The command line's `mlp` and `isab(layers=2)`."""

    def __init__(self, backbone: str, pool: nn.Module, width: int) -> None:
        super().__init__()
        self.first = nn.Linear(3, width)
        self.layers = nn.ModuleList(
            ISAB(width, 16, heads=4) if backbone == "ISAB" else nn.Linear(width, width)
            for _ in range(2)
        )
        self.pool, self.head = pool, nn.Linear(getattr(pool, "out_channels", width), CLASSES)

    def forward(self, points: Tensor) -> Tensor:
        index = torch.arange(len(points), device=points.device).repeat_interleave(points.size(1))
        x = self.first(points.flatten(0, 1))
        for depth, layer in enumerate(self.layers):
            if isinstance(layer, ISAB):
                x = layer(x.relu() if depth else x, index, dim_size=len(points))
            else:
                x = layer(x.relu())
        return self.head(self.pool(x, index, dim_size=len(points)))


def make_pools(width: int, points: int, slices: list[int]) -> dict[str, nn.Module]:
    """As in the paper, there are as many seeds, pieces and reference points as points."""
    return {
        "mean": MeanAggregation(),
        "PMA": PMAAggregation(width, points, readout="weighted"),
        "FSPool": FSPoolAggregation(width, points),
    } | {f"PSWE, L = {n}": PSWEAggregation(width, n, points, quantiles="linear") for n in slices}


def time_batch(model: nn.Module, optimizer: torch.optim.Optimizer, points: Tensor) -> list[float]:
    """The seconds of a training step, and of a prediction."""
    labels = torch.randint(CLASSES, (len(points),), device=points.device)
    start = time.perf_counter()
    loss = nn.functional.cross_entropy(model.train()(points), labels)
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    loss.item()  # waits for a GPU
    middle = time.perf_counter()
    with torch.no_grad():
        model.eval()(points).sum().item()
    return [middle - start, time.perf_counter() - middle]


def measure(args: argparse.Namespace) -> dict[tuple[str, str], np.ndarray]:
    """`[rounds, phases]` by backbone and pool. In a round, the models take turns on one batch."""
    models = {
        (backbone, name): Classifier(backbone, pool, args.hidden).to(args.device)
        for backbone in BACKBONES
        for name, pool in make_pools(args.hidden, args.points, args.slices).items()
    }
    optimizers = {key: torch.optim.Adam(models[key].parameters(), fused=True) for key in models}
    seconds, keys, rng = defaultdict(list), list(models), np.random.default_rng(0)
    for _ in range(args.rounds + 1):
        points = torch.randn(args.batch_size, args.points, 3, device=args.device)
        for key in (keys[place] for place in rng.permutation(len(keys))):
            seconds[key].append(time_batch(models[key], optimizers[key], points))
    return {key: np.array(seconds[key][1:]) for key in keys}  # the first round warms up


def render(seconds: dict[tuple[str, str], np.ndarray]) -> str:
    medians = {key: 1e3 * np.median(rounds, axis=0) for key, rounds in seconds.items()}
    columns = [(phase, backbone) for phase in range(len(PHASES)) for backbone in BACKBONES]
    lines = [["Pool", *(f"{PHASES[p]}, {b}" for p, b in columns)], ["---", *["---:"] * 4]]
    for pool in dict.fromkeys(pool for _, pool in seconds):
        pairs = ((medians[b, pool][p], medians[b, "mean"][p]) for p, b in columns)
        lines.append([pool, *(f"{format_number(ms)} ({ms / mean:.2f})" for ms, mean in pairs)])
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name, default in {"batch-size": 32, "points": 1024, "hidden": 256, "rounds": 5}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    parser.add_argument("--slices", type=int, nargs="+", default=[1, 4, 16, 64, 256, 1024])
    parser.add_argument("--device", default="cpu")
    args = parser.parse_args(arguments)
    cpu = f"{torch.get_num_threads()} thread(s) of {processor_name()}"
    print(
        f"Median milliseconds a batch of {args.batch_size} x {args.points} points, and the ratio "
        f"to mean pooling, on {cpu if args.device == 'cpu' else args.device}.\n"
    )
    print(render(measure(args)))


if __name__ == "__main__":
    main()
