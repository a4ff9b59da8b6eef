"""Table 1 of the PSWE supplement: what each pool adds to a batch of point clouds."""

import argparse
import itertools
import time
from collections import defaultdict

import numpy as np
import torch
from torch import Tensor, nn

from benchmarks.report import format_number, markdown, processor_name
from pyg_setpool.bench.kinds.clouds.model import CloudNetwork
from pyg_setpool.bench.models.tasks import Classification
from pyg_setpool.bench.settings import Settings

CLASSES = 40
PHASES = "Training", "Inference"
BACKBONES = {"MLP": "mlp", "ISAB": "isab(layers=2)"}


def make_models(args: argparse.Namespace) -> dict[tuple[str, str], nn.Module]:
    """As in the paper, there are as many seeds, pieces and reference points as points."""
    pools = {
        "mean": "mean",
        "PMA": "pma(seeds=mean_size,readout=weighted)",
        "FSPool": "fspool(pieces=mean_size)",
    }
    for count in args.slices:
        pools[f"PSWE, L = {count}"] = f"pswe(slices={count},ref_points=mean_size,quantiles=linear)"
    task, models = Classification(np.zeros(1), tuple(map(str, range(CLASSES)))), {}
    for backbone, pool in itertools.product(BACKBONES, pools):
        settings = Settings(BACKBONES[backbone], pools[pool], hidden=args.hidden, head="linear")
        models[backbone, pool] = CloudNetwork(settings, task, args.points).to(args.device)
    return models


def time_batch(model: nn.Module, optimizer: torch.optim.Optimizer, points: Tensor) -> list[float]:
    """Returns the seconds of a training step and of a prediction."""
    labels = torch.randint(CLASSES, (len(points),), device=points.device)
    start = time.perf_counter()
    loss = nn.functional.cross_entropy(model.train()(points), labels)
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    loss.item()  # synchronises with a GPU
    middle = time.perf_counter()
    with torch.no_grad():
        model.eval()(points).sum().item()
    return [middle - start, time.perf_counter() - middle]


def measure(args: argparse.Namespace) -> dict[tuple[str, str], np.ndarray]:
    """Returns `[rounds, phases]` by backbone and pool. Each round runs all models on one batch."""
    models = make_models(args)
    optimizers = {key: torch.optim.Adam(models[key].parameters(), fused=True) for key in models}
    seconds, keys, rng = defaultdict(list), list(models), np.random.default_rng(0)
    for _ in range(args.rounds + 1):
        points = torch.randn(args.batch_size, args.points, 3, device=args.device)
        for key in (keys[index] for index in rng.permutation(len(keys))):
            seconds[key].append(time_batch(models[key], optimizers[key], points))
    return {key: np.array(seconds[key][1:]) for key in keys}  # the first round warms up


def render(seconds: dict[tuple[str, str], np.ndarray]) -> str:
    medians = {key: 1e3 * np.median(rounds, axis=0) for key, rounds in seconds.items()}
    columns = [(phase, backbone) for phase in range(len(PHASES)) for backbone in BACKBONES]
    lines = []
    for pool in dict.fromkeys(pool for _, pool in seconds):
        pairs = ((medians[b, pool][p], medians[b, "mean"][p]) for p, b in columns)
        lines.append([pool, *(f"{format_number(ms)} ({ms / mean:.2f})" for ms, mean in pairs)])
    return markdown(["Pool", *(f"{PHASES[p]}, {b}" for p, b in columns)], lines).rstrip()


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name, default in {"batch-size": 32, "points": 1024, "hidden": 256, "rounds": 5}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    parser.add_argument("--slices", type=int, nargs="+", default=[1, 4, 16, 64, 256, 1024])
    parser.add_argument("--device", default="cpu")
    args = parser.parse_args(arguments)
    cpu = f"{torch.get_num_threads()} thread(s) of {processor_name()}"
    print(
        f"Median milliseconds per batch of {args.batch_size} x {args.points} points, and the ratio "
        f"to mean pooling, on {cpu if args.device == 'cpu' else args.device}.\n"
    )
    print(render(measure(args)))


if __name__ == "__main__":
    main()
