import csv
import importlib.util
import json
import os
import re
import signal
import sys
import time
from pathlib import Path

import numpy as np
import pytest
import torch

from pyg_setpool.bench.kinds.graphs import GraphProblem
from pyg_setpool.data.source import Source
from pyg_setpool_cli import main
from tests.data.helpers import load
from tests.data.media import write, write_bag

ENTRY_POINT = "-c", "from pyg_setpool_cli import main; main()"  # as the installed script does
QUICK = ["--hidden", "8", "--epochs", "1", "--folds", "3", "--device", "cpu"]
SMALL = {"pool": "mean", "hidden": 8, "epochs": 4, "folds": 3, "batch_size": 8, "lr": 0.02}
SMALL |= {"layers": 2, "threads": 1, "device": "cpu", "quiet": True}


def read(path, **options):
    return load(path, **options)


def raw_inputs(model, dataset, **options):
    """Returns the arguments with which a model from `load` predicts all of a dataset."""
    data = read(dataset, **options)
    if data.schema.kind == "clouds":
        return (torch.tensor(data.points),)
    if data.schema.kind == "images":
        return (data.batch(range(len(data)), model.image_size),)
    index = torch.repeat_interleave(torch.tensor(data.sizes))
    if data.schema.kind == "bags":
        return torch.tensor(np.concatenate([x for bag in data.bags for x in bag.blocks(99)])), index
    x, edges = data.node_features.dense(np.arange(len(index))), data.adjacency.nonzero()
    return torch.tensor(x), torch.tensor(np.stack(edges)), index


def graph_problem(graphs, settings):
    return GraphProblem(graphs, settings, Source(graphs))


def need_ogb():
    if not importlib.util.find_spec("ogb"):  # importing it would look for a newer version online
        pytest.skip("ogb is not installed")


def timeless(content):
    """Returns rows or folds without their timings."""
    if isinstance(content, dict):
        return {key: timeless(content[key]) for key in content if not key.endswith("seconds")}
    return [timeless(item) for item in content] if isinstance(content, list) else content


def stored_folds(out):
    """Returns the folds in `out` by their relative paths, without timings."""
    paths = sorted(Path(out).glob("folds/*/*.json"))
    return {str(path.relative_to(out)): timeless(json.loads(path.read_text())) for path in paths}


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def run_main(arguments, env, streams):
    """Runs the command as the target of a new process."""
    os.setsid()
    signal.signal(signal.SIGINT, signal.default_int_handler)
    os.environ.update(env)
    for descriptor, path in enumerate(streams, 1):
        os.dup2(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC), descriptor)
    sys.argv[1:] = arguments
    main()


def read_csv(path):
    with open(path, newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def read_markdown(folder):
    """Returns the `results.md` in `folder`, without the padding of its cells."""
    return re.sub(" +", " ", Path(folder, "results.md").read_text("utf-8"))


def write_splits(path, count=30):
    """Three folds in the format of Errica et al."""
    folds = []
    for fold in range(3):
        test = list(range(count * fold // 3, count * (fold + 1) // 3))
        rest = [graph for graph in range(count) if graph not in test]
        folds.append(
            {"test": test, "model_selection": [{"train": rest[6:], "validation": rest[:6]}]}
        )
    path.write_text(json.dumps(folds))
    return path


def write_slides(folder, suffix="h5", count=24):
    """Two slides per patient. The first feature of a tumour's instances is higher."""
    rng, lines = np.random.default_rng(0), ["case_id,slide_id,label"]
    for n in range(count):
        name, ill = f"p{n // 2}.{n % 2}", n // 2 % 2
        x = rng.normal(size=(rng.integers(5, 12), 3)) + np.array([4 * ill, 50, 0])
        write_bag(folder / f"{suffix}_files" / f"{name}.{suffix}", x)
        lines.append(f"p{n // 2},{name},{('normal', 'tumour')[ill]}")
    return write(folder, {"cohort.csv": "\n".join(lines)})


def write_molecules(path):
    """Chains on six scaffolds. Alcohols are active, and logS falls with the chain's length."""
    rings = "c1ccccc1", "C1CCCCC1", "c1ccncc1", "C1CCCC1", "C1CCOCC1", "c1ccsc1"
    lines = [
        f"{end}{n}-{number},{end}{'C' * n}{ring},{int(end == 'O')},{0.25 - 0.5 * n}"
        for number, ring in enumerate(rings)
        for n in range(1, 5)
        for end in "OF"
    ]
    path.write_text("\n".join(["name,smiles,active,logS", *lines]))
    return path
