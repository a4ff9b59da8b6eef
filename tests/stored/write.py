"""Writes an archive of what this version stores: `python -m tests.stored.write NAME`.

The tests beside it hold every later version to every archive here, so an archive is never written
twice or deleted. When a format changes, or a pool or a kind of data is added, extend the
tables below (a new pool is included at its defaults), write an archive under a new name, and add
the line that is printed to `ARCHIVES` in `conftest.py`. An archive says how its modules are built
and its runs are started, so the tables may change freely.
"""

import argparse
import contextlib
import hashlib
import json
import os
import tarfile
import tempfile
from pathlib import Path
from unittest import mock

import joblib
import numpy as np
import torch

import pyg_setpool
from pyg_setpool.bench import compare
from pyg_setpool.bench.run.training import Trainer
from pyg_setpool.nn import POOLS
from pyg_setpool.ops.attend import ACTIVATIONS
from pyg_setpool.sklearn import SetClassifier, SetRegressor
from pyg_setpool.streaming.state import FORMAT_VERSION
from tests.bench.helpers import write_splits
from tests.data.media import encode, write
from tests.data.samples import paths, write_tu
from tests.helpers import scramble

FOLDER = Path(__file__).resolve().parent

# Each with its defaults, which a state_dict relies on, and in each other shape that it can take.
MODULES = [
    *(f"{pool.__name__}(4)" for pool in POOLS.values()),
    "PSWEAggregation(-1, 3, 5, quantiles='barycentric', freeze=True)",
    "PSWEAggregation(4, quantiles='linear')",
    "PSWEAggregation(4, 3, 5, slicer=torch.nn.Linear(4, 3))",
    "StreamingPSWEAggregation(4, 3, 5, num_bins=6)",
    "StreamingPSWEAggregation(4, 3, 5, num_bins=40)",
    CALIBRATED := "StreamingPSWEAggregation(4, 2, 5, num_bins=6)",
    "LearnedQuantileAggregation(-1, 3)",
    "FSWAggregation(4, 3, freeze=True)",
    "GatedAttentionAggregation(4, 3, 2)",
    "FSPoolAggregation(4, 3, reduce='mean')",
    "PMAAggregation(4, 3, 2, readout='weighted')",
    "PMAAggregation(4, 2, 2, layer_norm=False)",
    "PMAAggregation(4, 2, readout='mean')",
    "SSEAggregation(4, 3, [3, 2], slot_type='deterministic', reduce='sum', readout='max')",
    "SSEAggregation(4, 2, 3)",
    "UMBCAggregation(4, 4, 2, 2, num_parallel=2, slot_encoder=FSPoolAggregation(4, 2))",
    *(
        f"UMBCAggregation(4, 2, 2, 1, activation={activation!r}, slot_type='deterministic', "
        "embedder=False, slot_norm=False, layer_norm=False, residual=False)"
        for activation in ACTIVATIONS
    ),
    "DiffEMAggregation(4, 2, heads=2, num_steps=2, tau=0.5)",
    "SAB(4)",
    "SAB(4, 2, layer_norm=False)",
    "ISAB(4)",
    "ISAB(4, 3, 2, layer_norm=False)",
    "GlobalPool(PSWEAggregation(4, 3))",
    "GlobalPool2d(PMAAggregation(4, 2))",
]

# A module, and whether it is called with weights.
PROGRAMS = [(call, False) for call in MODULES if call.endswith("(4)")]
PROGRAMS += [("LearnedQuantileAggregation(4)", True), ("PMAAggregation(4)", True)]

# No split is drawn, the graphs fit one batch, and a cloud is tested whole. So what the tests repeat
# does not depend on the random numbers, which other versions of torch or NumPy may draw otherwise.
SHARED = {"hidden": 4, "layers": 2, "epochs": 2, "lr": 0.02, "threads": 1, "device": "cpu"}
RUNS = {
    "graphs": {"dataset": "PATHS", "splits": "splits.json", "pool": ["mean", "pswe"], "epochs": 3},
    "clouds": {
        "dataset": "rods.npz",
        "pool": "pswe(ref_points=4),umbc(slots=2,heads=1,dropout=0.5)",
        "protocol": "paper",
        "test_points": 4,
        "corruptions": "gaussian",
    },
    "images": {
        "dataset": "SHADES",
        "backbone": "patches(size=2)",
        "pool": "fspool",
        "protocol": "paper",
        "image_size": 4,
    },
    "bags": {
        "dataset": "bags.csv",
        "splits": "splits.json",
        "backbone": "mlp(norm=layer,residual=true)",
        "pool": "gated_attention",
        "head": "mlp",
        "tune": "lr=0.01|0.02",
    },
    "clustering": {
        "dataset": "mixtures",
        "pool": "sse(slots=2)",
        "points": 8,
        "test_points": 4,
        "steps": 2,
    },
}


def build(call):
    return eval(call, {"torch": torch, **vars(pyg_setpool)})


def apply(module, x, index):
    if isinstance(module, pyg_setpool.GlobalPool2d):
        return module(x[:42].reshape(2, 3, 7, 4).movedim(3, 1))
    return module(x, index)


@torch.no_grad()
def write_modules():
    torch.manual_seed(0)
    index = torch.tensor([0] * 3 + [2] * 40)[torch.randperm(43)]  # set 1 is empty
    x, seen, modules, streams = torch.randn(43, 4), 25, {}, {}
    for call in MODULES:
        module = build(call)
        apply(module, x, index)  # for those that wait for their width
        for parameter in scramble(module).parameters():
            parameter.copy_((32 * parameter).round() / 32)  # which compresses well
        if call == CALIBRATED:
            module.calibrate(x)
        if hasattr(module, "init_state"):  # in training mode, so that the state has random slots
            weight = x[:seen, 0].relu() if len(streams) % 2 else None  # in every other stream
            state = module.update(module.init_state(3), x[:seen], index[:seen], weight=weight)
            out = module.eval().finalize(module.update(state, x[seen:], index[seen:]))
            streams[call] = {"state": state, "out": out}
        modules[call] = {"state_dict": module.state_dict(), "out": apply(module.eval(), x, index)}
    torch.save({"x": x, "index": index, "cases": modules}, "modules.pt")
    rest = {"x": x[seen:], "index": index[seen:]}
    torch.save(rest | {"cases": streams, "format": FORMAT_VERSION}, "streams.pt")


class Call(torch.nn.Module):
    def __init__(self, module):
        super().__init__()
        self.module = module

    def forward(self, x, ptr, *weight):
        return self.module(x, ptr=ptr, **({"weight": weight[0]} if weight else {}))


def write_programs():
    """Exported programs name our operators. Each is stored with its result on other sizes."""
    torch.manual_seed(0)
    example = torch.randn(9, 4), torch.tensor([0, 4, 9]), torch.rand(9)
    inputs = torch.randn(43, 4), torch.tensor([0, 3, 3, 43]), torch.rand(43)
    rows, cases = {0: torch.export.Dim.DYNAMIC}, {}
    for number, (call, weighted) in enumerate(PROGRAMS):
        model, count = Call(scramble(build(call))).eval(), 2 + weighted
        shapes = (rows, rows, (rows,))[:count]
        program = torch.export.export(model, example[:count], dynamic_shapes=shapes)
        for module in program.graph_module.modules():
            for node in module.graph.nodes:  # these hold the paths of the machine
                node.meta.pop("stack_trace", None)
        torch.export.save(program, name := f"program{number}.pt2")
        cases[name] = {"inputs": inputs[:count], "out": model(*inputs[:count]).detach()}
    torch.save({"torch": str(torch.__version__), "cases": cases}, "programs.pt")


def write_data():
    rng, labels = np.random.default_rng(0), np.arange(8) % 2
    write_tu(Path("PATHS"), "PATHS", paths([0, 1] * 9))
    write_splits(Path("splits.json"), 18)
    rows = [[n // 3, n // 3 % 2, *np.sin([n, 2 * n]).round(3)] for n in range(54)]
    Path("bags.csv").write_text(
        "bag,label,a,b\n" + "".join("{},{},{},{}\n".format(*r) for r in rows)
    )
    points = rng.normal(size=(8, 8, 3)) * np.array([[0.1, 0.1, 1], [1, 0.1, 0.1]])[labels, None]
    np.savez("rods.npz", points=points.astype(np.float32), labels=labels, is_train=np.arange(8) < 4)
    for i, label in enumerate(labels):
        name = f"{'train' if i < 4 else 'test'}/{('dark', 'light')[label]}/{i}.png"
        pixels = 100 * label + rng.integers(150, size=(4, 4, 3))
        write(Path("SHADES"), {name: encode(pixels.astype(np.uint8))})


def write_estimators():
    sets, y = list(np.random.default_rng(0).normal(size=(8, 5, 2))), np.arange(8) % 2
    models = [
        make(hidden=4, layers=1, epochs=2).fit(sets, y) for make in (SetClassifier, SetRegressor)
    ]
    outputs = [models[0].predict_proba(sets), models[1].predict(sets)]
    joblib.dump((sets, models, outputs), "estimators.joblib")


@torch.no_grad()
def write_sentence_pooling():
    from pyg_setpool.sentence_transformers import SetPooling

    torch.manual_seed(0)
    module, tokens = SetPooling(scramble(build("PSWEAggregation(4, 3, 5)"))), torch.randn(2, 6, 4)
    Path("sentences").mkdir()
    module.save("sentences")
    torch.save(module.eval()({"token_embeddings": tokens}), "sentences.pt")


def write_results():
    runs = {kind: SHARED | options for kind, options in RUNS.items()}
    Path("runs.json").write_text(json.dumps(runs, indent=2))
    for kind, options in runs.items():
        rows = compare(**options, out=kind, save=True, quiet=True)
        assert not any(row["problems"] for row in rows), rows
    compare(**runs["bags"], out="refit", refit=True, quiet=True)  # with no weights of folds
    for path in Path("clustering").glob("folds/*/*.csv"):  # long, and of tasks that are drawn
        path.unlink()

    def one_epoch(trainer, run_epoch=Trainer.run_epoch):
        if trainer.epoch == 1:
            raise KeyboardInterrupt
        run_epoch(trainer)

    with mock.patch.object(Trainer, "run_epoch", one_epoch), contextlib.suppress(KeyboardInterrupt):
        compare(**runs["graphs"] | {"pool": "pswe"}, out="interrupted", quiet=True)


def pack(archive):
    with tarfile.open(archive, "x:xz") as tar:
        for path in sorted(filter(Path.is_file, Path().rglob("*"))):
            entry = tarfile.TarInfo(path.as_posix())  # with no owner or time
            entry.size = path.stat().st_size
            with path.open("rb") as file:
                tar.addfile(entry, file)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", help="of the new archive, such as the package's version")
    name = parser.parse_args().name
    if (archive := FOLDER / f"{name}.tar.xz").exists():
        parser.error(f"{archive.name} stands for files that users have. Choose another name")
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        write_modules()
        write_programs()
        write_data()
        write_results()
        write_estimators()
        write_sentence_pooling()
        pack(archive)
        os.chdir(FOLDER)
    print(f'"{name}": "{hashlib.sha256(archive.read_bytes()).hexdigest()[:16]}",')


if __name__ == "__main__":
    main()
