"""Times `pyg-setpool bench` beside a plain PyG script. See benchmarks/README.md."""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
import zipfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch_geometric.data import Batch, Data
from torch_geometric.datasets import TUDataset
from torch_geometric.transforms import OneHotDegree

from benchmarks.measure import DisagreementError
from benchmarks.plain_training import PlainGCN, train
from benchmarks.report import render
from benchmarks.targets import Figure
from pyg_setpool.bench import compare

PARTS = ("epochs", "jobs", "reddit")
PAPER = Path(__file__).parent / "configs" / "graphs-paper.toml"
GCN = "gcn(input_layer=false,norm=none,residual=false)"
PSWE = "pswe(init=identity,quantiles=linear,ref_points=mean_size)"
EPOCHS = 3  # per round. The median ignores the first, which warms up


def features_of(archive: Path) -> str:
    """Recontenders the PSWE paper's choice: node attributes if there are any, else degrees."""
    with zipfile.ZipFile(archive) as files:
        has_attributes = any(name.endswith("node_attributes.txt") for name in files.namelist())
    return "attributes" if has_attributes else "degree"


def plain_graphs(archive: Path, scratch: Path) -> list[Data]:
    """Reads the graphs with PyG, and computes the features of `features_of` in advance."""
    with zipfile.ZipFile(archive) as files:
        files.extractall(scratch / "unpacked")
    shutil.move(scratch / "unpacked" / archive.stem, scratch / archive.stem / "raw")
    dataset = TUDataset(str(scratch), archive.stem, use_node_attr=True)
    if width := dataset.num_node_attributes:
        return [graph.update({"x": graph.x[:, :width].contiguous()}) for graph in dataset]
    return [OneHotDegree(299)(graph) for graph in dataset]


@torch.no_grad()
def check_same_model(model: PlainGCN, graphs: list[Data], out: Path) -> None:
    """Raises unless our trained weights give our predictions in the plain model."""
    (path,) = out.glob("folds/*/*.weights.pt")
    weights = torch.load(path, weights_only=True)["weights"]
    model.load_state_dict({key.replace("lin.bias", "bias"): weights[key] for key in weights})
    (path,) = out.glob("folds/*/*.csv")
    columns = range(4, 4 + model.head.out_features)
    ours = np.loadtxt(path, delimiter=",", skiprows=1, usecols=columns, max_rows=64)
    theirs = model(Batch.from_data_list(graphs[:64])).softmax(1).numpy()
    if not np.abs(ours - theirs).max() < 1e-3:
        raise DisagreementError("the plain script and ours predict differently")


def time_epochs(archive: Path, hidden: int, rounds: int) -> Iterator[Figure]:
    torch.set_num_threads(1)
    rng, name = np.random.default_rng(0), archive.stem
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        graphs = plain_graphs(archive, scratch)
        ids = rng.permutation(len(graphs)).tolist()
        test, rest = ids[: len(ids) // 10], ids[len(ids) // 10 :]
        # The paper's protocol trains on the validation split too.
        fold = {"test": test, "model_selection": [{"train": rest[1:], "validation": rest[:1]}]}
        (scratch / "fold.json").write_text(json.dumps([fold]))
        training = [graphs[i] for i in rest]
        size = round(np.mean([graph.num_nodes for graph in training]))
        classes = len({int(graph.y) for graph in graphs})
        plain = partial(PlainGCN, graphs[0].num_features, hidden, classes)
        data = {"dataset": archive, "splits": scratch / "fold.json", "protocol": "paper"}
        model = {"features": features_of(archive), "backbone": GCN, "hidden": hidden}
        ours = partial(compare, PAPER, **data, **model, threads=1, device="cpu", quiet=True)
        for pool, ref_points in (("mean", None), (PSWE, size)):
            ours(pool=pool, epochs=1, out=(out := scratch / str(ref_points)), save=True)
            check_same_model(plain(ref_points), graphs, out)

        contenders = {
            "Ours, mean": lambda: ours(pool="mean", epochs=EPOCHS)[0]["epoch_seconds"],
            "Ours, PSWE": lambda: ours(pool=PSWE, epochs=EPOCHS)[0]["epoch_seconds"],
            "Plain, mean": lambda: np.median(train(plain(None), training, EPOCHS)),
            "Plain, PSWE set by set": lambda: np.median(train(plain(size), training, EPOCHS)),
        }
        seconds: dict[str, list[float]] = {contender: [] for contender in contenders}
        for _ in range(rounds):
            for contender in rng.permutation(list(contenders)).tolist():
                seconds[contender].append(contenders[contender]())
    for contender, times in seconds.items():
        yield Figure(f"{contender}: ms per epoch", name, 1e3 * np.median(times))
    for other, bound in (("Plain, mean", 1), ("Plain, PSWE set by set", 0.5)):
        ratios = np.divide(seconds["Ours, PSWE"], seconds[other])
        yield Figure(f"Ours, PSWE / {other}", name, np.median(ratios), at_most=bound)


def run_command(archive: Path, *flags: str) -> tuple[list[dict], float, float, float]:
    """Returns the rows, the seconds to load the data and to finish, and the peak gigabytes."""
    command = [sys.executable, "-m", "pyg_setpool", "bench", "--dataset", str(archive), "--json"]
    command += ["--config", str(PAPER), "--protocol", "fair", "--standardize"]
    command += ["--backbone", GCN, "--pool", PSWE, "--features", features_of(archive)]
    command += ["--threads", "1", "--device", "cpu", *flags]
    start = time.perf_counter()
    process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)
    with process:
        lines = [(line, time.perf_counter() - start) for line in process.stderr]
        rows = process.stdout.read()
        usage = os.wait4(process.pid, 0)[2]
    if not rows:
        raise RuntimeError("".join(line for line, _ in lines))
    loaded = next(seconds for line, seconds in lines if "graphs," in line)
    gigabytes = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e9
    return json.loads(rows), loaded, time.perf_counter() - start, gigabytes


def time_jobs(archive: Path, hidden: int) -> Iterator[Figure]:
    """Times whole commands, including the start of Python and of the workers."""
    flags = "--hidden", str(hidden)
    one, two = (run_command(archive, *flags, "--jobs", jobs) for jobs in "12")
    if one[0][0]["scores"] != two[0][0]["scores"]:
        raise DisagreementError("one job and two give different scores")
    yield Figure("--jobs 1: seconds", archive.stem, one[2])
    yield Figure("--jobs 2: seconds", archive.stem, two[2])
    yield Figure("--jobs 1 / --jobs 2", archive.stem, one[2] / two[2], at_least=1.6)


def measure_memory(archive: Path, hidden: int) -> Iterator[Figure]:
    flags = "--hidden", str(hidden), "--folds", "2", "--epochs", "1"
    _, loaded, _, gigabytes = run_command(archive, *flags)
    yield Figure("Seconds to start and load", archive.stem, loaded, at_most=10)
    yield Figure("Peak gigabytes in training", archive.stem, gigabytes, at_most=2)


def main(arguments: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"of {', '.join(PARTS)}; by default, all")
    parser.add_argument("--root", type=Path, default=Path("data"), help="holds NAME.zip")
    parser.add_argument(
        "--dataset", help="comma-separated TU names, instead of each part's default"
    )
    parser.add_argument("--hidden", type=int, default=256)
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args(arguments)
    parts = {
        "epochs": ("ENZYMES,IMDB-BINARY", partial(time_epochs, rounds=args.rounds)),
        "jobs": ("ENZYMES", time_jobs),
        "reddit": ("REDDIT-BINARY", measure_memory),
    }
    work = []
    for part in args.parts or PARTS:
        if part not in parts:
            parser.error(f"unknown part {part!r}. Choose from {', '.join(PARTS)}")
        for name in (args.dataset or parts[part][0]).split(","):
            if not (archive := args.root / f"{name}.zip").exists():
                parser.error(f"no {archive}. 'pyg-setpool bench --dataset {name}' downloads it")
            work.append(partial(parts[part][1], archive, args.hidden))
    try:
        figures = [figure for measure in work for figure in measure()]
    except DisagreementError as error:
        print(f"No time is reported, since {error}.", file=sys.stderr)
        return 2
    print(render("training", {}, figures).partition("## Ratios")[2].strip())
    return int(any(figure.missed for figure in figures))


if __name__ == "__main__":
    sys.exit(main())
